"""Walks a sample in dense blocks of pixels x channels.

A block is treated as flat rows of `lanes` values, a multiple of the channel count. Each lane stays
on one channel, so the inner loops never see the channels, and vectorize.
"""

from typing import Any

import numpy as np
from numba import carray

from .memory import doubles, jit, pointer, size_of
from .plan import AXES, EXTENT, MAX_RANK, ROWS, WEIGHTS

PIXELS, CHANNELS = AXES - 2, AXES - 1


@jit
def lanes_for(plan: Any) -> int:
    pixels, channels = plan.walk[EXTENT, PIXELS], plan.walk[EXTENT, CHANNELS]
    return channels * min(pixels, max(1, 24 // channels) * 32)


@jit
def locate(plan: Any, block: int, at: Any) -> None:
    """Sets `at` to the block's offset in each table."""
    for row in range(ROWS):
        at[row] = plan.table_offsets[row]
    for axis in range(PIXELS - 1, -1, -1):
        if block == 0:
            break
        block, index = divmod(block, plan.walk[EXTENT, axis])
        for row in range(ROWS):
            at[row] += index * plan.walk[row, axis]


@jit
def look_up(plan: Any, base: int, row: int, index: int) -> float:
    """An entry of a table; `base` is the plan's own address."""
    table = plan.tables[row]
    return doubles((table if table > 0 else base - table) + 8 * index, 1)[0]


@jit
def is_weighted(plan: Any) -> bool:
    return plan.tables[WEIGHTS] != 0 or plan.nonzero != 0


@jit
def weight_of(plan: Any, base: int, first: int, pixel: int, channel: int, x: float) -> float:
    """How much an element counts; `first` is where its block starts in the weights."""
    if plan.tables[WEIGHTS] == 0:
        return 0.0 if plan.nonzero and x == 0 else 1.0
    index = first + pixel * plan.walk[WEIGHTS, PIXELS] + channel * plan.walk[WEIGHTS, CHANNELS]
    return look_up(plan, base, WEIGHTS, index)


@jit
def _gather(plan: Any, source: int, target: Any) -> None:
    extents, strides = plan.view_extents, plan.view_strides
    rows, row_stride, length, stride = extents[-2], strides[-2], extents[-1], strides[-1]
    for plane in range(plan.size // (rows * length)):
        first, rest = plan.view_offset, plane
        for axis in range(MAX_RANK - 3, -1, -1):
            rest, index = divmod(rest, extents[axis])
            first += index * strides[axis]
        # Indices are unsigned so that Numba does not test them for wrapping around.
        values = carray(pointer(source), 1 << 60, target.dtype)
        done = plane * rows * length
        if length == 3 and stride == 1 and row_stride == -3:
            for i in range(rows):
                for c in range(3):
                    target[np.uint64(done + 3 * i + c)] = values[np.uint64(first - 3 * i + c)]
            continue
        for _ in range(rows):
            if stride == 1:
                for i in range(length):
                    target[np.uint64(done + i)] = values[np.uint64(first + i)]
            elif stride == 3:
                for i in range(length):
                    target[np.uint64(done + i)] = values[np.uint64(first + 3 * i)]
            elif stride == -3:
                for i in range(length):
                    target[np.uint64(done + i)] = values[np.uint64(first - 3 * i)]
            else:
                for i in range(length):
                    target[np.uint64(done + i)] = values[np.uint64(first + stride * i)]
            first += row_stride
            done += length


@jit
def arranged(plan: Any, source: int) -> Any:
    """The bytes of the plan's view, dense: the input itself if it already is, else a copy."""
    size = size_of(plan.input_type)
    if plan.view_extents[-1] == plan.size and plan.view_strides[-1] == 1:
        return carray(pointer(source + plan.view_offset * size), plan.size * size, np.uint8)
    copy = np.empty(plan.size * size, np.uint8)
    if size == 1:
        _gather(plan, source, copy)
    elif size == 2:
        _gather(plan, source, copy.view(np.uint16))
    else:
        _gather(plan, source, copy.view(np.uint32))
    return copy
