"""Exact percentiles of a data set, from counts of its values' bits."""

import itertools
import numbers
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

_BITS_PER_PASS = 16


def checked_percentiles(percentiles: Iterable[float]) -> list[float]:
    listed = list(percentiles) if isinstance(percentiles, Iterable) else [percentiles]
    if not all(isinstance(q, numbers.Real) and 0 <= q <= 100 for q in listed):
        raise ValueError(f"`percentiles` is {percentiles!r}; expected numbers from 0 to 100.")
    return [float(q) for q in listed]


def _keys(values: np.ndarray) -> np.ndarray:
    """Unsigned integers of the same size and order."""
    bits = values.view(f"u{values.itemsize}")
    sign = bits.dtype.type(1 << 8 * values.itemsize - 1)
    if values.dtype.kind == "f":
        return np.where(bits & sign, ~bits, bits | sign)
    return bits ^ sign if values.dtype.kind == "i" else bits


def _value(key: int, dtype: np.dtype) -> float:
    sign = 1 << 8 * dtype.itemsize - 1
    flipped = {"u": 0, "i": sign, "f": sign if key & sign else 2 * sign - 1}[dtype.kind]
    return float(np.array(key ^ flipped, f"u{dtype.itemsize}").view(dtype))


class Percentiles:
    """By NumPy's default method, which interpolates between the two nearest values.

    Each pass over the data counts 16 more bits of those values. `counts` has them by channel and
    by the bits that are known.
    """

    def __init__(self, qs: Sequence[float], dtype: np.dtype) -> None:
        self._qs, self._dtype, self._unknown = qs, dtype, 8 * dtype.itemsize if qs else 0
        self.counts: dict[tuple[int, int], np.ndarray] = {}
        # By channel and q, two values: the bits that are known, and the rank among their like.
        self._sought: dict[tuple[int, float], list[tuple[int, int]]] = {}
        self._shares: dict[tuple[int, float], float] = {}

    @property
    def are_known(self) -> bool:
        return self._unknown == 0

    def count(self, channel: int, values: np.ndarray) -> None:
        step = min(self._unknown, _BITS_PER_PASS)
        keys = _keys(values).astype(np.intp) >> self._unknown - step
        pairs = (self._sought.get((channel, q), [(0, 0)]) for q in self._qs)
        for known in {known for pair in pairs for known, _ in pair}:
            found = np.bincount(keys[keys >> step == known] - (known << step), minlength=1 << step)
            self.counts[channel, known] = self.counts.get((channel, known), 0) + found

    def end_pass(self, of_ranks: Sequence[Mapping[tuple[int, int], np.ndarray]]) -> None:
        step = min(self._unknown, _BITS_PER_PASS)
        places = {place for counts in of_ranks for place in counts}
        totals = {p: np.cumsum(sum(counts.get(p, 0) for counts in of_ranks)) for p in places}
        for (channel, _), q in itertools.product(totals, () if self._sought else self._qs):
            last = int(totals[channel, 0][-1]) - 1
            rank, self._shares[channel, q] = divmod(last * (q / 100), 1)
            self._sought[channel, q] = [(0, int(rank)), (0, min(int(rank) + 1, last))]
        for (channel, _), pair in self._sought.items():
            for index, (known, rank) in enumerate(pair):
                total = totals[channel, known]
                bits = int(np.searchsorted(total, rank, side="right"))
                pair[index] = known << step | bits, rank - (int(total[bits - 1]) if bits else 0)
        self.counts, self._unknown = {}, self._unknown - step

    def of(self, channels: Sequence[int]) -> dict[str, list[float]]:
        def percentile(channel: int, q: float) -> float:
            low, high = (_value(key, self._dtype) for key, _ in self._sought[channel, q])
            return low + (high - low) * self._shares[channel, q]

        return {repr(q).removesuffix(".0"): [percentile(n, q) for n in channels] for q in self._qs}
