"""GPU time of one call: the sum of its kernels and copies, as the CUDA profiler sees them."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.profiler import ProfilerActivity, profile

from inputs import Inputs

WARMUP, CALLS = 3, 12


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


def checked_microseconds(inputs: Inputs, call: Callable[[], Any], slack: float = 1) -> float:
    inputs.check(call(), slack)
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
