"""The resample kernel. It works in float64, which holds Pillow's integer sums exactly."""

import math
from typing import Any

import numpy as np

from .memory import UINT8, UINT16, address_of, clamp, doubles, jit, read, size_of, write
from .plan import BICUBIC, BILINEAR, FIRST, LENGTH, NEAREST, SOURCE, START, TARGET

_ONE = 2.0**22  # as a weight for bytes


@jit
def _sinc(x: float) -> float:
    return 1.0 if x == 0 else math.sin(x * math.pi) / (x * math.pi)


@jit
def _height(interpolation: int, offset: float) -> float:
    x = abs(offset)
    if interpolation == BILINEAR:
        return max(1 - x, 0.0)
    if interpolation != BICUBIC:
        return _sinc(offset) * _sinc(offset / 3) if -3 <= offset < 3 else 0.0
    if x < 1:
        return (1.5 * x - 2.5) * x * x + 1
    return (((x - 5) * x + 8) * x - 4) * -0.5 if x < 2 else 0.0


@jit
def _taps(stretch: Any, interpolation: int, code: int) -> Any:
    """Each window position's first source pixel, count and weights. Outside, the count is 0."""
    source, target, length = stretch[SOURCE], stretch[TARGET], stretch[LENGTH]
    scale = source / target
    reach = interpolation * max(scale, 1.0)
    firsts, counts = np.zeros(length, np.int64), np.zeros(length, np.int64)
    weights = np.ones((length, min(int(2 * reach) + 2, source)))
    added, additions = scale * 0.5, 0
    for position in range(max(-stretch[START], 0), min(length, target - stretch[START])):
        pixel = stretch[START] + position
        center = (pixel + 0.5) * scale
        first, count, own = pixel, 1, weights[position]
        if source != target and interpolation == NEAREST:
            # Pillow multiplies in its 16-bit mode and adds in the others.
            for _ in range(additions, pixel):
                added += scale
            additions = pixel
            first = min(int(center if code == UINT16 else added), source - 1)
        elif source != target:
            first = max(int(center - reach + 0.5), 0)
            count, total = min(int(center + reach + 0.5), source) - first, 0.0
            for tap in range(count):
                offset = (first + tap - center + 0.5) * (1 / max(scale, 1.0))
                own[tap] = _height(interpolation, offset)
                total += own[tap]
            for tap in range(count):
                own[tap] /= total
        firsts[position], counts[position] = first, count
        for tap in range(count if code == UINT8 else 0):
            own[tap] = np.trunc(own[tap] * _ONE + math.copysign(0.5, own[tap]))
    return firsts, counts, weights


@jit
def _round(values: Any, code: int, selects: bool) -> None:
    """As Pillow keeps a pass's sums."""
    for i in range(values.size):
        if code == UINT8:
            values[i] = clamp(np.floor(values[i] / _ONE + 0.5), 0.0, 255.0)
        elif code == UINT16:
            values[i] = clamp(np.floor(values[i] + 0.5), 0.0, 65535.0)
        elif not selects:
            values[i] = np.float32(values[i])


@jit
def _across(row: Any, channels: int, taps: Any, result: Any) -> None:
    firsts, counts, weights = taps
    for position in range(firsts.size):
        for channel in range(channels):
            total, at = 0.0, firsts[position] * channels + channel
            for tap in range(counts[position]):
                total += row[at + tap * channels] * weights[position, tap]
            result[position * channels + channel] = total


@jit
def _resize(plan: Any, source: int, channels: int, window: Any) -> None:
    """Fills `window`, of rows of interleaved pixels, from the image or the plane at `source`."""
    code, rows, columns = plan.input_type, plan.stretches[0], plan.stretches[1]
    firsts, counts, weights = _taps(rows, plan.interpolation, code)
    column_taps = _taps(columns, plan.interpolation, code)
    selects = plan.interpolation == NEAREST or (
        rows[SOURCE] == rows[TARGET] and columns[SOURCE] == columns[TARGET]
    )
    line, sums = np.empty(columns[SOURCE] * channels), np.empty(columns[SOURCE] * channels)
    # The horizontal pass's last rows, each at its number modulo their count.
    recent = np.empty((0 if plan.vertical_first else weights.shape[1], window.shape[1]))
    unread = 0
    for position in range(rows[LENGTH]):
        total = sums if plan.vertical_first else window[position]
        total[:] = 0
        for tap in range(counts[position]):
            row = firsts[position] + tap
            values = line if plan.vertical_first else recent[row % len(recent)]
            if plan.vertical_first or row >= unread:
                pixel = (rows[FIRST] + row) * plan.width + columns[FIRST]
                read(code, source + pixel * channels * size_of(code), line)
                if code > UINT16:
                    _round(line, code, selects)
                if not plan.vertical_first:
                    _across(line, channels, column_taps, values)
                    _round(values, code, selects)
                unread = row + 1
            weight = weights[position, tap]
            for i in range(total.size):
                total[i] += values[i] * weight
        _round(total, code, selects)
        if plan.vertical_first:
            _across(total, channels, column_taps, window[position])
            _round(window[position], code, selects)
        for column in range(columns[LENGTH]):
            if counts[position] == 0 or column_taps[1][column] == 0:
                window[position, column * channels : (column + 1) * channels] = plan.fill


@jit
def resample(plan: Any, tables: int, source: int, output: int) -> None:
    """`tables` is the address of the means, which the stddevs follow."""
    height, width = plan.stretches[0, LENGTH], plan.stretches[1, LENGTH]
    channels, code = plan.channels // plan.planes, plan.input_type
    means = doubles(tables, plan.means)
    stddevs = doubles(tables + 8 * plan.means, plan.stddevs)
    result, window = np.empty(height * width * plan.channels), np.empty((height, width * channels))
    stored = np.empty(width * channels)
    for plane in range(plan.planes):
        _resize(plan, source + plane * plan.height * plan.width * size_of(code), channels, window)
        for y in range(height):
            # Rounds to the input's type.
            write(code, address_of(stored), window[y])
            read(code, address_of(stored), window[y])
            for x in range(width):
                shown = width - 1 - x if plan.mirrored else x
                for channel in range(channels):
                    c, steps = plane + channel, plan.strides
                    mean = means[y * steps[1, 0] + x * steps[1, 1] + c * steps[1, 2]]
                    stddev = abs(stddevs[y * steps[2, 0] + x * steps[2, 1] + c * steps[2, 2]])
                    result[y * steps[0, 0] + x * steps[0, 1] + c * steps[0, 2]] = (
                        window[y, shown * channels + channel] - mean
                    ) / (np.inf if stddev == 0 else stddev)
    write(plan.output_type, output, result)
    stored[:] = 0  # keeps it alive while only its address is in use
