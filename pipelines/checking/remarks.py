"""Outputs that match their reference, and yet are hardly what was meant."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..recipes.plan import Plan
from ..stages.operators import Normalize
from .report import Remark

_TWELVE_BITS = 1 << 12


class Seen(NamedTuple):
    """One file after one stage. `largest` is known for 16-bit pixels."""

    stage: str
    is_all_nan: bool
    varies: bool
    is_flat: bool  # one value for each channel, as a mean is, does not count
    largest: int | None

    @classmethod
    def of(cls, stage: str, x: np.ndarray, layout: str) -> "Seen":
        channels = np.moveaxis(x, layout.index("C"), 0) if "C" in layout else x[None]
        ends = [
            [end.reduce(own, axis=None) for end in (np.fmin, np.fmax)] for own in channels if x.size
        ]
        is_all_nan, varies = (
            bool(ends) and bool(np.isnan(ends).all()),
            any(low < high for low, high in ends),
        )
        largest = int(np.max(ends)) if ends and x.dtype == np.uint16 else None
        return cls(stage, is_all_nan, varies, x.size > len(channels) and not varies, largest)


def _since(history: Sequence[Seen], holds: Callable[[Seen], bool]) -> str:
    """The stage from which on it holds."""
    first = len(history) - 1
    while first and holds(history[first - 1]):
        first -= 1
    return history[first].stage


def expecting_full_range(plan: Plan) -> str | None:
    """A stage whose statistics are for pixels that 12 bits cannot reach."""
    for stage, spec in ((step.stage, step.spec) for step in plan.steps):
        if isinstance(stage, Normalize) and spec.value_range == (0, 65535):
            inverse = stage.inverse(spec)
            return stage.name if inverse and inverse[1].min() >= _TWELVE_BITS else None
    return None


def remark_on(file: str, history: Sequence[Seen], full_range_stage: str | None) -> Remark | None:
    """`history` goes from the decoded file to the output."""
    if history[0].is_all_nan and not history[-1].is_all_nan:
        return Remark(file, history[0].stage, "without a valid pixel, as the file is all no-data")
    if history[-1].is_all_nan:
        return Remark(file, _since(history, lambda seen: seen.is_all_nan), "all NaN")
    if history[-1].is_flat and history[0].varies:
        return Remark(
            file, _since(history, lambda seen: seen.is_flat), "flat, though the file is not"
        )
    if full_range_stage and 0 < (history[0].largest or 0) < _TWELVE_BITS:
        return Remark(
            file,
            full_range_stage,
            "nearly flat: the file uses at most a sixteenth of its 16-bit range, as 12-bit data "
            "does. Normalize it with statistics of its own",
        )
    return None
