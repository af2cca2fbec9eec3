"""Looks for cliffs: many shapes, types and modes, beside stock DALI and a memory copy."""

import argparse
from collections.abc import Iterator
from typing import Any

from nvidia.dali import fn, types

from gpu_timing import Inputs, copy_bytes_per_microsecond, dali_microseconds
from workloads import Workload

LARGE_BYTES, LARGE_LIMIT = 64e6, 2.5
MODES: dict[str, dict[str, Any]] = {
    "per-channel": {"axis_names": "HW"},
    "whole": {},
    "per-pixel": {"axis_names": "C"},
    "pooled": {"axis_names": "HW", "batch": True},
}


def point(
    batch: int, height: int, width: int, channels: int, dtype: str, mode: str, crop: bool = False
) -> Workload:
    keywords = MODES[mode]
    start, shape = [height // 16, width // 16 + 1, 0], [height * 7 // 8, width * 7 // 8, channels]

    def stock(x: Any) -> Any:
        if crop:
            x = fn.flip(x[start[0] : start[0] + shape[0], start[1] : start[1] + shape[1]])
        return fn.normalize(x, **keywords)

    def stock_widened(x: Any) -> Any:
        return stock(fn.cast(x, dtype=types.FLOAT))

    region = {"roi_start": start, "roi_shape": shape, "mirror": True} if crop else {}
    name = f"{batch} x {height}x{width}x{channels} {dtype} {mode}" + (
        " crop mirror" if crop else ""
    )
    return Workload(
        name, [(height, width, channels)] * batch, "HWC", dtype, keywords=keywords | region,
        stock=stock_widened if dtype == "float16" else stock,
    )  # fmt: skip


def points() -> Iterator[Workload]:
    for dtype in "uint8", "uint16", "float16", "float32":
        for channels in 1, 3, 4, 5, 64:
            yield point(max(384 // channels, 6), 227, 227, channels, dtype, "per-channel")
        for mode in "whole", "per-pixel", "pooled":
            yield point(96, 227, 227, 3, dtype, mode)
        yield point(6, 227, 227, 64, dtype, "per-pixel")
        yield point(128, 256, 256, 3, dtype, "per-channel", crop=True)
    for dtype in "uint8", "float32":
        for batch, height, width in (
            (1, 32, 32), (1024, 32, 32), (1024, 64, 64), (1, 227, 227), (16, 227, 227),
            (1024, 227, 227), (32, 512, 512), (1, 1080, 1920), (8, 1080, 1920), (1, 2160, 3840),
        ):  # fmt: skip
            yield point(batch, height, width, 3, dtype, "per-channel")
        # Not 1: a group of one element crashes stock DALI's kernel.
        for channels in 4, 5:
            yield point(384 // channels, 227, 227, channels, dtype, "per-pixel")
        yield point(1024, 32, 32, 64, dtype, "per-channel")
        yield point(1024, 64, 64, 3, dtype, "pooled")
        for mode in MODES:
            yield point(1, 2160, 3840, 3, dtype, mode, crop=True)
        yield point(6, 256, 256, 64, dtype, "per-channel", crop=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the points whose name has all of these")
    words = parser.parse_args().words
    bandwidth, missed, count = copy_bytes_per_microsecond(), 0, 0
    print("| point | MB | dali-norm, us | x floor | stock DALI, us | |\n|---|--:|--:|--:|--:|---|")
    for workload in points():
        if not workload.stock or not all(word in workload.name for word in words):
            continue
        inputs = Inputs(workload)
        ours = dali_microseconds(inputs, inputs.dali_call(workload.ours))
        # Unchecked: stock is far from the reference on groups of a few elements.
        stock = dali_microseconds(inputs, inputs.dali_call(workload.stock), slack=None)
        ratio = ours * bandwidth / workload.bytes_moved
        miss = ours > stock or (workload.bytes_moved >= LARGE_BYTES and ratio > LARGE_LIMIT)
        missed, count = missed + miss, count + 1
        print(
            f"| {workload.name} | {workload.bytes_moved / 1e6:.1f} | {ours:.1f} | {ratio:.2f} "
            f"| {stock:.1f} | {'missed' if miss else ''} |",
            flush=True,
        )
    print(f"\n{missed} of {count} points trail stock, or are large and past {LARGE_LIMIT} x floor.")


if __name__ == "__main__":
    main()
