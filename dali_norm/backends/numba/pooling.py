"""Merges and finishes what the kernels return. Moments are arrays of four rows, by groups."""

from collections.abc import Sequence

import numpy as np

from .plan import M2, PIVOT, REST, WEIGHT
from .select import select


def about(moments: np.ndarray, center: np.ndarray) -> np.ndarray:
    """The same elements measured from a supplied mean."""
    distance = (moments[PIVOT] - center) + moments[REST]
    result = np.zeros_like(moments)
    result[WEIGHT], result[M2] = moments[WEIGHT], moments[M2] + moments[WEIGHT] * distance**2
    return result


def merged(parts: Sequence[np.ndarray]) -> np.ndarray:
    weights, pivots, rests, m2s = np.stack(parts, axis=1)
    weight, counts = weights.sum(axis=0), weights != 0
    # The pivot nearest to the mean, so that what remains is small next to the spread.
    rough = (weights * pivots).sum(axis=0) / weight
    nearest = np.where(counts, np.abs(pivots - np.nan_to_num(rough)), np.inf).argmin(axis=0)
    pivot = np.take_along_axis(pivots, nearest[np.newaxis], axis=0)[0]
    distances = np.where(counts, (pivots - pivot) + rests, 0)
    rest = (weights * distances).sum(axis=0) / weight
    return np.stack([weight, pivot, rest, (m2s + weights * (distances - rest) ** 2).sum(axis=0)])


def extremes(parts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    _, lows, _, highs = np.stack(parts, axis=1)
    return lows.min(axis=0), highs.max(axis=0)


def percentiles(
    parts: Sequence[np.ndarray], fractions: Sequence[float], interpolates: bool
) -> np.ndarray:
    """A row for each fraction, from the samples' collected values."""
    rows = np.hstack([sum(part[:, :1] for part in parts), *(part[:, 1:] for part in parts)])
    results = np.empty((len(fractions), len(rows)))
    select(rows, np.array(fractions), interpolates, results)
    return results


def mean(moments: np.ndarray) -> np.ndarray:
    return np.where(moments[WEIGHT] == 0, np.nan, moments[PIVOT] + moments[REST])


def variance(moments: np.ndarray, ddof: int) -> np.ndarray:
    weight, m2 = moments[WEIGHT], moments[M2]
    result = np.where(weight <= ddof, 0, m2 / (weight - ddof))
    return np.where(np.isfinite(m2) & (weight != 0), result, np.nan)
