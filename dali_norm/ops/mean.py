"""The accurate weighted mean."""

import numpy as np
from nvidia.dali.pipeline import do_not_convert

from .. import _arguments as check
from .._call import Call
from .._types import Axes, Common, Data, Varying
from ..backends import Backend, dispatch


class Mean(Call):
    operator = "mean"


@do_not_convert
def mean(
    x: Data | np.ndarray,
    *,
    axes: Axes = None,
    axis_names: str | None = None,
    axis_mask: int | None = None,
    weights: Varying | None = None,
    batch: bool = False,
    keep_dims: bool = False,
    backend: Backend = "plugin",
    **common: Common,
) -> Data:
    """Computes ``sum(weights * x) / sum(weights)`` as float32, to 2 ulp however long the sum.

    `weights` is a ``DataNode`` of the sample's rank with each extent 1 or full, or of its shape
    without C. No elements, or zero total weight, gives NaN.
    """
    options = {
        **check.axis_selection(axes=axes, axis_names=axis_names, axis_mask=axis_mask),
        "keep_dims": check.flag("keep_dims", keep_dims),
        "batch": check.flag("batch", batch),
    }
    return dispatch(x, Mean(check.elementwise("weights", weights), options), backend, common)
