"""Times the CPU backends beside stock DALI, ONNX Runtime, PyTorch and NumPy."""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, types

import dali_norm as dn
from calls import percentile_scaling
from inputs import Inputs
from workloads import PEER_SLACK, WORKLOADS, Workload, stock_per_channel

CALLS = 15
COLUMNS = ["plugin", "Numba", "stock DALI", "ONNX Runtime", "PyTorch", "NumPy"]


def _workloads() -> list[Workload]:
    images, per_channel = [(224, 224, 3)] * 128, {"axis_names": "HW"}
    supplied = {"mean": [124.0, 116.0, 104.0], "stddev": [58.0, 57.0, 57.5]}
    channel, spatial = (w for w in WORKLOADS if w.operator == "lrn")

    def stock_supplied(layout: str) -> Callable[[Any], Any]:
        return lambda x: fn.crop_mirror_normalize(
            x, mean=supplied["mean"], std=supplied["stddev"], output_layout=layout
        )

    return [
        Workload("uint8", images, "HWC", "uint8", keywords=per_channel, stock=stock_per_channel),
        Workload(
            "uint8 to CHW",
            images,
            "HWC",
            "uint8",
            keywords=per_channel | {"output_layout": "CHW"},
            stock=lambda x: stock_per_channel(fn.transpose(x, perm=[2, 0, 1])),
        ),
        Workload(
            "float32", images, "HWC", "float32", keywords=per_channel, stock=stock_per_channel
        ),
        Workload(
            "supplied", images, "HWC", "uint8", keywords=supplied, stock=stock_supplied("HWC")
        ),
        Workload(
            "supplied to CHW",
            images,
            "HWC",
            "uint8",
            keywords=supplied | {"output_layout": "CHW"},
            stock=stock_supplied("CHW"),
        ),
        Workload(
            "one 4K image",
            [(2160, 3840, 3)],
            "HWC",
            "uint8",
            keywords=per_channel,
            stock=stock_per_channel,
        ),
        *(
            Workload(
                w.name, w.shapes[:32], w.layout, w.input_type, "lrn", w.keywords, torch=w.torch
            )
            for w in (channel, spatial)
        ),
        *(
            replace(w, shapes=w.shapes[: len(w.shapes) // 2], torch=())
            for w in percentile_scaling()
        ),
    ]


def _onnx_lrn(data: np.ndarray, alpha: float, threads: int) -> Callable[[], Any]:
    import onnxruntime
    from onnx import TensorProto, helper

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, data.shape) for name in "xy")
    graph = helper.make_graph(
        [helper.make_node("LRN", ["x"], ["y"], size=5, alpha=alpha)], "lrn", [x], [y]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    runtime = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: runtime.run(None, {"x": data})


def _numpy_scaling(workload: Workload, data: np.ndarray) -> Callable[[], Any]:
    """Channel by channel, which stays in the cache, and is faster than `axis=` over the batch."""
    scaled, channels = np.empty(data.shape, np.float32), workload.layout.index("C")
    percentiles = workload.keywords["percentiles"]

    def scale() -> list[np.ndarray]:
        for x, y in zip(data, scaled, strict=True):
            for source, target in zip(*(np.moveaxis(a, channels, 0) for a in (x, y)), strict=True):
                lower, upper = np.percentile(source, percentiles).astype(np.float32)
                plane = source - lower
                plane *= 1 / (upper - lower)
                np.clip(plane, 0, 1, out=target)
        return [scaled]

    return scale


def measure(workload: Workload, threads: int) -> dict[str, float]:
    inputs = Inputs(workload, "cpu")
    data = inputs.copies["x"][0].for_torch().numpy()
    numba = dn.NumbaBackend(types.to_dali_type(data.dtype), workload.layout)
    graphs = {
        "plugin": workload.ours,
        "Numba": lambda x: workload.ours(x, backend=numba),
        "stock DALI": workload.stock,
    }
    calls = {
        name: inputs.dali_call(graph, threads=threads) for name, graph in graphs.items() if graph
    }
    if workload.torch:
        torch.set_num_threads(threads)
        calls["PyTorch"] = inputs.torch_call(*workload.torch)
    if workload.name == "lrn-channel":
        calls["ONNX Runtime"] = _onnx_lrn(data, workload.keywords["alpha"], threads)
    if "percentiles" in workload.keywords:
        calls["NumPy"] = _numpy_scaling(workload, data)

    for name, call in calls.items():
        inputs.check(call(), 1 if name in ("plugin", "Numba") else PEER_SLACK)
    # In turns, so that a drift in the machine's speed touches all alike.
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(CALLS):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    return {name: 1e3 * statistics.median(own) for name, own in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run the workloads that have all these words")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    threads = arguments.threads
    print(f"Milliseconds per batch, on {threads} thread(s).\n")
    print("| workload | " + " | ".join(COLUMNS) + " |\n|---|" + "--:|" * len(COLUMNS))
    for workload in _workloads():
        if not all(word in workload.name for word in arguments.words):
            continue
        row = measure(workload, threads)
        cells = (f"{row[name]:.1f}" if name in row else "" for name in COLUMNS)
        print(f"| {workload.name} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
