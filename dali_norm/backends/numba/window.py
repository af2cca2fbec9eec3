"""LRN in float64. Windows are summed directly, one axis at a time."""

from typing import Any

import numpy as np

from .memory import jit, read, size_of, write

_CHUNK = 2048


@jit
def _sum_along(source: Any, target: Any, extent: int, inner: int, back: int, ahead: int) -> None:
    """Shifts flat chunks and masks what crosses a border, which vectorizes for short axes too."""
    size, indices = source.size, np.empty(_CHUNK)
    # Chunks of whole short lines all have the same indices.
    line = extent * inner
    step = _CHUNK // line * line if line <= _CHUNK else _CHUNK
    for first in range(0, size, step):
        end = min(first + step, size)
        if first == 0 or line > _CHUNK:
            index, left = first // inner % extent, inner - first % inner
            done = 0
            while done < end - first:
                indices[done : done + left] = index
                done, left, index = done + left, inner, 0 if index + 1 == extent else index + 1
        target[first:end] = 0
        for shift in range(-min(back, extent - 1), min(ahead, extent - 1) + 1):
            offset = shift * inner
            low, high = max(first, -offset), min(end, size - offset)
            if low >= high:
                continue
            sums, values = target[low:high], source[low + offset : high + offset]
            at, lowest, limit = indices[low - first :], float(-shift), float(extent - shift)
            for i in range(sums.size):
                value = values[i]
                sums[i] += value if (at[i] >= lowest) & (at[i] < limit) else 0.0


@jit
def _raise(sums: Any, k: float, c: float, beta: float) -> None:
    for i in range(sums.size):
        sums[i] = k + c * sums[i]
    if beta == 0.75:
        for i in range(sums.size):
            sums[i] = np.sqrt(sums[i] * np.sqrt(sums[i]))
    elif beta == 0.5:
        for i in range(sums.size):
            sums[i] = np.sqrt(sums[i])
    elif beta != 1:
        for i in range(sums.size):
            sums[i] = sums[i] ** beta


@jit
def lrn(plan: Any, source: int, output: int) -> None:
    sums, spare, values = np.empty(plan.size), np.empty(plan.size), np.empty(_CHUNK)
    read(plan.input_type, source, sums)
    for i in range(sums.size):
        sums[i] *= sums[i]
    inner = plan.size
    for axis, extent in enumerate(plan.output_shape):
        inner //= extent
        if plan.window_axes >> axis & 1:
            _sum_along(sums, spare, extent, inner, plan.back, plan.ahead)
            sums, spare = spare, sums
    for first in range(0, plan.size, _CHUNK):
        powers = sums[first : first + _CHUNK]
        x = values[: powers.size]
        read(plan.input_type, source + first * size_of(plan.input_type), x)
        _raise(powers, plan.k, plan.c, plan.beta)
        for i in range(x.size):
            x[i] = 0.0 if (x[i] == 0) & (powers[i] == 0) else x[i] / powers[i]
        write(plan.output_type, output + first * size_of(plan.output_type), x)
