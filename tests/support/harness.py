"""Runs an operator on NumPy arrays, on any backend, and compares it with the reference."""

import functools
import os
from dataclasses import dataclass
from unittest import mock

import numpy as np
from nvidia.dali import Pipeline, backend, fn, types

import dali_norm as dn
from dali_norm import reference
from dali_norm.reference import PerSample

TYPES = {
    "uint8": types.UINT8,
    "int8": types.INT8,
    "uint16": types.UINT16,
    "int16": types.INT16,
    "uint32": types.UINT32,
    "int32": types.INT32,
    "float16": types.FLOAT16,
    "float32": types.FLOAT,
}
HOST_ARGUMENTS = ("roi_start", "roi_shape", "mirror", "size", "window_start", "window_shape")
GPU_PATHS = ("", "no_clusters", "two_pass", "chained", "teams", "boxes", "small_boxes", "general")


@functools.cache
def has_gpu():
    try:
        return backend.GetCUDADeviceCount() > 0
    except RuntimeError:
        return False


class OnHost(PerSample):
    """Per-sample values that stay on the CPU when the data is on the GPU."""


def source(samples, layout=None, device="cpu"):
    node = fn.external_source(lambda: [np.array(s, order="C") for s in samples], layout=layout)
    return node.gpu() if device == "gpu" else node


def arrays(batch):
    batch = batch.as_cpu()
    return [np.array(batch[index]) for index in range(len(batch))]


@dataclass(frozen=True)
class Target:
    backend: str
    device: str = "cpu"
    gpu_path: str = ""

    def __str__(self):
        return "-".join(filter(None, (self.backend, self.device, self.gpu_path)))

    def pipeline(self, graph, batch_size, num_threads=2, **options):
        device_id = 0 if self.device == "gpu" else None
        pipeline = Pipeline(batch_size, num_threads, device_id, prefetch_queue_depth=1, **options)
        with pipeline:
            outputs = graph()
            pipeline.set_outputs(*(outputs if isinstance(outputs, tuple) else [outputs]))
        with mock.patch.dict(os.environ, DALI_NORM_GPU_PATH=self.gpu_path):
            pipeline.build()
        return pipeline

    def backend_for(self, dtype, layout):
        if self.backend != "numba":
            return self.backend
        return dn.NumbaBackend(dtype=TYPES.get(np.dtype(dtype).name, types.FLOAT), layout=layout)

    def node(self, name, value):
        if not isinstance(value, PerSample):
            return value
        on_host = name in HOST_ARGUMENTS or isinstance(value, OnHost)
        return source(value.values, device="cpu" if on_host else self.device)

    def outputs(self, operator, samples, layout=None, num_threads=2, **keywords):
        def graph():
            return getattr(dn, operator)(
                source(samples, layout, self.device),
                backend=self.backend_for(samples[0].dtype, layout),
                **{name: self.node(name, value) for name, value in keywords.items()},
            )

        return self.pipeline(graph, len(samples), num_threads).run()

    def run(self, operator, samples, layout=None, **keywords):
        results = [arrays(batch) for batch in self.outputs(operator, samples, layout, **keywords)]
        gives_tuple = operator == "moments" or np.ndim(keywords.get("q", 0)) > 0
        return tuple(results) if gives_tuple else results[0]

    def check(self, operator, samples, layout=None, **keywords):
        """Asserts the promised values, shapes, type and layout. Returns the results."""
        if operator in ("mean", "moments"):
            return self._check_statistics(operator, samples, layout, keywords)
        if operator == "percentile":
            return self._check_percentiles(samples, layout, keywords)
        (batch,) = self.outputs(operator, samples, layout, **keywords)
        keeps_type = operator == "resample" and not {"mean", "stddev"} & set(keywords)
        own_type = TYPES[samples[0].dtype.name] if keeps_type else types.FLOAT
        assert batch.dtype == keywords.pop("dtype", own_type)
        assert batch.layout() == (keywords.get("output_layout") or layout or "")
        expected = getattr(reference, operator)(samples, layout=layout, **keywords)
        scale = _least(keywords.get("scale", keywords.get("gamma", 1)))
        shift = 0 if operator == "lrn" else _least(keywords.get("shift", keywords.get("beta", 0)))
        if operator == "min_max":
            scale, shift = keywords.get("high", 1) - keywords.get("low", 0), keywords.get("low", 0)
        results = arrays(batch)
        assert_matches(results, expected, scale=scale, shift=shift)
        return results

    def _check_percentiles(self, samples, layout, keywords):
        """They are exact. Returns a batch for each."""
        batches = self.outputs("percentile", samples, layout, **keywords)
        listed = keywords | {"q": np.atleast_1d(keywords["q"])}
        results = [arrays(batch) for batch in batches]
        expected = reference.percentile(samples, layout=layout, **listed)
        for batch, actual, wanted in zip(batches, results, expected, strict=True):
            assert (batch.dtype, batch.layout()) == (types.FLOAT, layout or "")
            assert_within(actual, [y.astype(np.float32) for y in wanted], [0] * len(wanted))
        return results

    def _check_statistics(self, operator, samples, layout, keywords):
        results = self.run(operator, samples, layout, **keywords)
        expected = getattr(reference, operator)(samples, layout=layout, **keywords)
        sizes = [np.abs(sample.astype(np.float64)) for sample in samples]
        sizes = getattr(reference, operator)(sizes, layout=layout, **keywords)
        if operator == "moments":
            assert_within(results[1], expected[1], [1e-6 * s + 2.0**-149 for s in expected[1]])
            means, expected, sizes = results[0], expected[0], sizes[0]
        else:
            means = results
        assert all(mean.dtype == np.float32 for mean in means)
        with np.errstate(invalid="ignore"):
            assert_within(means, expected, [2 * np.spacing(s.astype(np.float32)) for s in sizes])
        return results


TARGETS = [
    Target("plugin"),
    Target("numba"),
    Target("python"),
    *(Target("plugin", "gpu", path) for path in GPU_PATHS),
]


def _least(value):
    """The smallest magnitude in a parameter, which gives the strictest tolerance."""
    values = value.values if isinstance(value, PerSample) else [value]
    return min((np.abs(np.float64(v)).min() for v in values if np.size(v)), default=0)


def assert_within(actual, expected, allowed):
    assert len(actual) == len(expected)
    for index, (got, want, limit) in enumerate(zip(actual, expected, allowed, strict=True)):
        error = reference.absolute_error(got, want)
        wrong = error > np.nan_to_num(limit)
        if wrong.any():
            at = np.unravel_index(np.argmax(np.where(wrong, error, 0)), got.shape)
            raise AssertionError(
                f"sample {index} of shape {got.shape}: {wrong.sum()} wrong; at "
                f"{tuple(map(int, at))} got {got[at]!r}, expected {np.asarray(want)[at]!r}"
            )


def assert_matches(actual, expected, scale=1, shift=0):
    allowed = [
        reference.allowed_error(want, got.dtype, scale=scale, shift=shift)
        for got, want in zip(actual, expected, strict=True)
    ]
    assert_within(actual, expected, allowed)


def noise(shapes, dtype="float32", seed=0):
    """Random samples. Each has its own level and spread, so that mixing them up shows."""
    rng = np.random.default_rng(seed)
    samples = []
    for shape in shapes:
        if np.dtype(dtype).kind == "f":
            values = rng.normal(rng.uniform(-50, 50), rng.uniform(1, 30), shape)
        else:
            limits = np.iinfo(dtype)
            cut = (limits.max - limits.min) * rng.uniform(0, 0.3, 2)
            values = rng.uniform(limits.min + cut[0], limits.max - cut[1], shape)
        samples.append(values.astype(dtype))
    return samples
