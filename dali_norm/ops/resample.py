"""Crop, Pillow's resize, window, flip and normalization in one operator."""

import numpy as np
import PIL
from nvidia.dali import types
from nvidia.dali.pipeline import do_not_convert

from .. import _arguments as check
from .._call import Call
from .._types import Common, Data, DataType, Parameter
from ..backends import Backend, dispatch

FIRST_PASSES = ("horizontal", "horizontal_unless_tall", "cheaper")


class Resample(Call):
    operator = "resample"

    def output_type(self, input_type: types.DALIDataType) -> types.DALIDataType:
        normalizes = "mean" in self.operands or "stddev" in self.operands
        return self.options.get("dtype", types.FLOAT if normalizes else input_type)


def _pillows_first_pass() -> str:
    version = tuple(map(int, PIL.__version__.split(".")[:2]))
    return FIRST_PASSES[(version >= (12, 2)) + (version >= (13, 0))]


@do_not_convert
def resample(
    x: Data | np.ndarray,
    *,
    size: Parameter,
    interpolation: str = "bilinear",
    roi_start: Parameter | None = None,
    roi_shape: Parameter | None = None,
    window_start: Parameter | None = None,
    window_shape: Parameter | None = None,
    fill: float = 0,
    mirror: Parameter = False,
    mean: Parameter | None = None,
    stddev: Parameter | None = None,
    dtype: DataType | None = None,
    output_layout: str | None = None,
    first_pass: str | None = None,
    unit_scale_warning: bool = True,
    backend: Backend = "plugin",
    **common: Common,
) -> Data:
    """Crops, resizes, keeps a window, flips and normalizes. On uint8 it equals Pillow's resize.

    Pairs are (y, x): constant, or a ``DataNode`` on the CPU with one for each sample.

    Args:
        x: Images in HWC, CHW or HW.
        size: The height and width to resize the region to.
        interpolation: "nearest", "bilinear", "bicubic" or "lanczos".
        roi_start, roi_shape: The region to resize. Nothing outside it is read.
        window_start, window_shape: The part of the resized image to compute. Outside that image
            it holds `fill`, rounded to the input's type.
        mirror: Flips the window's W; constant or per sample.
        mean, stddev: Applied to the rounded pixels, in the forms that `normalize` takes.
        dtype: The output type: the input's by default, or float32 with `mean` or `stddev`.
        output_layout: A permutation of the input's layout.
        first_pass: Which axis is resized first, since rounding depends on it: "horizontal",
            "horizontal_unless_tall" or "cheaper". By default, as the installed Pillow does.
        unit_scale_warning: As in `normalize`.
    """
    if size is None:
        raise TypeError("`size` is None; expected (height, width).")
    operands = {
        **check.parameters(mean=mean, stddev=stddev),
        **check.regions(
            size=size,
            roi_start=roi_start,
            roi_shape=roi_shape,
            window_start=window_start,
            window_shape=window_shape,
        ),
        **check.mirror(mirror),
    }
    first_pass = _pillows_first_pass() if first_pass is None else first_pass
    options = {
        "fill": float(check.to_float32(check.number("fill", fill))),
        "interpolation": check.choice("interpolation", interpolation, check.INTERPOLATIONS),
        "first_pass": check.choice("first_pass", first_pass, FIRST_PASSES),
        "unit_scale_warning": check.flag("unit_scale_warning", unit_scale_warning),
        **check.output(dtype, output_layout),
    }
    return dispatch(x, Resample(operands, options), backend, common)
