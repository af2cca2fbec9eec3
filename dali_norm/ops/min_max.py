"""Scaling to a range."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from nvidia.dali.pipeline import do_not_convert

from .. import _arguments as check
from .._call import MinMax
from .._types import Axes, Common, Data, DataType, Mask
from ..backends import Backend, dispatch


def _percentile_options(percentiles: Any, clip: Any) -> dict[str, Any]:
    clip = check.flag("clip", clip)
    if percentiles is None:
        return {}
    if not check.is_listed(percentiles) or len(percentiles) != 2:
        raise TypeError(f"`percentiles` is {percentiles!r}; expected (lower, upper).")
    lower, upper = pair = check.percentiles("percentiles", percentiles)
    if float(lower) > float(upper):
        raise ValueError(f"`percentiles` is ({lower}, {upper}); expected lower <= upper.")
    return {"percentiles": pair, "clip_tails": clip}


@do_not_convert
def min_max(
    x: Data | np.ndarray,
    *,
    axes: Axes = None,
    axis_names: str | None = None,
    axis_mask: int | None = None,
    low: float = 0,
    high: float = 1,
    percentiles: Sequence[float] | None = None,
    clip: bool = True,
    mask: Mask | None = None,
    batch: bool = False,
    dtype: DataType | None = None,
    output_layout: str | None = None,
    backend: Backend = "plugin",
    **common: Common,
) -> Data:
    """Maps each group's minimum to `low` and its maximum to `high`.

    A flat group, and whatever `mask` (as in `normalize`) leaves out, gives `low`.
    With ``percentiles=(a, b)``, those two take the place of the extremes, and ``clip=False`` lets
    the tails run past `low` and `high`.
    """
    low = float(check.to_float32(check.number("low", low)))
    high = float(check.to_float32(check.number("high", high)))
    if not np.isfinite(check.to_float32(high - low)):
        raise ValueError(
            f"`low` is {low:g} and `high` is {high:g}; expected a difference that float32 holds."
        )
    options = {
        **check.axis_selection(axes=axes, axis_names=axis_names, axis_mask=axis_mask),
        "low": low,
        "high": high,
        **_percentile_options(percentiles, clip),
        "batch": check.flag("batch", batch),
        **check.output(dtype, output_layout),
    }
    return dispatch(x, MinMax({}, options).masked(mask), backend, common)
