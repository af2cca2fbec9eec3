"""Sums, means, extremes and percentiles over samples that share their statistics."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._geometry import Shape, reduced_shape
from .table import Batch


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
    """Samples that share their statistics."""

    def __init__(self, samples: Batch, weights: Sequence[np.ndarray | None], axes: Shape) -> None:
        self.samples, self.weights, self.axes = samples, weights, axes
        self.weight = self.total([np.ones_like(x) for x in samples])

    def total(self, terms: Batch) -> Any:
        weighted = (
            term if w is None else np.where(w == 0, 0, w * term)
            for term, w in zip(terms, self.weights, strict=True)
        )
        return sum(_sum(term, self.axes) for term in weighted)

    def centered(self) -> tuple[np.ndarray, Batch]:
        """The mean, and each sample less it.

        The mean of what a rough mean leaves is taken off too: float64 alone cannot hold the mean
        of int32 values near 2**31 finely enough. The rough one has few bits, so that a flat group
        leaves exactly zero.
        """
        rough = self.total(self.samples) / self.weight
        rough = np.where(np.isfinite(rough), _round_to_bits(rough, 32), 0)
        residuals = [x - rough for x in self.samples]
        rest = self.total(residuals) / self.weight
        return rough + rest, [residual - rest for residual in residuals]

    def extremes(self) -> tuple[np.ndarray, np.ndarray]:
        lows, highs = [], []
        for x, selected in zip(self.samples, self.weights, strict=True):
            where = True if selected is None else selected
            lows.append(x.min(self.axes, keepdims=True, where=where, initial=np.inf))
            highs.append(x.max(self.axes, keepdims=True, where=where, initial=-np.inf))
        return np.min(lows, axis=0), np.max(highs, axis=0)

    def percentiles(self, fractions: Sequence[float], method: str = "linear") -> Batch:
        """By sorting. What is masked out becomes NaN, which sorts last."""
        rows = [
            _rows(x if selected is None else np.where(selected, x, np.nan), self.axes)
            for x, selected in zip(self.samples, self.weights, strict=True)
        ]
        # One more NaN gives a group with no elements something to look up.
        rows.append(np.full((*rows[0].shape[:-1], 1), np.nan))
        ordered = np.sort(np.concatenate(rows, axis=-1))
        count = self.weight.reshape(rows[-1].shape)
        is_spoiled = np.isnan(ordered).sum(axis=-1, keepdims=True) > ordered.shape[-1] - count

        def at(rank: np.ndarray) -> np.ndarray:
            rank = np.maximum(np.minimum(rank, count - 1), 0).astype(np.int64)
            return np.where(is_spoiled, np.nan, np.take_along_axis(ordered, rank, axis=-1))

        def percentile(fraction: float) -> np.ndarray:
            if method == "inverted_cdf":
                return at(np.ceil(count * fraction) - 1)
            step, rank = np.modf((count - 1) * fraction)
            lower, upper = at(rank), at(rank + 1)
            # From the nearer end, so that each end is met exactly.
            nearer, step = np.where(step < 0.5, lower, upper), np.where(step < 0.5, step, step - 1)
            return nearer + (upper - lower) * step

        return [percentile(fraction).reshape(self.weight.shape) for fraction in fractions]

    def variance(self, deviations: Batch, ddof: int) -> np.ndarray:
        squares = self.total([deviation**2 for deviation in deviations])
        variance = np.where(self.weight <= ddof, 0, squares / (self.weight - ddof))
        return np.where(np.isfinite(squares) & (self.weight != 0), variance, np.nan)


def _round_to_bits(values: np.ndarray, bits: int) -> np.ndarray:
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.rint(np.ldexp(mantissa, bits)), exponent - bits)


def pools(indices: Sequence[int], pooled: bool) -> list[Sequence[int]]:
    return [indices] if pooled and indices else [[index] for index in indices]
