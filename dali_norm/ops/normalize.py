"""Normalization by a mean and a stddev, each computed or supplied."""

from collections.abc import Sequence

import numpy as np
from nvidia.dali.pipeline import do_not_convert

from .. import _arguments as check
from .._call import Normalization
from .._geometry import Shape, broadcast_axes
from .._types import Axes, Bounds, Common, Data, DataType, Mask, Parameter
from ..backends import Backend, dispatch


class Normalize(Normalization):
    operator = "normalize"

    def default_axes(self, layout: str, rank: int, supplied: Sequence[Shape]) -> Shape:
        return broadcast_axes(supplied, rank)


@do_not_convert
def normalize(
    x: Data | np.ndarray,
    *,
    axes: Axes = None,
    axis_names: str | None = None,
    axis_mask: int | None = None,
    mean: Parameter | None = None,
    stddev: Parameter | None = None,
    scale: Parameter = 1,
    shift: Parameter = 0,
    epsilon: float = 0,
    ddof: int = 0,
    batch: bool = False,
    dtype: DataType | None = None,
    roi_start: Parameter | None = None,
    roi_shape: Parameter | None = None,
    mirror: Parameter = False,
    output_layout: str | None = None,
    mask: Mask | None = None,
    min_stddev: float = 0,
    clip: Bounds | None = None,
    unit_scale_warning: bool = True,
    backend: Backend = "plugin",
    **common: Common,
) -> Data:
    """Computes ``scale * (x - mean) / sqrt(variance + epsilon) + shift``.

    Args:
        x: A ragged batch of rank 1 to 6.
        axes, axis_names, axis_mask: The axes to reduce; give at most one. By default those along
            which a supplied `mean` or `stddev` is broadcast, else all.
        mean, stddev: Computed unless supplied. A number, list or array is shared by the batch; a
            ``DataNode`` holds one value per sample. A zero divisor gives `shift`.
        scale, shift: In the same forms.
        epsilon: Added to the variance, whether computed or supplied.
        ddof: A computed variance is divided by the count less this.
        batch: Pools every element of the batch.
        dtype: The output type, float32 by default.
        roi_start, roi_shape: A crop, one whole number per axis, constant or per sample.
        mirror: Flips W; constant or per sample.
        output_layout: A permutation of the input's layout.
        mask: A ``DataNode`` over the uncropped input, ``"nonzero"`` or ``"finite"``. Statistics
            cover the selected elements, and the others come out as `shift`.
        min_stddev: The least that the divisor may be.
        clip: ``(low, high)``, applied last. Either may be ``None``.
        unit_scale_warning: Warns if `mean` and `stddev` lie between 0 and 1, on uint8 or uint16.
    """
    operands = {
        **check.parameters(mean=mean, stddev=stddev, scale=scale, shift=shift),
        **check.regions(roi_start=roi_start, roi_shape=roi_shape),
        **check.mirror(mirror),
    }
    options = {
        **check.axis_selection(axes=axes, axis_names=axis_names, axis_mask=axis_mask),
        "epsilon": check.number("epsilon", epsilon, negative=False),
        "min_stddev": check.number("min_stddev", min_stddev, negative=False),
        "ddof": check.integer("ddof", ddof),
        "batch": check.flag("batch", batch),
        "unit_scale_warning": check.flag("unit_scale_warning", unit_scale_warning),
        **check.output(dtype, output_layout),
    }
    if clip is not None:
        options["clip"] = check.bounds("clip", clip)
    return dispatch(x, Normalize(operands, options).masked(mask), backend, common)
