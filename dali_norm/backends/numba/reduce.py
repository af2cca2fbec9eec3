"""The moments of each group, in float64."""

from typing import Any

import numpy as np
from numba import carray

from .blocks import CHANNELS, PIXELS, is_weighted, lanes_for, locate, weight_of
from .memory import FLOAT16, UINT8, jit, pointer, read, size_of
from .plan import EXTENT, GROUP, M2, PIVOT, REST, ROWS, WEIGHT, WEIGHTS

# Rows of bytes that a 32-bit lane can sum the squares of.
_MAX_BYTE_ROWS = 1 << 15


@jit
def _add_bytes(address: int, count: int, lanes: int, narrow: Any, sums: Any, squares: Any) -> None:
    narrow_sums, narrow_squares = narrow[0], narrow[1]
    for first in range(0, count, lanes * _MAX_BYTE_ROWS):
        narrow[:] = 0
        for done in range(first, min(first + lanes * _MAX_BYTE_ROWS, count), lanes):
            row = carray(pointer(address + done), min(lanes, count - done), np.uint8)
            for lane in range(row.size):
                value = np.uint32(row[lane])
                narrow_sums[lane] += value
                narrow_squares[lane] += value * value
        for lane in range(lanes):
            sums[lane] += narrow_sums[lane]
            squares[lane] += narrow_squares[lane]


@jit
def _accumulate(plan: Any, base: int, data: Any, moments: Any, as_bytes: bool) -> None:
    """Sums weights, `x - pivot` and its square into the rows WEIGHT, REST and M2."""
    walk, size = plan.walk, size_of(plan.input_type)
    pixels, channels, lanes = walk[EXTENT, PIXELS], walk[EXTENT, CHANNELS], lanes_for(plan)
    count, weighted = pixels * channels, is_weighted(plan)
    values, pivots, sums, squares = (
        np.empty(lanes),
        np.empty(lanes),
        np.empty(lanes),
        np.empty(lanes),
    )
    totals, narrow, at = np.empty(lanes), np.empty((2, lanes), np.uint32), np.empty(ROWS, np.int64)
    for group in range(plan.groups):
        moments[WEIGHT, group] = moments[REST, group] = moments[M2, group] = 0
    for block in range(plan.size // count):
        locate(plan, block, at)
        address = np.int64(data.ctypes.data) + block * count * size
        for channel in range(channels):
            pivot = moments[PIVOT, at[GROUP] + channel * walk[GROUP, CHANNELS]]
            for lane in range(channel, lanes, channels):
                pivots[lane] = pivot
                sums[lane] = squares[lane] = totals[lane] = 0
        if as_bytes:
            _add_bytes(address, count, lanes, narrow, sums, squares)
        for done in range(0, 0 if as_bytes else count, lanes):
            row = values[: min(lanes, count - done)]
            read(plan.input_type, address + done * size, row)
            if not weighted:
                for lane in range(row.size):
                    distance = row[lane] - pivots[lane]
                    sums[lane] += distance
                    squares[lane] += distance * distance
                continue
            first = done // channels
            for pixel in range(row.size // channels):
                for channel in range(channels):
                    lane = pixel * channels + channel
                    weight = weight_of(plan, base, at[WEIGHTS], first + pixel, channel, row[lane])
                    if weight != 0:
                        distance = row[lane] - pivots[lane]
                        totals[lane] += weight
                        sums[lane] += weight * distance
                        squares[lane] += weight * distance * distance
        for channel in range(channels):
            group = at[GROUP] + channel * walk[GROUP, CHANNELS]
            if not weighted:
                moments[WEIGHT, group] += pixels
            for lane in range(channel, lanes, channels):
                moments[WEIGHT, group] += totals[lane]
                moments[REST, group] += sums[lane]
                moments[M2, group] += squares[lane]


@jit
def _extrema(plan: Any, base: int, data: Any, moments: Any) -> None:
    walk, size = plan.walk, size_of(plan.input_type)
    channels, lanes = walk[EXTENT, CHANNELS], lanes_for(plan)
    count, values, at = walk[EXTENT, PIXELS] * channels, np.empty(lanes), np.empty(ROWS, np.int64)
    for group in range(plan.groups):
        moments[WEIGHT, group] = moments[REST, group] = 0
        moments[PIVOT, group], moments[M2, group] = np.inf, -np.inf
    for block in range(plan.size // count):
        locate(plan, block, at)
        for done in range(0, count, lanes):
            row, first = values[: min(lanes, count - done)], done // channels
            read(plan.input_type, np.int64(data.ctypes.data) + (block * count + done) * size, row)
            for channel in range(channels):
                group = at[GROUP] + channel * walk[GROUP, CHANNELS]
                lowest, highest = moments[PIVOT, group], moments[M2, group]
                for pixel in range(row.size // channels):
                    x = row[pixel * channels + channel]
                    if weight_of(plan, base, at[WEIGHTS], first + pixel, channel, x) != 0:
                        lowest = x if x < lowest else lowest
                        highest = x if x > highest or x != x else highest
                moments[PIVOT, group], moments[M2, group] = lowest, highest


@jit
def reduce(plan: Any, base: int, data: Any, moments: Any) -> None:
    """Fills the four rows of `moments`. A group's mean is PIVOT + REST.

    A first pass finds the value of the input's type nearest to the mean, and a second sums about
    it. So nothing cancels, and a flat group has a REST of exactly zero. Sums of bytes are exact,
    and move to that pivot without a second pass.
    """
    if plan.extrema:
        _extrema(plan, base, data, moments)
        return
    as_bytes = plan.input_type == UINT8 and not is_weighted(plan)
    moments[PIVOT] = 0
    _accumulate(plan, base, data, moments, as_bytes)
    for group in range(plan.groups):
        weight, total = moments[WEIGHT, group], moments[REST, group]
        mean = total / weight
        pivot = np.rint(mean) if plan.input_type < FLOAT16 else np.float64(np.float32(mean))
        pivot = moments[PIVOT, group] = pivot if np.isfinite(pivot) else 0.0
        moments[REST, group] -= weight * pivot
        moments[M2, group] -= pivot * (2 * total - weight * pivot)
    if not as_bytes:
        _accumulate(plan, base, data, moments, as_bytes)
    for group in range(plan.groups):
        weight, total = moments[WEIGHT, group], moments[REST, group]
        rest = moments[REST, group] = 0.0 if weight == 0 else total / weight
        m2 = moments[M2, group] - total * rest
        moments[M2, group] = 0.0 if m2 < 0 else m2
