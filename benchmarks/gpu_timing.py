"""GPU time of one call: the sum of its kernels and copies, as the CUDA profiler sees them."""

import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, tensors
from torch.profiler import ProfilerActivity, profile

from dali_norm import reference
from workloads import Workload

WARMUP, CALLS = 3, 12

_L2_ROTATION_BYTES = 256 << 20
_MAX_COPIES = 16


def gpu_microseconds(call: Callable[[], Any]) -> float:
    """The median over calls, each of which must queue the same work."""
    for _ in range(WARMUP):
        call()
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(CALLS):
            call()
            torch.cuda.synchronize()
    events = [e for e in profiler.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    times = [e.time_range.elapsed_us() for e in sorted(events, key=lambda e: e.time_range.start)]
    if not times or len(times) % CALLS:
        raise RuntimeError(f"The profiler saw {len(times)} GPU events in {CALLS} like calls.")
    return float(np.median(np.reshape(times, (CALLS, -1)).sum(axis=1)))


def copy_bytes_per_microsecond() -> float:
    source = torch.randint(0, 255, (1 << 30,), dtype=torch.uint8, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.numel() / gpu_microseconds(lambda: target.copy_(source))


class Inputs:
    """Copies of a workload's batch, taken in turn so that no call finds its input in L2."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.sizes = [int(np.prod(shape)) for shape in workload.shapes]
        generator = torch.Generator("cuda").manual_seed(0)
        flat = torch.rand(sum(self.sizes), device="cuda", generator=generator) * 255
        flat = flat.to(getattr(torch, workload.input_type))
        copies = min(_MAX_COPIES, max(2, -(-_L2_ROTATION_BYTES // flat.nbytes)))
        self.copies = [flat.clone() for _ in range(copies)]
        rng, batch = np.random.default_rng(0), len(workload.shapes)
        names = ("mean", "stddev") if workload.supplied else ()
        self.statistics = {
            name: rng.uniform(50, 150, (batch, 3)).astype("float32") for name in names
        }
        torch.cuda.synchronize()

    def samples(self, flat: Any) -> list[Any]:
        parts = flat.split(self.sizes)
        return [part.view(shape) for part, shape in zip(parts, self.workload.shapes, strict=True)]

    def check(self, output: Callable[[int], np.ndarray], slack: float = 1) -> None:
        """Compares the first and last samples with the reference; `slack` is for the peers."""
        samples = self.samples(self.copies[0])
        picked = sorted({0, len(samples) - 1})
        pooled = self.workload.keywords.get("batch", False)
        used = range(len(samples)) if pooled else picked
        own = {name: values[picked] for name, values in self.statistics.items()}
        results = self.workload.reference([samples[i].cpu().numpy() for i in used], **own)
        for index in picked:
            actual, expected = output(index), results[used.index(index)]
            allowed = slack * reference.allowed_error(expected, actual.dtype)
            if (reference.absolute_error(actual, expected) > allowed).any():
                raise RuntimeError(f"{self.workload.name}: sample {index} is wrong.")

    def dali_call(
        self, graph: Callable[..., Any], statistics_device: str = "cpu", stream: Any = None
    ) -> Callable[[], Any]:
        """Runs `graph` on GPU data that the pipeline takes without a copy.

        With a `stream`, a call returns as soon as its work is queued.
        """
        layout, shapes = self.workload.layout, self.workload.shapes

        def as_batch(flat: Any) -> Any:
            if len(set(shapes)) == 1:
                return tensors.TensorListGPU(flat.view(len(shapes), *shapes[0]), layout)
            return tensors.TensorListGPU(
                [tensors.TensorGPU(s, layout) for s in self.samples(flat)], layout
            )

        feeds = {"x": [as_batch(flat) for flat in self.copies]}
        for name, values in self.statistics.items():
            on_gpu = statistics_device == "gpu"
            feeds[name] = [
                tensors.TensorListGPU(torch.from_numpy(values).cuda()) if on_gpu else values
            ]
        pipeline = Pipeline(len(shapes), 4, 0, prefetch_queue_depth=1)
        with pipeline:
            nodes = {
                name: fn.external_source(
                    name=name, no_copy=True, device="gpu" if name == "x" else statistics_device
                )
                for name in feeds
            }
            pipeline.set_outputs(graph(**nodes))
        pipeline.build()
        turns = {name: itertools.cycle(batches) for name, batches in feeds.items()}
        return lambda: pipeline.run(stream, **{name: next(turn) for name, turn in turns.items()})[0]

    def torch_call(self, function: Callable[..., Any]) -> Callable[[], Any]:
        shapes = self.workload.shapes
        turns = itertools.cycle([flat.view(len(shapes), *shapes[0]) for flat in self.copies])
        own = {name: torch.from_numpy(values).cuda() for name, values in self.statistics.items()}
        return lambda: function(next(turns), **own)


def dali_microseconds(inputs: Inputs, call: Callable[[], Any], slack: float | None = 1) -> float:
    if slack is not None:
        batch = call()
        inputs.check(lambda index: np.array(batch[index].as_cpu()), slack)
    return gpu_microseconds(call)


def host_microseconds(inputs: Inputs, graph: Callable[..., Any]) -> float:
    """Wall time that one more operator adds to a pipeline run, with the GPU's work left queued.

    `graph` is applied to its own output, so it must keep the type.
    """
    extra = 8

    def repeated(count: int) -> Callable[[], Any]:
        def several(x: Any) -> Any:
            for _ in range(count):
                x = graph(x)
            return x

        return inputs.dali_call(several, stream=torch.cuda.Stream())

    calls = [repeated(1), repeated(1 + extra)]
    times: list[list[float]] = [[], []]
    for _ in range(40):
        for call, own in zip(calls, times, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    return 1e6 * (statistics.median(times[1]) - statistics.median(times[0])) / extra
