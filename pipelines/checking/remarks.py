"""Outputs that match their reference, and yet are hardly what was meant."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .report import Remark


class Seen(NamedTuple):
    """One file after one stage."""

    stage: str
    values: np.ndarray
    layout: str


def _is_all_nan(seen: Seen) -> bool:
    return seen.values.dtype.kind == "f" and seen.values.size > 0 and np.isnan(seen.values).all()


def _channels(seen: Seen) -> np.ndarray:
    _, x, layout = seen
    return np.moveaxis(x, layout.index("C"), 0) if "C" in layout else x[None]


def _varies(seen: Seen) -> bool:
    return seen.values.size > 0 and any(x.min() != x.max() for x in _channels(seen))


def _is_flat(seen: Seen) -> bool:
    """One value for each channel, as a mean is, does not count."""
    return seen.values.size > len(_channels(seen)) and not _varies(seen)


def _since(history: Sequence[Seen], holds: Callable[[Seen], bool]) -> str:
    """The stage from which on it holds."""
    first = len(history) - 1
    while first and holds(history[first - 1]):
        first -= 1
    return history[first].stage


def remark_on(file: str, history: Sequence[Seen]) -> Remark | None:
    """`history` goes from the decoded file to the output."""
    if _is_all_nan(history[-1]):
        return Remark(file, _since(history, _is_all_nan), "all NaN")
    if _is_flat(history[-1]) and _varies(history[0]):
        return Remark(file, _since(history, _is_flat), "flat, though the file is not")
    return None
