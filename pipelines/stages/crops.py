"""Stages that keep a window of an image or a volume, with torchvision's conventions."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from nvidia.dali import fn, math, types
from nvidia.dali.data_node import DataNode

from dali_norm._arguments import choice
from dali_norm.backends.library import has_plugin

from ..arguments import Size, sides_of
from ..sources.fields import IMAGE
from .draws import uniform
from .maps import Box, Extents, GeometricStage, Move, SpatialMap
from .refusals import refused_unless
from .stage import DataSpec, ExactStage, Samples, Shape, with_extents

_MOST_PADDING = 10**8  # so that a corner fits in int32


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

    def output(self, spec: DataSpec) -> DataSpec:
        self._axes(self._cropped(), spec)
        return spec

    def moves(self, spec: DataSpec) -> Sequence[Move]:
        return [] if any(self._colour()) else [Move.REGION if self._never_pads() else Move.WINDOW]

    def spatial_map(self, extents: Extents, **drawn: DataNode) -> SpatialMap:
        box = Box(self._start(extents, **drawn), self._sides(), self._cropped(), self._colour())
        return SpatialMap(region=box) if self._never_pads() else SpatialMap(window=box)

    def _true_window(self, x: np.ndarray, spec: DataSpec, start: Sequence[int]) -> np.ndarray:
        axes, fill = self._axes(self._cropped(), spec), self._colour()
        for axis, first, side in zip(axes, start, self._sides(), strict=True):
            positions = np.arange(first, first + side)
            is_outside = (positions < 0) | (positions >= x.shape[axis])
            x = x.take(positions, axis, mode="clip")
            np.moveaxis(x, axis, 0)[is_outside] = fill if spec.role == IMAGE else spec.fill
        return x


@dataclass(eq=False, repr=False)
class CenterCrop(Crop):
    """Keeps the middle. A smaller image is padded with zeros.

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

    `padding` first adds zeros: on every side, or as (left and right, top and bottom), or as
    (left, top, right, bottom). A sample that is still too small is an error, unless
    `pad_if_needed`.

    Example:
        ``Recipe(Decode(), RandomCrop(32, padding=4), RandomFlip())``
    """

    padding: int | Sequence[int] = 0
    pad_if_needed: bool = False

    def __post_init__(self) -> None:
        self._margins()

    def _margins(self) -> np.ndarray:
        """A row for before the data and one for after it, with a column for each side."""
        given = list(self.padding) if isinstance(self.padding, Sequence) else [self.padding]
        sides = len(self._sides())
        are_whole = all(isinstance(n, numbers.Integral) and 0 <= n <= _MOST_PADDING for n in given)
        if not are_whole or len(given) not in (1, sides, 2 * sides):
            raise ValueError(
                f"`padding` is {self.padding!r}; expected 1, {sides} or {2 * sides} integers, each "
                f"from 0 to {_MOST_PADDING:,}."
            )
        return np.resize(np.array(given, np.int64), (2, sides))[:, ::-1].copy()

    def draw_for(self, extents: Extents) -> dict[str, DataNode]:
        (before, after), sides = self._margins(), self._sides()
        reason = (
            f"Stage {self.name} is given a sample smaller than its size, {tuple(sides)}. Resize "
            "it first, or give pad_if_needed=True."
        )
        fractions = uniform(len(sides), in_double=True)
        if has_plugin():
            start = fn.plugin.norm_stages.random_corner(
                fractions, extents.node, axes=list(map(extents.layout.index, self._cropped())),
                least=(sides - before - after).tolist(), before=before.tolist(),
                refusal="" if self.pad_if_needed else reason,
            )  # fmt: skip
            return {"start": start}
        spare = self._spare(extents) + (before + after)
        if self.pad_if_needed:
            # As torchvision does, adds what is lacking on both sides.
            before, spare = math.max(-spare, 0) + before, math.max(spare, -spare)
        else:
            spare = refused_unless(fn.reductions.min(spare) >= 0, spare, reason)
        offsets = fn.cast(math.floor(fractions * (spare + 1)), dtype=types.INT64)
        return {"start": math.min(offsets, spare) - before}

    def _never_pads(self) -> bool:
        return not self.pad_if_needed and not self._margins().any()

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        starts = zip(samples, drawn["start"], strict=True)
        return [self._true_window(x, spec, start.tolist()) for x, start in starts]
