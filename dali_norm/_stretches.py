"""Fits a resample call to a sample's shape and layout, as `_geometry` does for the others."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from . import _geometry as geometry
from ._arguments import to_float32
from ._call import Call
from ._geometry import Shape

LONGEST_SIDE = 1 << 24  # of images and windows: Pillow holds a side in float32
LARGEST_SIZE = 1 << 30  # of the resized image, which is never made whole


class Stretch(NamedTuple):
    """`source` pixels from `first` are resized to `target`. The window is `length` from `start`."""

    first: int
    source: int
    target: int
    start: int
    length: int


@dataclass(frozen=True)
class ResampleFit:
    rows: Stretch
    columns: Stretch
    layout: str  # HWC, CHW or HW
    shape: Shape  # of the window, in that layout
    output_axes: Shape
    mirrored: bool
    vertical_first: bool
    mean: np.ndarray  # float64, at the sample's rank
    stddev: np.ndarray


def _pair(call: Call, name: str, sample: int, default: Shape, least: int, most: int) -> Shape:
    pair = geometry.coordinates(call, name, sample, default)
    if min(pair) < least or max(pair) > most:
        raise ValueError(f"`{name}` is {pair} for sample {sample}; expected {least} to {most}.")
    return pair


def _parameter(
    call: Call, name: str, default: float, sample: int, shape: Shape, layout: str
) -> np.ndarray:
    if name not in call.operands or 0 in shape:
        return np.full((1,) * len(shape), float(default))
    values = to_float32(geometry.value_for(call, name, sample)).astype(np.float64)
    return values.reshape(geometry.parameter_shape(call, name, sample, shape, layout))


def _is_vertical_first(rule: str, rows: Stretch, columns: Stretch) -> bool:
    if rule == "horizontal" or rows.source <= rows.target:
        return False
    if rule == "cheaper":
        return rows.source - rows.target > 2 * (columns.source - columns.target)
    return rows.source > 100 * columns.source


def fit_resampling(call: Call, sample: int, shape: Shape, given_layout: str) -> ResampleFit:
    layout = given_layout or {2: "HW", 3: "HWC"}.get(len(shape), "")
    if layout not in ("HWC", "CHW", "HW"):
        raise ValueError(
            f"`x` has rank {len(shape)} and layout {given_layout!r}; expected HWC, CHW or HW."
        )
    whole = shape[layout.index("H")], shape[layout.index("W")]
    if min(whole) < 1 or max(whole) > LONGEST_SIDE:
        raise ValueError(
            f"`x` has shape {shape} in sample {sample}; expected sides of 1 to {LONGEST_SIDE}."
        )
    corner = _pair(call, "roi_start", sample, (0, 0), 0, LONGEST_SIDE)
    region: Shape = (room := (whole[0] - corner[0], whole[1] - corner[1]))
    if "roi_shape" in call.operands:
        region = _pair(call, "roi_shape", sample, room, 1, LONGEST_SIDE)
    if min(region) < 1 or region[0] > room[0] or region[1] > room[1]:
        raise ValueError(
            f"`roi_start` {corner} and `roi_shape` {region} are out of bounds; "
            f"expected a region within sample {sample}, of shape {shape}."
        )
    size = _pair(call, "size", sample, (0, 0), 1, LARGEST_SIZE)
    start = _pair(call, "window_start", sample, (0, 0), -LARGEST_SIZE, LARGEST_SIZE)
    rest = size[0] - start[0], size[1] - start[1]
    window = _pair(call, "window_shape", sample, rest, 0, LONGEST_SIDE)
    rows, columns = map(Stretch, corner, region, size, start, window)
    extents = dict(zip(layout, shape, strict=True)) | {"H": rows.length, "W": columns.length}
    kept = tuple(extents.values())
    return ResampleFit(
        rows,
        columns,
        layout,
        kept,
        geometry.output_axes(call, given_layout, len(shape)),
        geometry.is_mirrored(call, sample),
        _is_vertical_first(call.options["first_pass"], rows, columns),
        _parameter(call, "mean", 0, sample, kept, layout),
        _parameter(call, "stddev", 1, sample, kept, layout),
    )
