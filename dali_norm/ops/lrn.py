"""Local response normalization."""

import numpy as np
from nvidia.dali.pipeline import do_not_convert

from .. import _arguments as check
from .._call import Call
from .._types import Axes, Common, Data, DataType
from ..backends import Backend, dispatch


class Lrn(Call):
    operator = "lrn"


@do_not_convert
def lrn(
    x: Data | np.ndarray,
    *,
    size: int = 5,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1,
    axes: Axes = None,
    axis_names: str | None = None,
    scaled: bool = True,
    even_window: str = "onnx",
    dtype: DataType | None = None,
    backend: Backend = "plugin",
    **common: Common,
) -> Data:
    """Local response normalization: ``x / (k + c * sum(x**2 over the window))**beta``.

    ``c`` is ``alpha / size**len(axes)`` if `scaled`, else `alpha`. The window runs along C by
    default, and outside the sample counts as zero. An even window reaches further ahead
    (``"onnx"``) or further back (``"torch"``).
    """
    if check.integer("size", size) < 1:
        raise ValueError(f"`size` is {size}; expected 1 or more.")
    if check.text("even_window", even_window) not in ("onnx", "torch"):
        raise ValueError(f"`even_window` is {even_window!r}; expected 'onnx' or 'torch'.")
    options = {
        **check.axis_selection(axes=axes, axis_names=axis_names),
        "size": check.integer("size", size),
        "alpha": check.number("alpha", alpha, negative=False),
        "beta": check.number("beta", beta),
        "k": check.number("k", k, negative=False),
        "scaled": check.flag("scaled", scaled),
        "even_window": even_window,
        **check.output(dtype),
    }
    return dispatch(x, Lrn({}, options), backend, common)
