"""Cuts a large array into slabs, so that NumPy's temporary copies stay small."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

Slab: TypeAlias = tuple[slice, ...]
SLAB_VALUES = 1 << 20
LARGE = 1 << 24  # values, past which a float64 copy of a whole array counts


def slabs(shape: Sequence[int], axes: Iterable[int] | None = None) -> list[Slab]:
    """Along the first of `axes` that is long enough, or else their longest."""
    count, whole = -(-math.prod(shape) // SLAB_VALUES), (slice(None),) * len(shape)
    axes = sorted(range(len(shape)) if axes is None else axes)
    if count <= 1 or not axes:
        return [whole]
    axis = max(axes, key=lambda axis: min(shape[axis], count))
    step = -(-shape[axis] // count)
    cuts = (slice(first, first + step) for first in range(0, shape[axis], step))
    return [(*whole[:axis], cut, *whole[axis + 1 :]) for cut in cuts]


def part_of(values: Any, slab: Slab) -> Any:
    """What goes with that slab, of values that are broadcast against the whole."""
    if np.ndim(values) == 0:
        return values
    cuts = zip(slab[-values.ndim :], values.shape, strict=True)
    return values[tuple(slice(None) if extent == 1 else cut for cut, extent in cuts)]
