"""Exact percentiles."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from nvidia.dali.pipeline import do_not_convert

from .. import _arguments as check
from .._call import Call
from .._types import Axes, Common, Data, Mask
from ..backends import Backend, dispatch

METHODS = ("linear", "inverted_cdf")


class Percentile(Call):
    operator = "percentile"

    @property
    def outputs(self) -> int:
        return len(self.options["q"])


class Percentiles(Percentile):
    """For a sequence of `q`, which gives a tuple even if it has one element."""

    def result(self, outputs: Sequence[Any]) -> Any:
        return tuple(outputs)


@do_not_convert
def percentile(
    x: Data | np.ndarray,
    *,
    q: float | Sequence[float],
    axes: Axes = None,
    axis_names: str | None = None,
    axis_mask: int | None = None,
    mask: Mask | None = None,
    method: str = "linear",
    batch: bool = False,
    backend: Backend = "plugin",
    **common: Common,
) -> Data | tuple[Data, ...]:
    """Returns each group's `q`-th percentile as float32, equal to NumPy's on float64.

    `q` is a number from 0 to 100, or a sequence of up to 8, which gives a tuple. `method` is
    ``"linear"`` or ``"inverted_cdf"``. Reduced axes are kept with extent 1. A NaN among what `mask`
    (as in `normalize`) selects gives NaN, and so does selecting nothing.
    """
    listed = check.is_listed(q)
    options = {
        **check.axis_selection(axes=axes, axis_names=axis_names, axis_mask=axis_mask),
        "q": check.percentiles("q", q if listed else [q]),
        "method": check.choice("method", method, METHODS),
        "batch": check.flag("batch", batch),
    }
    call = (Percentiles if listed else Percentile)({}, options)
    return dispatch(x, call.masked(mask), backend, common)
