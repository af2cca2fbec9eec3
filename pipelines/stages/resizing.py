"""Stages that resize images as torchvision does with Pillow's, bit for bit."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from nvidia.dali import fn, math, types
from nvidia.dali.data_node import DataNode

from dali_norm import reference
from dali_norm._arguments import INTERPOLATIONS, choice

from ..arguments import Size, integer, require_box_ranges, sides_of
from ..sources.fields import MASK
from .boxes import random_box
from .maps import (
    RESAMPLE_LAYOUTS,
    Box,
    Extents,
    GeometricStage,
    Move,
    Sides,
    SpatialMap,
    breaks_ties_apart,
)
from .nodata import true_around_nodata
from .stage import DataSpec, Samples, Shape, Tolerances, with_extents
from .voxels import filter_tolerance


@dataclass(eq=False, repr=False)
class Resizing(GeometricStage):
    interpolation: str = field(default="bilinear", kw_only=True)

    def __post_init__(self) -> None:
        # torchvision's InterpolationMode holds the same names.
        name = getattr(self.interpolation, "value", self.interpolation)
        self.interpolation = choice("interpolation", name, INTERPOLATIONS)

    def output(self, spec: DataSpec) -> DataSpec:
        if spec.layout not in RESAMPLE_LAYOUTS:
            raise ValueError(
                f"Stage {self.name} is given layout {spec.layout!r}; expected 'HWC', 'CHW' or 'HW'."
            )
        return spec

    def _size(self, extents: Extents, **drawn: DataNode) -> Sides:
        raise NotImplementedError

    def _filter(self, spec: DataSpec) -> str:
        return "nearest" if spec.role == MASK else self.interpolation

    def _is_one_resample(self, spec: DataSpec) -> bool:
        return not (spec.has_nodata or breaks_ties_apart(spec, self.interpolation))

    def moves(self, spec: DataSpec) -> Sequence[Move]:
        return [Move.RESIZE] * self._is_one_resample(spec)

    def spatial_map(self, extents: Extents, **drawn: DataNode) -> SpatialMap:
        return SpatialMap(size=self._size(extents, **drawn), interpolation=self.interpolation)

    def runs_its_reference(self, spec: DataSpec) -> bool:
        return spec.backend == "python"

    def _true(self, x: np.ndarray, spec: DataSpec, size: list[int]) -> np.ndarray:
        own = self._filter(spec)

        def resized(values: np.ndarray, interpolation: str = own) -> np.ndarray:
            return reference.resample(
                [values], layout=spec.layout, size=size, interpolation=interpolation
            )[0]

        if spec.has_nodata and own != "nearest":
            return true_around_nodata(x, resized, resized(x, "nearest"), own)
        return resized(x.astype(np.int32) if breaks_ties_apart(spec, own) else x).astype(x.dtype)

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        if spec.dtype in (types.UINT8, types.UINT16) or self._filter(spec) == "nearest":
            return [0] * len(samples)
        if spec.has_nodata:
            return [filter_tolerance(x, spec.numpy_dtype) for x in samples]
        return super().tolerance(samples, expected, spec)


class _FixedResizing(Resizing):
    def _true_size(self, sides: list[int]) -> list[int]:
        raise NotImplementedError

    def _size_for(self, shape: Shape, spec: DataSpec) -> list[int]:
        return self._true_size([shape[axis] for axis in self._axes("HW", spec)])

    def fixed_shape(self, shape: Shape, spec: DataSpec) -> Shape | None:
        return with_extents(shape, spec.layout, "HW", self._size_for(shape, spec))

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        return [self._true(x, spec, self._size_for(x.shape, spec)) for x in samples]


@dataclass(eq=False, repr=False)
class Resize(_FixedResizing):
    """Resizes to (height, width), or the shorter side to a number.

    The longer side then stays within `max_size`, and with no `size` becomes that. `interpolation`
    is "nearest", "bilinear", "bicubic" or "lanczos".

    Example:
        ``Recipe(Decode(), Resize(256, interpolation="bicubic"), CenterCrop(224))``
    """

    size: Size | None
    max_size: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_size is not None and isinstance(self.size, Sequence):
            raise ValueError("`max_size` was given with a height and a width; expected one number.")
        longest = None if self.max_size is None else integer("max_size", self.max_size, 1)
        sides_of(longest if self.size is None else self.size)  # type: ignore[arg-type]

    def _size(self, extents: Extents, **drawn: DataNode) -> Sides:
        if isinstance(self.size, Sequence):
            return sides_of(self.size)
        sides = extents.of("HW")
        if self.size is not None:
            sides = sides * int(self.size) // fn.reductions.min(sides)
        if self.max_size is None:
            return sides
        within = math.max(sides * int(self.max_size) // fn.reductions.max(sides), 1)
        return within if self.size is None else math.min(sides, within)

    def _true_size(self, sides: list[int]) -> list[int]:
        if isinstance(self.size, Sequence):
            return sides_of(self.size)
        if self.size is not None:
            sides = [int(self.size * side / min(sides)) for side in sides]
        if self.max_size is not None and (self.size is None or max(sides) > self.max_size):
            return [max(int(self.max_size * side / max(sides)), 1) for side in sides]
        return sides


@dataclass(eq=False, repr=False)
class ResizeKeepingRatio(_FixedResizing):
    """Scales an image until it just covers `size`, or with `fits` just fits in it. timm has it."""

    size: Size
    fits: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        sides_of(self.size)

    def _size(self, extents: Extents, **drawn: DataNode) -> Sides:
        sides = fn.cast(extents.of("HW"), dtype=types.FLOAT64)
        ratios = sides / np.array(sides_of(self.size), np.int32)
        scaled = sides / (math.max if self.fits else math.min)(ratios[0], ratios[1])
        # To the nearest, with ties to even.
        above = fn.cast(math.floor(scaled + 0.5), dtype=types.INT64)
        return math.max(above - (above & 1) * (above - scaled == 0.5), 1)

    def _true_size(self, sides: list[int]) -> list[int]:
        ratio = (max if self.fits else min)(np.divide(sides, sides_of(self.size)).tolist())
        return [max(round(side / ratio), 1) for side in sides]


@dataclass(eq=False, repr=False)
class RandomResizedCrop(Resizing):
    """Crops a random part, of `scale` times the area and of aspect `ratio`, and resizes it."""

    size: Size
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    def __post_init__(self) -> None:
        super().__post_init__()
        sides_of(self.size)
        require_box_ranges(self.scale, self.ratio)

    def moves(self, spec: DataSpec) -> Sequence[Move]:
        return [Move.REGION, Move.RESIZE] * self._is_one_resample(spec)

    def draw_for(self, extents: Extents) -> dict[str, DataNode]:
        # Each operator counts at 100,000 images a second, and the box ignores a third extent.
        whole = extents.node if extents.layout.startswith("HW") else extents.of("HW")
        return random_box(whole, self.scale, self.ratio)

    def spatial_map(self, extents: Extents, **drawn: DataNode) -> SpatialMap:
        region = Box(drawn["start"], drawn["shape"])
        return SpatialMap(region, sides_of(self.size), self.interpolation)

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        before = (slice(None),) * spec.layout.index("H")
        boxes = zip(samples, drawn["start"], drawn["shape"], strict=True)
        crops = [x[(*before, *map(slice, start, start + shape))] for x, start, shape in boxes]
        return [self._true(x, spec, sides_of(self.size)) for x in crops]
