"""The moments of each group, in float64."""

from typing import Any

import numpy as np
from numba import carray

from .blocks import CHANNELS, PIXELS, is_weighted, lanes_for, locate, weight_of
from .lines import LINE, ROWS_AT_ONCE, add_bytes, add_floats, prefetch
from .memory import FLOAT16, FLOAT32, UINT8, address_of, jit, pointer, read, size_of
from .plan import EXTENT, GROUP, M2, PIVOT, REST, ROWS, WEIGHT, WEIGHTS

# Rows of bytes that a 32-bit lane can sum the squares of.
_MAX_BYTE_ROWS = 1 << 15
_PREFETCH_BYTES = 4096


@jit
def _taken_by_lines(count: int, lanes: int) -> int:
    return 0 if lanes % LINE else count - count % (ROWS_AT_ONCE * lanes)


@jit
def _add_bytes(address: int, count: int, narrow: Any, sums: Any, squares: Any) -> None:
    narrow_sums, narrow_squares, lanes = narrow[0], narrow[1], sums.size
    sums_at, squares_at = address_of(narrow_sums), address_of(narrow_squares)
    for first in range(address, address + count, lanes * _MAX_BYTE_ROWS):
        narrow[:] = 0
        length = min(lanes * _MAX_BYTE_ROWS, address + count - first)
        rest = first + _taken_by_lines(length, lanes)
        for block in range(first, rest, ROWS_AT_ONCE * lanes):
            for lane in range(0, lanes, LINE):
                prefetch((block + _PREFETCH_BYTES + ROWS_AT_ONCE * lane,))
                add_bytes((block + lane, lanes, sums_at + 4 * lane, squares_at + 4 * lane))
        for start in range(rest, first + length, lanes):
            row = carray(pointer(start), min(lanes, first + length - start), np.uint8)
            for lane in range(row.size):
                value = np.uint32(row[lane])
                narrow_sums[lane] += value
                narrow_squares[lane] += value * value
        for lane in range(lanes):
            sums[lane] += narrow_sums[lane]
            squares[lane] += narrow_squares[lane]


@jit
def _add_row(row: Any, pivots: Any, sums: Any, squares: Any) -> None:
    for lane in range(row.size):
        distance = row[lane] - pivots[lane]
        sums[lane] += distance
        squares[lane] += distance * distance


@jit
def _add_floats(address: int, count: int, pivots: Any, sums: Any, squares: Any) -> int:
    """Adds all but the last few rows, and returns how many values that was."""
    lanes, taken = sums.size, _taken_by_lines(count, sums.size)
    pivots_at, sums_at, squares_at = address_of(pivots), address_of(sums), address_of(squares)
    block_bytes = 4 * ROWS_AT_ONCE * lanes
    for block in range(address, address + 4 * taken, block_bytes):
        for lane in range(0, lanes, LINE):
            for row in range(ROWS_AT_ONCE):
                prefetch((block + block_bytes + 4 * (ROWS_AT_ONCE * lane + row * LINE),))
            at = 8 * lane
            add_floats((block + 4 * lane, 4 * lanes, pivots_at + at, sums_at + at, squares_at + at))
    return taken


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
        address = address_of(data) + block * count * size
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
        taken = 0
        if as_bytes:
            _add_bytes(address, count, narrow, sums, squares)
            taken = count
        if as_floats:
            taken = _add_floats(address, count, pivots, sums, squares)
        for done in range(taken, count, lanes):
            row = values[: min(lanes, count - done)]
            read(plan.input_type, address + done * size, row)
            if not weighted:
                _add_row(row, pivots, sums, squares)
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
            read(plan.input_type, address_of(data) + (block * count + done) * size, row)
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
