"""Exact percentiles of a data set, from a count of each value."""

import numbers
from collections.abc import Iterable

import numpy as np

_VALUES_AT_ONCE = 1 << 22  # counting widens them to 64 bits


def checked_percentiles(percentiles: Iterable[float]) -> list[float]:
    listed = list(percentiles) if isinstance(percentiles, Iterable) else [percentiles]
    if not all(isinstance(q, numbers.Real) and 0 <= q <= 100 for q in listed):
        raise ValueError(f"`percentiles` is {percentiles!r}; expected numbers from 0 to 100.")
    return [float(q) for q in listed]


def value_counts(values: np.ndarray, channel_axis: int | None) -> np.ndarray:
    """A row for each channel, and a column for each value of the type, from the lowest."""
    limits = np.iinfo(values.dtype)
    channels = values[None] if channel_axis is None else np.moveaxis(values, channel_axis, 0)
    counts = np.zeros((len(channels), 2**limits.bits), np.int64)
    for row, channel in zip(counts, channels, strict=True):
        for part in np.array_split(channel.ravel(), -(-channel.size // _VALUES_AT_ONCE)):
            row += np.bincount(part.astype(np.intp) - limits.min, minlength=len(row))
    return counts


def from_counts(counts: np.ndarray, dtype: np.dtype, qs: list[float]) -> dict[str, list[float]]:
    """By NumPy's default method, which interpolates between the two nearest values."""
    totals, lowest = counts.cumsum(axis=1), np.iinfo(dtype).min

    def percentile(total: np.ndarray, q: float) -> float:
        last = int(total[-1]) - 1
        position, share = divmod(last * (q / 100), 1)
        low, high = (
            np.searchsorted(total, [position, min(position + 1, last)], side="right") + lowest
        )
        return float(low + (high - low) * share)

    return {repr(q).removesuffix(".0"): [percentile(total, q) for total in totals] for q in qs}
