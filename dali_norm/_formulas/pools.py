"""Sums, means, extremes and percentiles over samples that share their statistics."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._geometry import Shape, reduced_shape
from .._slabs import Slab, part_of, slabs
from .table import Batch

# Of a slab's values, its sample's place in the pool, and the slab.
Term = Callable[[np.ndarray, int, Slab], np.ndarray]


def _rows(x: np.ndarray, axes: Shape) -> np.ndarray:
    """Each group along a contiguous last axis."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    count = int(np.prod([x.shape[axis] for axis in axes]))
    rows = np.ascontiguousarray(x.transpose(*kept, *axes))
    return rows.reshape(*rows.shape[: len(kept)], count)


def _sum(x: np.ndarray, axes: Shape) -> np.ndarray:
    # NumPy sums pairwise only along a contiguous last axis; along others its error grows with N.
    return np.reshape(_rows(x, axes).sum(axis=-1), reduced_shape(x.shape, axes))


class Pool:
    """Samples that share their statistics. They are widened to float64 a slab at a time."""

    def __init__(self, samples: Batch, weights: Sequence[np.ndarray | None], axes: Shape) -> None:
        self.samples, self.weights, self.axes = samples, weights, axes
        self.weight = self.total(lambda x, *_: np.ones_like(x))

    def _parts(self) -> Iterator[tuple[np.ndarray, Any, int, Slab]]:
        """Each slab's values and weights, its sample's place in the pool, and the slab."""
        for member, (x, weights) in enumerate(zip(self.samples, self.weights, strict=True)):
            for slab in slabs(x.shape, self.axes):
                yield x[slab].astype(np.float64), part_of(weights, slab), member, slab

    def total(self, term: Term) -> Any:
        terms = ((term(x, *place), w) for x, w, *place in self._parts())  # type: ignore[arg-type]
        return sum(
            _sum(y if w is None else np.where(w == 0, 0, w * y), self.axes) for y, w in terms
        )

    def centered(self) -> tuple[np.ndarray, Term]:
        """The mean, and the values less it.

        The mean of what a rough mean leaves is taken off too: float64 alone cannot hold the mean
        of int32 values near 2**31 finely enough. The rough one has few bits, so that a flat group
        leaves exactly zero.
        """
        rough = self.total(lambda x, *_: x) / self.weight
        rough = np.where(np.isfinite(rough), _round_to_bits(rough, 32), 0)
        rest = self.total(lambda x, *_: x - rough) / self.weight
        return rough + rest, lambda x, *_: (x - rough) - rest

    def extremes(self) -> tuple[np.ndarray, np.ndarray]:
        lows, highs = [], []
        for x, selected, *_ in self._parts():
            where = True if selected is None else selected
            lows.append(x.min(self.axes, keepdims=True, where=where, initial=np.inf))
            highs.append(x.max(self.axes, keepdims=True, where=where, initial=-np.inf))
        return np.min(lows, axis=0), np.max(highs, axis=0)

    def _ordered(self) -> np.ndarray:
        """Each group along the last axis. What is masked out becomes NaN, which sorts last."""
        kept = [n for axis, n in enumerate(self.weight.shape) if axis not in self.axes]
        count = sum(math.prod(x.shape[axis] for axis in self.axes) for x in self.samples)
        # One more NaN gives a group with no elements something to look up.
        ordered = np.full(
            (*kept, count + 1), np.nan, np.result_type(np.float32, *{x.dtype for x in self.samples})
        )
        for x, selected, *_ in self._parts():
            rows = _rows(x if selected is None else np.where(selected, x, np.nan), self.axes)
            count -= rows.shape[-1]
            ordered[..., count : count + rows.shape[-1]] = rows
        ordered.sort()
        return ordered

    def percentiles(self, fractions: Sequence[float], method: str = "linear") -> Batch:
        ordered = self._ordered()
        count = self.weight.reshape(*ordered.shape[:-1], 1)
        is_spoiled = np.isnan(ordered).sum(axis=-1, keepdims=True) > ordered.shape[-1] - count

        def at(rank: np.ndarray) -> np.ndarray:
            rank = np.maximum(np.minimum(rank, count - 1), 0).astype(np.int64)
            return np.where(
                is_spoiled, np.nan, np.take_along_axis(ordered, rank, axis=-1).astype(np.float64)
            )

        def percentile(fraction: float) -> np.ndarray:
            if method == "inverted_cdf":
                return at(np.ceil(count * fraction) - 1)
            step, rank = np.modf((count - 1) * fraction)
            lower, upper = at(rank), at(rank + 1)
            # From the nearer end, so that each end is met exactly.
            nearer, step = np.where(step < 0.5, lower, upper), np.where(step < 0.5, step, step - 1)
            return nearer + (upper - lower) * step

        return [percentile(fraction).reshape(self.weight.shape) for fraction in fractions]

    def variance(self, deviations: Term, ddof: int) -> np.ndarray:
        squares = self.total(lambda *part: deviations(*part) ** 2)
        variance = np.where(self.weight <= ddof, 0, squares / (self.weight - ddof))
        return np.where(np.isfinite(squares) & (self.weight != 0), variance, np.nan)


def _round_to_bits(values: np.ndarray, bits: int) -> np.ndarray:
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.rint(np.ldexp(mantissa, bits)), exponent - bits)


def pools(indices: Sequence[int], pooled: bool) -> list[Sequence[int]]:
    return [indices] if pooled and indices else [[index] for index in indices]
