"""Fits a call to a batch's shapes and layout. No arithmetic on the data happens here.

The reference and the Numba backend share these checks; the plugin makes the same ones in C++.
Per-sample operands must be `PerSample` by now.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ._arguments import DATA_TYPES, EXPECTED_TYPES, MAX_RANK, whole_numbers
from ._call import ROLES, Call, Normalization
from ._varying import PerSample

Shape = tuple[int, ...]


def value_for(call: Call, name: str, sample: int) -> np.ndarray:
    value = call.operands[name]
    return value.values[sample] if isinstance(value, PerSample) else value


def check_rank(rank: int) -> None:
    if not 1 <= rank <= MAX_RANK:
        raise ValueError(f"`x` has rank {rank}; expected 1 to {MAX_RANK}.")


def check_type(dtype: np.dtype) -> None:
    if dtype not in DATA_TYPES.values():
        raise TypeError(f"`x` has type {dtype}; expected {EXPECTED_TYPES}.")


def channel_axis(layout: str, rank: int) -> int | None:
    if not layout:
        return rank - 1
    return layout.index("C") if "C" in layout else None


def selected_axes(call: Call, layout: str, rank: int) -> Shape | None:
    name = next((key for key in ("axes", "axis_names", "axis_mask") if key in call.options), None)
    if name is None:
        return None
    axes = call.options[name]
    if name == "axis_mask":
        axes = [axis for axis in range(MAX_RANK) if axes >> axis & 1]
    elif name == "axis_names":
        for letter in axes:
            if letter not in layout:
                raise ValueError(
                    f"`axis_names` has {letter!r}; expected an axis of the input's layout, "
                    f"which is {layout!r}."
                )
        axes = [layout.index(letter) for letter in axes]
    chosen: set[int] = set()
    for axis in axes:
        if not -rank <= axis < rank:
            raise ValueError(
                f"`{name}` selects axis {axis}; expected an axis of the input, "
                f"which has rank {rank}."
            )
        if axis % rank in chosen:
            raise ValueError(f"`{name}` selects axis {axis % rank} twice; expected it once.")
        chosen.add(axis % rank)
    return tuple(sorted(chosen))


def reduced_shape(shape: Shape, axes: Shape) -> Shape:
    return tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))


def _check_poolable(shapes: dict[int, Shape], axes: Shape) -> None:
    first = next(iter(shapes), 0)
    for sample, shape in shapes.items():
        for axis, extent in enumerate(shape):
            if axis not in axes and extent != shapes[first][axis]:
                raise ValueError(
                    f"Cannot pool the `batch`: sample {sample} has shape {shape} and sample "
                    f"{first} has {shapes[first]}; expected equal extents along axis {axis}, "
                    "which is not reduced."
                )


def check_not_per_frame(call: Call, layouts: Sequence[np.ndarray], rank: int) -> None:
    """Given the per-sample operands' layouts. Such a vector would pass for one per channel."""
    for name, layout in zip(call.per_sample, layouts, strict=True):
        if layout.tobytes() == b"F" and rank > 1 and name not in ("mask", "weights"):
            raise ValueError(
                f"`{name}` comes from fn.per_frame; expected one value for each sample. To vary a "
                "statistic by frame, give it the sample's rank, as in shape (frames, 1, 1, 1)."
            )


def _broadcasts(shape: Shape, data: Shape) -> bool:
    return len(shape) == len(data) and all(a in (1, b) for a, b in zip(shape, data, strict=True))


@dataclass(frozen=True, eq=False)
class SampleFit:
    whole: Shape
    start: Shape
    shape: Shape  # of the crop
    mirrored: bool
    parameters: dict[str, Shape]  # by name, at the sample's rank; none for an empty crop

    @property
    def empty(self) -> bool:
        return 0 in self.shape


@dataclass(frozen=True)
class NormalizationFit:
    samples: list[SampleFit]  # like samples share one object
    names: dict[str, str]  # of the given parameters, by role
    axes: Shape
    pooled: bool
    mirror_axis: int
    output_axes: Shape


def coordinates(call: Call, name: str, sample: int, default: Shape) -> Shape:
    if name not in call.operands:
        return default
    value = value_for(call, name, sample)
    if value.ndim > 1 or value.size != len(default):
        raise ValueError(
            f"`{name}` has shape {value.shape} for sample {sample}; "
            f"expected one number for each of the {len(default)} axes."
        )
    return whole_numbers(name, value, f" for sample {sample}")


def parameter_shape(call: Call, name: str, sample: int, data: Shape, layout: str) -> Shape:
    shape, channels = value_for(call, name, sample).shape, channel_axis(layout, len(data))
    if math.prod(shape) == 1:
        return (1,) * len(data)
    if channels is not None and shape == (data[channels],):
        return tuple(extent if axis == channels else 1 for axis, extent in enumerate(data))
    if not _broadcasts(shape, data):
        raise ValueError(
            f"`{name}` has shape {shape}, and sample {sample} has shape {data} and layout "
            f"{layout!r}; expected one element, one per channel, or the sample's rank with each "
            "extent 1 or full."
        )
    return shape


def is_mirrored(call: Call, sample: int) -> bool:
    mirror = value_for(call, "mirror", sample) if "mirror" in call.operands else np.array(False)
    if mirror.size != 1:
        raise ValueError(
            f"`mirror` has shape {mirror.shape} for sample {sample}; expected one element."
        )
    return bool(mirror.item())


def _fit_sample(call: Call, sample: int, whole: Shape, layout: str) -> SampleFit:
    start = coordinates(call, "roi_start", sample, (0,) * len(whole))
    rest = tuple(extent - first for extent, first in zip(whole, start, strict=True))
    shape = coordinates(call, "roi_shape", sample, rest)
    if min(start) < 0 or not all(0 <= a <= b for a, b in zip(shape, rest, strict=True)):
        raise ValueError(
            f"`roi_start` {start} and `roi_shape` {shape} are out of bounds; "
            f"expected a region within sample {sample}, of shape {whole}."
        )
    names = [] if 0 in shape else [name for name in call.operands if name in ROLES]
    parameters = {name: parameter_shape(call, name, sample, shape, layout) for name in names}
    return SampleFit(whole, start, shape, is_mirrored(call, sample), parameters)


def output_axes(call: Call, layout: str, rank: int) -> Shape:
    wanted = call.options.get("output_layout")
    if wanted is None:
        return tuple(range(rank))
    if sorted(wanted) != sorted(layout):
        raise ValueError(
            f"`output_layout` is {wanted!r}; expected a permutation of the input's layout, "
            f"which is {layout!r}."
        )
    unused = dict(enumerate(layout))
    axes = []
    for letter in wanted:
        axes.append(next(axis for axis, name in unused.items() if name == letter))
        del unused[axes[-1]]
    return tuple(axes)


def broadcast_axes(supplied: Sequence[Shape], rank: int) -> Shape:
    """The axes along which all these shapes are broadcast, or failing that every axis."""
    every = tuple(range(rank))
    return tuple(axis for axis in every if all(shape[axis] == 1 for shape in supplied)) or every


def required_layout(layout: str) -> str:
    if not layout:
        raise ValueError("`x` has no layout; expected one such as 'HWC' or 'CHW'.")
    return layout


def _check_constant(call: Call, sample: int, fit: SampleFit, axes: Shape, layout: str) -> None:
    for name, shape in fit.parameters.items():
        given = value_for(call, name, sample).shape
        per_channel = len(given) == 1 and channel_axis(layout, len(shape)) is not None
        if per_channel and ROLES[name] in ("scale", "shift"):
            continue
        for axis in axes:
            if shape[axis] != 1:
                raise ValueError(
                    f"`{name}` has shape {given} for sample {sample}; "
                    f"expected it to be constant along axis {axis}, which is reduced."
                )


def fit_normalization(
    call: Normalization, shapes: Sequence[Shape], layout: str, rank: int
) -> NormalizationFit:
    if "mirror" in call.operands and "W" not in layout:
        raise ValueError(
            f"`mirror` flips W; expected it in the input's layout, which is {layout!r}."
        )
    order = output_axes(call, layout, rank)
    # Most batches have few distinct geometries, so each is fitted once.
    columns = [
        [v.shape if name in ROLES else (v.shape, v.tobytes()) for v in operand.values]
        for name, operand in call.per_sample.items()
        if name != "mask"
    ]
    known: dict[tuple, SampleFit] = {}
    distinct: dict[int, SampleFit] = {}
    samples = []
    for sample, key in enumerate(zip(shapes, *columns, strict=True)):
        if key not in known:
            known[key] = distinct[sample] = _fit_sample(call, sample, key[0], layout)
        samples.append(known[key])

    names = {ROLES[name]: name for name in call.operands if name in ROLES}
    supplied = [
        fit.parameters[name]
        for fit in distinct.values()
        for name in fit.parameters
        if ROLES[name] in ("mean", "spread")
    ]
    axes = selected_axes(call, layout, rank) or call.default_axes(layout, rank, supplied)
    pooled = call.pools_batch
    if pooled:
        _check_poolable({i: fit.shape for i, fit in distinct.items() if not fit.empty}, axes)
    if call.reduces:
        for sample, fit in distinct.items():
            _check_constant(call, sample, fit, axes, layout)
    return NormalizationFit(samples, names, axes, pooled, layout.find("W"), order)


def statistics_axes(call: Call, shapes: Sequence[Shape], layout: str, rank: int) -> Shape:
    axes = selected_axes(call, layout, rank) or tuple(range(rank))
    if call.options["batch"]:
        _check_poolable(dict(enumerate(shapes)), axes)
    return axes


def fitted_weights(
    call: Call, sample: int, data: Shape, layout: str, name: str = "weights"
) -> np.ndarray | None:
    """The sample's weights or mask, at its rank."""
    if name not in call.operands or 0 in data:
        return None
    weights = given = value_for(call, name, sample)
    channels = channel_axis(layout, len(data))
    if weights.ndim == len(data) - 1 and channels is not None:
        weights = np.expand_dims(weights, channels)
    if not _broadcasts(weights.shape, data):
        raise ValueError(
            f"`{name}` has shape {given.shape}, and sample {sample} has shape {data}; "
            "expected the sample's rank with each extent 1 or full, or its shape without C."
        )
    return weights


def cropped_mask(call: Call, sample: int, fit: SampleFit, layout: str) -> np.ndarray | None:
    mask = None if fit.empty else fitted_weights(call, sample, fit.whole, layout, "mask")
    if mask is None:
        return None
    ranges = zip(mask.shape, fit.start, fit.shape, strict=True)
    return mask[tuple(slice(1) if own == 1 else slice(a, a + n) for own, a, n in ranges)] != 0


def window_axes(call: Call, layout: str, rank: int) -> Shape:
    if axes := selected_axes(call, layout, rank):
        return axes
    channels = channel_axis(layout, rank)
    if channels is None:
        raise ValueError(
            f"`x` has layout {layout!r}; expected one with C, or `axes` or `axis_names`."
        )
    return (channels,)


def window_reach(call: Call) -> tuple[int, int]:
    """How far an LRN window reaches back and ahead."""
    size = call.options["size"]
    back = (size - 1) // 2 if call.options["even_window"] == "onnx" else size // 2
    return back, size - 1 - back
