"""The percentiles of each group, by selection among its values in float64."""

from typing import Any

import numpy as np

from .blocks import CHANNELS, PIXELS, lanes_for, locate, weight_of
from .memory import jit, read, size_of
from .plan import EXTENT, GROUP, ROWS, WEIGHTS


@jit
def collect(plan: Any, base: int, source: int, rows: Any) -> None:
    """Fills a row for each group: how many values it selects, those values, and then infinities.

    The infinities change no rank among the selected, so the rows of a batch can be joined.
    """
    walk, size = plan.walk, size_of(plan.input_type)
    channels, lanes = walk[EXTENT, CHANNELS], lanes_for(plan)
    count, values, at = walk[EXTENT, PIXELS] * channels, np.empty(lanes), np.empty(ROWS, np.int64)
    filled = np.zeros(plan.groups, np.int64)
    for block in range(plan.size // count if count else 0):
        locate(plan, block, at)
        for done in range(0, count, lanes):
            line, first = values[: min(lanes, count - done)], done // channels
            read(plan.input_type, source + (block * count + done) * size, line)
            for channel in range(channels):
                group = at[GROUP] + channel * walk[GROUP, CHANNELS]
                for pixel in range(line.size // channels):
                    x = line[pixel * channels + channel]
                    if weight_of(plan, base, at[WEIGHTS], first + pixel, channel, x) != 0:
                        filled[group] += 1
                        rows[group, filled[group]] = x
    for group in range(plan.groups):
        rows[group, 0] = filled[group]
        rows[group, 1 + filled[group] :] = np.inf


@jit
def _move_into_place(values: Any, rank: int) -> float:
    """Quickselect. Its pivots are drawn, so that no order of the values makes it slow."""
    first, last = 0, values.size - 1
    while first < last:
        pivot, left, right = values[np.random.randint(first, last + 1)], first, last
        while left <= right:
            while values[left] < pivot:
                left += 1
            while values[right] > pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        first, last = (left if rank > right else first), (right if rank < left else last)
    # Adding zero drops the sign of -0, which would otherwise depend on the draws.
    return values[rank] + 0.0


@jit
def _percentile(values: Any, count: int, fraction: float, interpolates: bool) -> float:
    if not interpolates:
        return _move_into_place(values, max(int(np.ceil(count * fraction)) - 1, 0))
    position = (count - 1) * fraction
    rank = int(position)
    lower = _move_into_place(values, rank)
    upper = lower if rank == count - 1 else values[rank + 1 :].min() + 0.0
    step = position - rank
    return lower + (upper - lower) * step if step < 0.5 else upper - (upper - lower) * (1 - step)


@jit
def select(rows: Any, fractions: Any, interpolates: bool, results: Any) -> None:
    """Fills a row of `results` for each fraction, from what `collect` made. Reorders `rows`."""
    for group in range(len(rows)):
        count, values = int(rows[group, 0]), rows[group, 1:]
        has_result = count > 0
        for x in values:
            has_result &= x == x
        for which in range(len(results)):
            results[which, group] = (
                _percentile(values, count, fractions[which], interpolates) if has_result else np.nan
            )
