"""Serialized pipelines, kept so that every later version must load them and give their answers.

Never rewrite a file in stored/. To cover a new argument, add a pipeline under a new name:
`PYTHONPATH=tests/support python tests/released/test_stored_pipelines.py NAME` stores the graph
below. The .gpu file needs a GPU, where the same command adds it.
"""

import sys
from pathlib import Path

import numpy as np
import pytest
from nvidia.dali import Pipeline, fn, types

import dali_norm as dn
from harness import arrays, assert_matches, has_gpu, noise

STORED = Path(__file__).with_name("stored")
CALLS = [
    ("normalize", {"axis_names": "HW", "ddof": 1, "epsilon": 0.5}),
    ("normalize", {"axis_mask": 3, "batch": True, "min_stddev": 2, "clip": (-1, None)}),
    ("normalize", {"mean": np.full((1, 1, 3), 99), "stddev": [2, 4, 5], "scale": 2, "shift": 1,
                   "roi_start": [1, 2, 0], "roi_shape": [3, 4, 3], "mirror": True,
                   "output_layout": "CHW", "dtype": types.FLOAT16}),
    ("normalize", {"mean": "level", "mask": "selection", "axes": [0, -2]}),
    ("min_max", {"low": -1, "high": 2, "mask": "nonzero"}),
    ("instance_norm", {"gamma": [1, 2, 3], "beta": "level", "activation": "relu"}),
    ("batch_norm", {"activation": "relu6"}),
    ("batch_norm", {"mean": 100, "variance": [4, 9, 16]}),
    ("lrn", {"size": 4, "alpha": 0.5, "beta": 0.6, "k": 2, "axis_names": "HW", "scaled": False,
             "even_window": "torch"}),
    ("mean", {"axis_names": "H", "weights": "selection", "keep_dims": True}),
    ("moments", {"axis_names": "HW", "batch": True, "ddof": 1}),
    ("resample", {"size": (4, 9), "first_pass": "horizontal"}),
    ("resample", {"size": (3, 8), "interpolation": "bicubic", "roi_start": (1, 0),
                  "roi_shape": (5, 6), "window_start": (-1, 2), "window_shape": (4, 5),
                  "mirror": True, "mean": "level", "stddev": [2, 4, 5], "first_pass": "cheaper",
                  "output_layout": "CHW", "dtype": types.FLOAT16}),
    ("percentile", {"q": [0.5, 99.8], "axis_names": "HW", "mask": "selection", "batch": True}),
    ("percentile", {"q": 50, "method": "inverted_cdf", "mask": "nonzero"}),
    ("min_max", {"percentiles": (1, 99.8), "clip": False, "axis_names": "HW"}),
]  # fmt: skip


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.name, marks=[pytest.mark.gpu] if path.suffix == ".gpu" else [])
        for path in sorted(STORED.glob("*.?pu"))
    ],
)
def test_a_stored_pipeline_gives_its_answers(path):
    pipeline = Pipeline.deserialize(filename=str(path), prefetch_queue_depth=1)
    with np.load(path.with_suffix(".npz")) as stored:
        feeds = {name: list(stored[name]) for name in ("x", "level", "selection")}
        for name, values in feeds.items():
            pipeline.feed_input(name, values)
        outputs = pipeline.run()
        assert len(outputs) == len(stored.files) - len(feeds)
        for index, output in enumerate(outputs):
            assert_matches(arrays(output), list(stored[f"arr_{index}"]))


def _evaluate(module, x, inputs, **extra):
    outputs = []
    for operator, keywords in CALLS:
        filled = {k: inputs.get(v, v) if isinstance(v, str) else v for k, v in keywords.items()}
        if module is dn.reference:
            filled.pop("dtype", None)
        result = getattr(module, operator)(x, **filled, **extra)
        outputs += result if isinstance(result, tuple) else [result]
    return outputs


def store(name):
    x = np.stack(noise([(6, 7, 3)] * 2, "uint8"))
    inputs = {"level": np.float32([[90], [140]]), "selection": x[..., 0] % 3}
    own = {key: dn.reference.PerSample(values) for key, values in inputs.items()}
    if not (answers := STORED / f"{name}.npz").exists():
        expected = _evaluate(dn.reference, list(x), own, layout="HWC")
        np.savez_compressed(answers, *expected, x=x, **inputs)
    for device, device_id in ("cpu", None), ("gpu", 0):
        if (STORED / f"{name}.{device}").exists() or (device == "gpu" and not has_gpu()):
            continue
        with Pipeline(2, 1, device_id, prefetch_queue_depth=1) as pipeline:
            nodes = {key: fn.external_source(name=key) for key in inputs}
            data = fn.reshape(fn.external_source(name="x"), layout="HWC")
            pipeline.set_outputs(*_evaluate(dn, data, nodes, device=device))
        pipeline.serialize(filename=str(STORED / f"{name}.{device}"))


if __name__ == "__main__":
    from nvidia.dali._utils import dali_trace

    # DALI would store this machine's paths, for its error messages.
    dali_trace.set_tracing(enabled=False)
    store(sys.argv[1])
