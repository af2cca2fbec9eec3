"""Stages that keep a window of an image or a volume, with torchvision's conventions."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from nvidia.dali import fn, math, types
from nvidia.dali.data_node import DataNode

from dali_norm._arguments import choice
from dali_norm.backends.library import has_plugin

from ..arguments import Size, require_probability, sides_of
from ..sources.fields import IMAGE
from .draws import uniform
from .maps import PADDING_MODES, Box, Extents, GeometricStage, Move, SpatialMap
from .refusals import refused_unless
from .stage import DataSpec, ExactStage, Samples, Shape, Trace, with_extents
from .voxels import Fill, by_channel, filled_with, fills_of

_MOST_PADDING = 10**8  # so that a corner fits in int32


def margins_of(padding: int | Sequence[int], sides: int, may_crop: bool = False) -> np.ndarray:
    """A row for before the data and one for after it, with a column for each side."""
    given = list(padding) if isinstance(padding, Sequence) else [padding]
    least = -_MOST_PADDING * may_crop
    are_whole = all(isinstance(n, numbers.Integral) and least <= n <= _MOST_PADDING for n in given)
    if not are_whole or len(given) not in (1, sides, 2 * sides):
        raise ValueError(
            f"`padding` is {padding!r}; expected 1, {sides} or {2 * sides} integers, each from "
            f"{least:,} to {_MOST_PADDING:,}."
        )
    return np.resize(np.array(given, np.int64), (2, sides))[:, ::-1].copy()


def true_window(
    x: np.ndarray,
    spec: DataSpec,
    axes: str,
    start: Sequence[int],
    sides: Sequence[int],
    colour: Sequence[float] = (0,),
    padding_mode: Any = "constant",
) -> np.ndarray:
    if padding_mode != "constant":
        for axis, first, side in zip(map(spec.layout.index, axes), start, sides, strict=True):
            margin = abs(first) + side
            sources = np.pad(np.arange(x.shape[axis]), margin, padding_mode)
            x = x.take(sources[margin + first :][:side], axis)
        return x
    y = np.empty(with_extents(x.shape, spec.layout, axes, sides), x.dtype)
    y[...] = by_channel(colour if spec.role == IMAGE else [spec.fill], spec.layout)
    source, target = [slice(None)] * x.ndim, [slice(None)] * x.ndim
    for axis, first, side in zip(map(spec.layout.index, axes), start, sides, strict=True):
        low, high = np.clip([first, first + side], 0, x.shape[axis])
        source[axis], target[axis] = slice(low, high), slice(low - first, high - first)
    y[tuple(target)] = x[tuple(source)]
    return y


@dataclass(eq=False, repr=False)
class Crop(GeometricStage, ExactStage):
    size: Size

    def __post_init__(self) -> None:
        self._sides()

    def _sides(self) -> list[int]:
        return sides_of(self.size, may_have_depth=True)

    def _cropped(self) -> str:
        return "DHW"[-len(self._sides()) :]

    def _spare(self, extents: Extents) -> DataNode:
        """By how much each side is longer than the window."""
        return extents.of(self._cropped()) - np.array(self._sides(), dtype=np.int64)

    def _start(self, extents: Extents, **drawn: DataNode) -> DataNode:
        return drawn["start"]

    def _never_pads(self) -> bool:
        return False

    def _colour(self) -> Sequence[float]:
        return (0,)

    def _mode(self) -> str:
        return "constant"

    def output(self, spec: DataSpec) -> DataSpec:
        self._axes(self._cropped(), spec)
        return filled_with(self._colour(), spec)

    def fits_a_warp(self, spec: DataSpec) -> bool:
        return self._cropped() == spec.spatial_axes and self._mode() == "constant"

    def moves(self, spec: DataSpec) -> Sequence[Move]:
        if any(self._colour()) or self._mode() != "constant":
            return []
        return [Move.REGION if self._never_pads() else Move.WINDOW]

    def spatial_map(self, extents: Extents, **drawn: DataNode) -> SpatialMap:
        start = self._start(extents, **drawn)
        box = Box(start, self._sides(), self._cropped(), self._colour(), self._mode())
        return SpatialMap(region=box) if self._never_pads() else SpatialMap(window=box)

    def _true_window(self, x: np.ndarray, spec: DataSpec, start: Sequence[int]) -> np.ndarray:
        return true_window(
            x, spec, self._cropped(), start, self._sides(), self._colour(), self._mode()
        )


@dataclass(eq=False, repr=False)
class CenterCrop(Crop):
    """Keeps the middle of an image, or with three sides of a volume. A smaller one gets zeros.

    A corner between two pixels is rounded to "even", as by torchvision, or "down", as by Hugging
    Face.
    """

    rounding: str = field(default="even", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        choice("rounding", self.rounding, ("even", "down"))

    def _start(self, extents: Extents, **drawn: DataNode) -> DataNode:
        spare = self._spare(extents)
        # DALI's `//` rounds towards zero.
        if self.rounding == "down":
            return (spare - (spare & 1)) // 2
        return (spare + (math.max(spare, 0) // 2 & 1)) // 2

    def fixed_shape(self, shape: Shape, spec: DataSpec) -> Shape | None:
        return with_extents(shape, spec.layout, self._cropped(), self._sides())

    def _true_start(self, spare: int) -> int:
        if self.rounding == "down":
            return spare // 2
        return round(spare / 2) if spare > 0 else -(-spare // 2)

    def trace(self, sides: np.ndarray, **drawn: np.ndarray) -> Trace:
        spare = sides[-len(self._sides()) :] - self._sides()
        return Trace.of_box(sides, list(map(self._true_start, spare.tolist())), self._sides())

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        crops = []
        for x in samples:
            spare = np.take(x.shape, self._axes(self._cropped(), spec)) - self._sides()
            crops.append(self._true_window(x, spec, list(map(self._true_start, spare.tolist()))))
        return crops


@dataclass(eq=False, repr=False)
class CenterCropOrPad(CenterCrop):
    """Pads an HWC image with a colour, as timm does. A mask is padded as usual."""

    fill: Sequence[float] = (0,)

    def _colour(self) -> Sequence[float]:
        return self.fill


@dataclass(eq=False, repr=False)
class RandomCrop(Crop):
    """Keeps a random window of (height, width), or a patch of (depth, height, width).

    `padding` first adds `fill`: on every side, or as (left and right, top and bottom), or as
    (left, top, right, bottom). `padding_mode` is as for `Pad`. A sample that is still too small is
    an error, unless `pad_if_needed`. With the probability `foreground`, the window lies around a
    voxel where the mask is above 0, if it has one. Data with no masks is then refused, if it
    `needs_masks`.

    Example:
        ``Recipe(Decode(), RandomCrop(32, padding=4), RandomFlip())``
    """

    padding: int | Sequence[int] = 0
    pad_if_needed: bool = False
    foreground: float = field(default=0, kw_only=True)
    fill: Fill = field(default=0, kw_only=True)
    padding_mode: str = field(default="constant", kw_only=True)
    needs_masks: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        require_probability("foreground", self.foreground)
        self._margins(), self._colour(), self._mode()

    def _mode(self) -> str:
        return choice("padding_mode", self.padding_mode, tuple(PADDING_MODES))

    @property
    def needs_foreground(self) -> bool:
        return self.foreground > 0

    def _colour(self) -> Sequence[float]:
        return fills_of(self.fill)

    def moves(self, spec: DataSpec) -> Sequence[Move]:
        return [] if self.foreground else super().moves(spec)

    def _margins(self) -> np.ndarray:
        return margins_of(self.padding, len(self._sides()))

    def draw_for(self, extents: Extents) -> dict[str, DataNode]:
        start, (before, after) = self._anywhere(extents), self._margins()
        if self.foreground and self.needs_masks and extents.foreground is None:
            raise ValueError(
                f"`foreground` of stage {self.name} is {self.foreground:.3g}, but the data has no "
                "masks; expected `masks=`, or needs_masks=False."
            )
        if not self.foreground or extents.foreground is None:
            return {"start": start}
        inputs = start, uniform(2), extents.of(self._cropped()), extents.foreground
        if not has_plugin():
            return {"start": fn.python_function(*inputs, function=self._around_a_voxel)}
        start = fn.plugin.norm_stages.foreground_corner(
            *inputs, probability=float(self.foreground), sides=self._sides(),
            before=before.tolist(), after=after.tolist(),
        )  # fmt: skip
        return {"start": start}

    def _around_a_voxel(
        self, start: np.ndarray, draws: np.ndarray, extents: np.ndarray, voxels: np.ndarray
    ) -> np.ndarray:
        """What the plugin's `foreground_corner` does, for where there is no plugin."""
        if not len(voxels) or draws[0] >= self.foreground:
            return start
        (before, after), sides = self._margins(), np.array(self._sides())
        voxel = voxels[int(float(draws[1]) * len(voxels)), -len(sides) :]
        return np.clip(voxel - sides // 2, *np.sort([-before, extents + after - sides], axis=0))

    def _anywhere(self, extents: Extents) -> DataNode:
        (before, after), sides = self._margins(), self._sides()
        reason = (
            f"Stage {self.name} is given a sample smaller than its size, {tuple(sides)}. Resize "
            "it first, or give pad_if_needed=True."
        )
        fractions = uniform(len(sides), in_double=True)
        if has_plugin():
            return fn.plugin.norm_stages.random_corner(
                fractions, extents.node, axes=list(map(extents.layout.index, self._cropped())),
                least=(sides - before - after).tolist(), before=before.tolist(),
                refusal="" if self.pad_if_needed else reason,
            )  # fmt: skip
        spare = self._spare(extents) + (before + after)
        if self.pad_if_needed:
            # As torchvision does, adds what is lacking on both sides.
            before, spare = math.max(-spare, 0) + before, math.max(spare, -spare)
        else:
            spare = refused_unless(fn.reductions.min(spare) >= 0, spare, reason)
        offsets = fn.cast(math.floor(fractions * (spare + 1)), dtype=types.INT64)
        return math.min(offsets, spare) - before

    def _never_pads(self) -> bool:
        return not self.pad_if_needed and not self._margins().any()

    def trace(self, sides: np.ndarray, **drawn: np.ndarray) -> Trace:
        return Trace.of_box(sides, drawn["start"].tolist(), self._sides())

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        starts = zip(samples, drawn["start"], strict=True)
        return [self._true_window(x, spec, start.tolist()) for x, start in starts]
