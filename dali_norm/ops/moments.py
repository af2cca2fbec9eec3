"""The weighted mean and standard deviation together."""

import numpy as np
from nvidia.dali.pipeline import do_not_convert

from .. import _arguments as check
from .._call import Call
from .._types import Axes, Common, Data, Varying
from ..backends import Backend, dispatch


class Moments(Call):
    operator = "moments"

    @property
    def outputs(self) -> int:
        return 2


@do_not_convert
def moments(
    x: Data | np.ndarray,
    *,
    axes: Axes = None,
    axis_names: str | None = None,
    axis_mask: int | None = None,
    weights: Varying | None = None,
    ddof: int = 0,
    batch: bool = False,
    backend: Backend = "plugin",
    **common: Common,
) -> tuple[Data, Data]:
    """Returns the weighted mean and standard deviation, as float32.

    The variance is divided by ``sum(weights) - ddof``. Reduced axes are kept with extent 1, so
    both outputs feed straight into `normalize`.
    """
    options = {
        **check.axis_selection(axes=axes, axis_names=axis_names, axis_mask=axis_mask),
        "ddof": check.integer("ddof", ddof),
        "batch": check.flag("batch", batch),
    }
    return dispatch(x, Moments(check.elementwise("weights", weights), options), backend, common)
