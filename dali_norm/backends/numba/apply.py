"""Applies each group's coefficients, in float64."""

from typing import Any

import numpy as np
from numba import carray

from .blocks import CHANNELS, PIXELS, is_weighted, lanes_for, locate, look_up, weight_of
from .lines import LINE, finish_streaming, stream_from_bytes, stream_from_floats
from .memory import FLOAT32, UINT8, address_of, clamp, jit, pointer, read, size_of, write
from .plan import (
    CENTER,
    EXTENT,
    GROUP,
    M2,
    OFFSET,
    PIVOT,
    REST,
    ROWS,
    SCALE,
    SHIFT,
    SPREAD,
    WEIGHT,
    WEIGHTS,
)


@jit
def _coefficients(plan: Any, base: int, at: Any, moments: Any) -> tuple[float, float, float]:
    """`(center, gain, bias)` for `(x - center) * gain + bias`."""
    group = at[GROUP]
    if plan.computes_mean:
        center, rest = moments[PIVOT, group], moments[REST, group]
    else:
        center = look_up(plan, base, CENTER, at[CENTER])
        rest = look_up(plan, base, OFFSET, at[OFFSET])
    if plan.computes_spread and plan.extrema:
        span = moments[M2, group] - center
        variance = span * span if np.isfinite(span) else np.nan
    elif plan.computes_spread:
        weight = moments[WEIGHT, group]
        distance = (moments[PIVOT, group] - center) + (moments[REST, group] - rest)
        m2 = moments[M2, group] + weight * distance * distance
        variance = 0.0 if weight <= plan.ddof else m2 / (weight - plan.ddof)
        variance = variance if np.isfinite(m2) else np.nan
    else:
        variance = look_up(plan, base, SPREAD, at[SPREAD])
        variance = variance if plan.spread_is_variance else variance * variance
    stddev = clamp(np.sqrt(variance + plan.epsilon), plan.min_stddev, np.inf)
    scale, shift = look_up(plan, base, SCALE, at[SCALE]), look_up(plan, base, SHIFT, at[SHIFT])
    gain = scale * 0.0 if stddev == 0 else scale / stddev
    if not np.isfinite(rest):
        return center + rest, gain, shift
    return center, gain, shift if rest == 0 else shift - rest * gain


@jit
def _affine(
    source: Any, target: Any, centers: Any, gains: Any, biases: Any, low: Any, high: Any
) -> None:
    for i in range(source.size):
        target[i] = clamp((source[i] - centers[i]) * gains[i] + biases[i], low, high)


@jit
def _stream_rows(source: Any, target: Any, table: Any, lanes: int, low: Any, high: Any) -> int:
    """Writes the whole rows past the cache, and returns how many values that was."""
    source_at, target_at, table_at = address_of(source), address_of(target), address_of(table)
    count, size, row_bytes = source.size - source.size % lanes, source.itemsize, table.strides[0]
    for done in range(0, count, lanes):
        for lane in range(0, lanes, LINE):
            at = done + lane
            line = source_at + size * at, target_at + 4 * at, table_at + 4 * lane, row_bytes
            if size == 1:
                stream_from_bytes((*line, low, high))
            else:
                stream_from_floats((*line, low, high))
    return count


@jit
def _affine_rows(plan: Any, source: Any, target: Any, table: Any) -> None:
    """The rows of `table` repeat after a number of lanes, and go on for a further line."""
    lanes, low, high = table.shape[1] - LINE, np.float32(plan.low), np.float32(plan.high)
    done = head = min(-address_of(target) // 4 % LINE, source.size)
    _affine(source[:head], target, table[0], table[1], table[2], low, high)
    if plan.streams and lanes % LINE == 0:
        done += _stream_rows(source[head:], target[head:], table[:, head:], lanes, low, high)
    centers, gains, biases = table[0, head:], table[1, head:], table[2, head:]
    for start in range(done, source.size, lanes):
        end = start + lanes
        _affine(source[start:end], target[start:end], centers, gains, biases, low, high)


@jit
def apply(plan: Any, base: int, data: Any, moments: Any, output: int) -> None:
    pixels, channels, lanes = (
        plan.walk[EXTENT, PIXELS],
        plan.walk[EXTENT, CHANNELS],
        lanes_for(plan),
    )
    count, at, masked = pixels * channels, np.empty(ROWS, np.int64), is_weighted(plan)
    input_size, output_size = size_of(plan.input_type), size_of(plan.output_type)
    values, results, wide = np.empty(lanes), np.empty(lanes), np.empty((3, lanes))
    narrow, masked_out = np.empty((3, lanes + LINE), np.float32), np.empty(channels)
    centers, gains, biases = wide[0], wide[1], wide[2]

    for block in range(plan.size // count):
        locate(plan, block, at)
        # The common types skip float64 where float32 has the range.
        direct = plan.input_type in (UINT8, FLOAT32) and plan.output_type == FLOAT32 and not masked
        mask = at[WEIGHTS]
        for channel in range(channels):
            center, gain, bias = _coefficients(plan, base, at, moments)
            masked_out[channel] = clamp(look_up(plan, base, SHIFT, at[SHIFT]), plan.low, plan.high)
            direct &= abs(center) < 1e9 and 1e-25 < abs(gain) < 1e25 and abs(bias) < 1e30
            for lane in range(channel, lanes, channels):
                centers[lane], gains[lane], biases[lane] = center, gain, bias
            for lane in range(channel, lanes + LINE, channels):
                narrow[0, lane], narrow[1, lane], narrow[2, lane] = center, gain, bias
            for row in range(ROWS):
                at[row] += plan.walk[row, CHANNELS]
        source = address_of(data) + block * count * input_size
        target = output + block * count * output_size
        if direct:
            floats = carray(pointer(target), count, np.float32)
            if plan.input_type == UINT8:
                _affine_rows(plan, carray(pointer(source), count, np.uint8), floats, narrow)
            else:
                _affine_rows(plan, carray(pointer(source), count, np.float32), floats, narrow)
            continue
        for done in range(0, count, lanes):
            length = min(lanes, count - done)
            read(plan.input_type, source + done * input_size, values[:length])
            _affine(values[:length], results, centers, gains, biases, plan.low, plan.high)
            first = done // channels
            for pixel in range(length // channels if masked else 0):
                for channel in range(channels):
                    lane = pixel * channels + channel
                    if weight_of(plan, base, mask, first + pixel, channel, values[lane]) == 0:
                        results[lane] = masked_out[channel]
            write(plan.output_type, target + done * output_size, results[:length])
    if plan.streams:
        finish_streaming(())
