"""Crop, resize to 224, flip and normalize to float16 CHW, beside stock DALI's operators."""

import argparse
import itertools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, tensors, types
from torchvision.transforms import RandomResizedCrop

import dali_norm as dn
from gpu_timing import copy_bytes_per_microsecond, gpu_microseconds

SHAPE, SIZE = (375, 500, 3), (224, 224)
MEAN, STDDEV = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
OUTPUT = {"dtype": types.FLOAT16, "output_layout": "CHW"}
STOCK_FILTERS = {"bilinear": types.INTERP_LINEAR, "bicubic": types.INTERP_CUBIC}
Graph = Callable[..., Any]


def drawn_crops(count: int) -> dict[str, np.ndarray]:
    torch.manual_seed(0)
    image = torch.empty(SHAPE[:2])
    boxes = np.array(
        [RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(count)],
        np.float32,
    )
    flips = np.arange(count, dtype=np.int32) % 2
    return {"start": boxes[:, :2].copy(), "shape": boxes[:, 2:].copy(), "flip": flips}


def fused(interpolation: str, first_pass: str) -> Graph:
    return lambda x, start, shape, flip: dn.resample(
        x, size=SIZE, interpolation=interpolation, roi_start=start, roi_shape=shape, mirror=flip,
        mean=MEAN, stddev=STDDEV, first_pass=first_pass, **OUTPUT,
    )  # fmt: skip


def stock(interpolation: str) -> Graph:
    def graph(x: Any, start: Any, shape: Any, flip: Any) -> Any:
        x = fn.resize(
            x, size=SIZE, interp_type=STOCK_FILTERS[interpolation], roi_start=start,
            roi_end=start + shape,
        )  # fmt: skip
        return fn.crop_mirror_normalize(x, mirror=flip, mean=MEAN, std=STDDEV, **OUTPUT)

    return graph


def three_operators(interpolation: str) -> Graph:
    def graph(x: Any, start: Any, shape: Any, flip: Any) -> Any:
        start, shape = (fn.cast(pair, dtype=types.INT32) for pair in (start, shape))
        x = fn.slice(x, start=start, shape=shape, axis_names="HW")
        x = fn.resize(x, size=SIZE, interp_type=STOCK_FILTERS[interpolation])
        return dn.normalize(x, mirror=flip, mean=MEAN, stddev=STDDEV, **OUTPUT)

    return graph


def call_of(graph: Graph, batches: list[Any], crops: dict[str, Any], device: str) -> Callable:
    on_gpu = device == "gpu"
    pipeline = Pipeline(len(batches[0]), 1, 0 if on_gpu else None, prefetch_queue_depth=1)
    with pipeline:
        x = fn.external_source(name="x", no_copy=True, device=device)
        pipeline.set_outputs(graph(x, *(fn.external_source(name=name) for name in crops)))
    turns = itertools.cycle(batches)
    return lambda: pipeline.run(x=next(turns), **crops)[0]


def cpu_microseconds(call: Callable[[], Any]) -> float:
    times = []
    for _ in range(15):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times)) * 1e6


def verify(call: Callable[[], Any], images: np.ndarray, crops: dict, **options: str) -> None:
    own = dict(zip(("roi_start", "roi_shape", "mirror"), crops.values(), strict=True))
    expected = dn.reference.resample(
        images, layout="HWC", size=SIZE, mean=MEAN, stddev=STDDEV, output_layout="CHW",
        **{name: dn.reference.PerSample(values) for name, values in own.items()}, **options,
    )  # fmt: skip
    for actual, y in zip(np.array(call().as_cpu().as_tensor()), expected, strict=True):
        if (dn.reference.absolute_error(actual, y) > dn.reference.allowed_error(y, "f2")).any():
            raise RuntimeError(f"dn.resample is wrong for {options}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="gpu")
    device = parser.parse_args().device
    count = 256 if device == "gpu" else 64
    images = np.random.default_rng(0).integers(0, 256, (count, *SHAPE), np.uint8)
    crops = drawn_crops(count)
    if device == "gpu":
        # Two copies, so that no call finds its input in L2.
        batches = [tensors.TensorListGPU(torch.from_numpy(images).cuda(), "HWC") for _ in range(2)]
        moved = 3 * (crops["shape"].prod(axis=1).sum() + 2 * count * np.prod(SIZE))
        timer, floor = gpu_microseconds, moved / copy_bytes_per_microsecond()
        print(f"{torch.cuda.get_device_name()}, {count} images; the floor is {floor:.0f} us\n")
    else:
        batches, timer = [tensors.TensorListCPU(images, "HWC")], cpu_microseconds
        print(f"One CPU thread, {count} images\n")
    print("| us | Horizontal first | Cheaper first | Stock | Slice, resize, `dn.normalize` |")
    print("|---|--:|--:|--:|--:|")
    for interpolation in STOCK_FILTERS:
        times = []
        for first_pass in "horizontal", "cheaper":
            call = call_of(fused(interpolation, first_pass), batches, crops, device)
            verify(call, images, crops, interpolation=interpolation, first_pass=first_pass)
            times.append(timer(call))
        for peer in stock, three_operators:
            times.append(timer(call_of(peer(interpolation), batches, crops, device)))
        print(f"| {interpolation} | {' | '.join(f'{time:,.0f}' for time in times)} |")


if __name__ == "__main__":
    main()
