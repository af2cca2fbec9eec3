"""The moments of each group, in float64."""

from typing import Any

import numpy as np
from numba import carray

from .blocks import CHANNELS, PIXELS, is_weighted, lanes_for, locate, weight_of
from .memory import FLOAT16, FLOAT32, UINT8, jit, pointer, read, size_of
from .plan import EXTENT, GROUP, M2, PIVOT, REST, ROWS, WEIGHT, WEIGHTS

# Rows of bytes that a 32-bit lane can sum the squares of.
_MAX_BYTE_ROWS = 1 << 15


@jit
def _add_bytes(address: int, count: int, narrow: Any, sums: Any, squares: Any) -> None:
    narrow_sums, narrow_squares, lanes = narrow[0], narrow[1], sums.size
    for first in range(0, count, lanes * _MAX_BYTE_ROWS):
        for lane in range(lanes):
            narrow_sums[lane] = narrow_squares[lane] = 0
        for done in range(first, min(first + lanes * _MAX_BYTE_ROWS, count), lanes):
            row = carray(pointer(address + done), min(lanes, count - done), np.uint8)
            for lane in range(row.size):
                value = np.uint32(row[lane])
                narrow_sums[lane] += value
                narrow_squares[lane] += np.uint16(value * value)
        for lane in range(lanes):
            sums[lane] += narrow_sums[lane]
            squares[lane] += narrow_squares[lane]


@jit
def _add_rows(values: Any, pivots: Any, sums: Any, squares: Any) -> None:
    lanes, done = sums.size, 0
    while done + 2 * lanes <= values.size:
        upper, lower = values[done:], values[done + lanes :]
        for lane in range(lanes):
            first, second = upper[lane] - pivots[lane], lower[lane] - pivots[lane]
            sums[lane] += first + second
            squares[lane] += first * first + second * second
        done += 2 * lanes
    for start in range(done, values.size, lanes):
        row = values[start : start + lanes]
        for lane in range(row.size):
            distance = row[lane] - pivots[lane]
            sums[lane] += distance
            squares[lane] += distance * distance


@jit
def _accumulate(plan: Any, base: int, data: Any, moments: Any, guesses: bool) -> None:
    """Sums weights, `x - pivot` and its square into the rows WEIGHT, REST and M2.

    If it `guesses`, a group's pivot is its first value, or zero where that may not count.
    Bytes are summed exactly, about zero.
    """
    walk, size = plan.walk, size_of(plan.input_type)
    pixels, channels, lanes = walk[EXTENT, PIXELS], walk[EXTENT, CHANNELS], lanes_for(plan)
    count, weighted = pixels * channels, is_weighted(plan)
    as_bytes = plan.input_type == UINT8 and guesses and not weighted
    as_floats = plan.input_type == FLOAT32 and not weighted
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
        if guesses:
            read(plan.input_type, address, values[:channels])
        for channel in range(channels):
            group = at[GROUP] + channel * walk[GROUP, CHANNELS]
            # Channels that share a group must share its pivot too.
            opens_group = channel == 0 or walk[GROUP, CHANNELS] != 0
            if guesses and opens_group and moments[WEIGHT, group] == 0:
                usable = np.isfinite(values[channel]) and not (as_bytes or weighted)
                moments[PIVOT, group] = values[channel] if usable else 0.0
            pivot = moments[PIVOT, group]
            for lane in range(channel, lanes, channels):
                pivots[lane] = pivot
                sums[lane] = squares[lane] = totals[lane] = 0
        if as_bytes:
            _add_bytes(address, count, narrow, sums, squares)
        if as_floats:
            _add_rows(carray(pointer(address), count, np.float32), pivots, sums, squares)
        for done in range(0, 0 if as_bytes or as_floats else count, lanes):
            row = values[: min(lanes, count - done)]
            read(plan.input_type, address + done * size, row)
            if not weighted:
                _add_rows(row, pivots, sums, squares)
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
def _recenter(plan: Any, moments: Any) -> bool:
    """Moves each group's sums to the value of the input's type that is nearest to its mean.

    Returns whether that cancelled too much. For integers summed about zero it is exact.
    """
    cancelled = False
    for group in range(plan.groups):
        weight, old = moments[WEIGHT, group], moments[PIVOT, group]
        total, squares = moments[REST, group], moments[M2, group]
        mean = old + total / weight
        pivot = np.rint(mean) if plan.input_type < FLOAT16 else np.float64(np.float32(mean))
        if np.isfinite(pivot):
            step = pivot - old
            moments[PIVOT, group], moments[REST, group] = pivot, total - weight * step
            moments[M2, group] = squares - step * (2 * total - weight * step)
            cancelled |= moments[M2, group] < 1e-4 * squares
    return cancelled


@jit
def reduce(plan: Any, base: int, data: Any, moments: Any) -> None:
    """Fills the four rows of `moments`. A group's mean is PIVOT + REST.

    One pass about a guessed pivot is enough unless the guess was far out. Then a second sums about
    the mean, so nothing cancels and a flat group has a REST of exactly zero.
    """
    if plan.extrema:
        _extrema(plan, base, data, moments)
        return
    _accumulate(plan, base, data, moments, True)
    exact = plan.input_type == UINT8 and not is_weighted(plan)
    if _recenter(plan, moments) and not exact:
        _accumulate(plan, base, data, moments, False)
    for group in range(plan.groups):
        weight, total = moments[WEIGHT, group], moments[REST, group]
        rest = moments[REST, group] = 0.0 if weight == 0 else total / weight
        m2 = moments[M2, group] - total * rest
        moments[M2, group] = 0.0 if m2 < 0 else m2
