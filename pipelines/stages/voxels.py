"""What the stages on images and volumes of any type and layout share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from nvidia.dali import fn
from nvidia.dali.data_node import DataNode

from dali_norm._slabs import LARGE, slabs
from dali_norm.reference import allowed_error

from ..sources.fields import IMAGE
from .stage import DataSpec

Fill = float | Sequence[float]


def with_axes_together(x: DataNode, spec: DataSpec) -> tuple[DataNode, str]:
    """The plugin takes DHW or HW side by side, and in that order. Also gives the new layout."""
    if spec.spatial_axes in spec.layout:
        return x, spec.layout
    layout = "".join(a for a in spec.layout if a not in spec.spatial_axes) + spec.spatial_axes
    return transposed(x, spec.layout, layout), layout


def transposed(x: DataNode, layout: str, new: str) -> DataNode:
    return x if layout == new else fn.transpose(x, perm=list(map(layout.index, new)))


def on_voxels(x: DataNode, spec: DataSpec, operator: Callable[[DataNode], DataNode]) -> DataNode:
    x, layout = with_axes_together(x, spec)
    return transposed(operator(x), layout, spec.layout)


def spatial_last(x: np.ndarray, spec: DataSpec) -> np.ndarray:
    """A view."""
    axes = list(map(spec.layout.index, spec.spatial_axes))
    return np.moveaxis(x, axes, range(-len(axes), 0))


def unrounded_type(x: np.ndarray) -> type[np.floating]:
    """For a reference's result. Rounding to float32 takes a hundredth of a tolerance."""
    return np.float32 if x.size > LARGE else np.float64


def finite_extremes(x: np.ndarray) -> tuple[float, float]:
    """(0, 0) if there are no finite values."""
    parts = (part[np.isfinite(part)] for part in map(x.__getitem__, slabs(x.shape)))
    ends = [(float(part.min()), float(part.max())) for part in parts if part.size] or [(0, 0)]
    return float(np.min(ends)), float(np.max(ends))


def filter_tolerance(x: np.ndarray, dtype: np.dtype) -> float:
    """A filter's error goes by the values that it mixes, and not by its result."""
    peak = max(map(abs, finite_extremes(x)))
    return float(allowed_error(np.array(peak), dtype, scale=np.finfo(np.float32).tiny))


def fills_of(fill: Fill) -> list[float]:
    values = np.array(fill, ndmin=1)
    if values.dtype.kind not in "uif" or values.ndim > 1 or not values.size:
        raise ValueError(f"`fill` is {fill!r}; expected a number, or one for each channel.")
    return values.astype(float).tolist()


def filled_with(fill: Fill, spec: DataSpec) -> DataSpec:
    """The output of a stage that adds that value to an image. NaN is no-data."""
    values, dtype = fills_of(fill), spec.numpy_dtype
    if spec.role != IMAGE:
        return spec
    with np.errstate(all="ignore"):
        is_held = dtype.kind == "f" or (np.array(values, np.float32).astype(dtype) == values).all()
    if not is_held:
        raise ValueError(
            f"`fill` is {fill!r}, which {dtype} cannot hold; expected one of its values."
        )
    if len(values) not in (1, (spec.channels or len(values)) * ("C" in spec.layout)):
        raise ValueError(
            f"`fill` has {len(values)} numbers; expected one, or one for each channel."
        )
    return replace(spec, has_nodata=spec.has_nodata or any(map(math.isnan, values)))


def by_channel(values: Sequence[float] | np.ndarray, layout: str) -> np.ndarray:
    """To broadcast against a sample."""
    return np.reshape(values, [-1 if axis == "C" else 1 for axis in layout])
