"""Times the CPU backends beside stock DALI, ONNX Runtime and PyTorch. Prints a Markdown table."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, fn, tensors, types

import dali_norm as dn
from workloads import PEER_SLACK, WORKLOADS, Workload, stock_per_channel

CALLS = 15
COLUMNS = ["plugin", "Numba", "stock DALI", "ONNX Runtime", "PyTorch"]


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
    ]


def _dali(
    graph: Callable[[Any], Any], data: np.ndarray, layout: str, threads: int
) -> Callable[[], Any]:
    pipeline = Pipeline(len(data), threads, None, prefetch_queue_depth=1)
    with pipeline:
        pipeline.set_outputs(graph(fn.external_source(name="x", no_copy=True)))
    batch = tensors.TensorListCPU(data, layout)
    return lambda: pipeline.run(x=batch)[0]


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
    return lambda: runtime.run(None, {"x": data})[0]


def measure(workload: Workload, threads: int) -> dict[str, float]:
    shape = (len(workload.shapes), *workload.shapes[0])
    data = np.random.default_rng(0).uniform(0, 255, shape).astype(workload.input_type)
    numba = dn.NumbaBackend(types.UINT8 if data.dtype == np.uint8 else types.FLOAT, workload.layout)
    graphs = {
        "plugin": workload.ours,
        "Numba": lambda x: workload.ours(x, backend=numba),
        "stock DALI": workload.stock,
    }
    calls = {
        name: _dali(graph, data, workload.layout, threads)
        for name, graph in graphs.items()
        if graph
    }
    if workload.torch:
        import torch

        (function,) = workload.torch
        torch.set_num_threads(threads)
        calls["PyTorch"] = lambda: function(torch.from_numpy(data)).numpy()
    if workload.name == "lrn-channel":
        calls["ONNX Runtime"] = _onnx_lrn(data, workload.keywords["alpha"], threads)

    ((expected,),) = workload.reference([data[-1]])
    for name, call in calls.items():
        slack = 1 if name in ("plugin", "Numba") else PEER_SLACK
        if not workload.is_right(np.array(call()[len(data) - 1]), expected, slack):
            raise RuntimeError(f"{workload.name}: {name} is wrong.")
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
    parser.add_argument("--threads", type=int, default=1)
    threads = parser.parse_args().threads
    print(f"Milliseconds per batch, on {threads} thread(s).\n")
    print("| workload | " + " | ".join(COLUMNS) + " |\n|---|" + "--:|" * len(COLUMNS))
    for workload in _workloads():
        row = measure(workload, threads)
        cells = (f"{row[name]:.1f}" if name in row else "" for name in COLUMNS)
        print(f"| {workload.name} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
