"""Stages that resize images as torchvision does with Pillow's, bit for bit."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from nvidia.dali import fn, math, types
from nvidia.dali.data_node import DataNode

from dali_norm import reference
from dali_norm._arguments import choice
from dali_norm.ops.resample import INTERPOLATIONS

from .arguments import require_box_ranges
from .boxes import random_box
from .refusals import refused_unless
from .resampling import LAYOUTS, Resampling
from .sizes import MOST_PIXELS, Size, sides_of
from .stage import MASK, DataSpec, Samples, Stage, Tolerances


@dataclass
class Resize(Stage):
    """Resizes to (height, width), or the shorter side to a number.

    `interpolation` is "nearest", "bilinear", "bicubic" or "lanczos".

    Example:
        ``Recipe(Decode(), Resize(256, interpolation="bicubic"), CenterCrop(224))``
    """

    size: Size
    interpolation: str = field(default="bilinear", kw_only=True)

    def __post_init__(self) -> None:
        sides_of(self.size)
        # torchvision's InterpolationMode holds the same names.
        name = getattr(self.interpolation, "value", self.interpolation)
        self.interpolation = choice("interpolation", name, INTERPOLATIONS)

    def output(self, spec: DataSpec) -> DataSpec:
        if spec.layout not in LAYOUTS:
            raise ValueError(
                f"Stage {self.name} is given layout {spec.layout!r}; expected 'HWC', 'CHW' or 'HW'."
            )
        return spec

    def _size(self, run: Resampling) -> DataNode | list[int]:
        if isinstance(self.size, Sequence):
            return sides_of(self.size)
        sides = run.sides()
        return sides * int(self.size) // fn.reductions.min(sides)

    def _true_size(self, sides: list[int]) -> list[int]:
        if isinstance(self.size, Sequence):
            return sides_of(self.size)
        return [int(self.size * side / min(sides)) for side in sides]

    def folded(self, run: Resampling, spec: DataSpec, **drawn: DataNode) -> Resampling | None:
        if not run.has_room_for("size"):
            return None
        return run.extended(size=self._size(run), interpolation=self.interpolation)

    def runs_its_reference(self, spec: DataSpec) -> bool:
        return spec.backend == "python"

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        run = self.folded(Resampling(x, spec), spec, **drawn)
        assert run is not None
        if isinstance(size := run.keywords["size"], DataNode):
            reason = (
                f"Stage {self.name} would make an image of over {MOST_PIXELS:,} pixels. With a "
                "crop right after it only the crop is made, except by check."
            )
            run = run.extended(size=refused_unless(size[0] * size[1] <= MOST_PIXELS, size, reason))
        return run.node()

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        axes = self._axes("HW", spec)
        sizes = reference.PerSample(self._true_size([x.shape[a] for a in axes]) for x in samples)
        resized = reference.resample(
            samples, layout=spec.layout, size=sizes, interpolation=self.interpolation
        )
        return [y.astype(x.dtype) for x, y in zip(samples, resized, strict=True)]

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        if spec.dtype in (types.UINT8, types.UINT16) or self.interpolation == "nearest":
            return [0] * len(samples)
        return super().tolerance(samples, expected, spec)

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        return Resize(self.size, interpolation="nearest") if field == MASK else None


@dataclass
class ResizeKeepingRatio(Resize):
    """Scales an image until it just covers `size`, or with `fits` just fits in it. timm has it."""

    fits: bool = False

    def _size(self, run: Resampling) -> DataNode:
        sides = fn.cast(run.sides(), dtype=types.FLOAT64)
        ratios = sides / np.array(sides_of(self.size), np.int32)
        scaled = sides / (math.max if self.fits else math.min)(ratios[0], ratios[1])
        # To the nearest, with ties to even.
        above = fn.cast(math.floor(scaled + 0.5), dtype=types.INT64)
        return math.max(above - (above & 1) * (above - scaled == 0.5), 1)

    def _true_size(self, sides: list[int]) -> list[int]:
        ratio = (max if self.fits else min)(np.divide(sides, sides_of(self.size)).tolist())
        return [max(round(side / ratio), 1) for side in sides]

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        return replace(self, interpolation="nearest") if field == MASK else None


@dataclass
class RandomResizedCrop(Resize):
    """Crops a random part, of `scale` times the area and of aspect `ratio`, and resizes it."""

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_box_ranges(self.scale, self.ratio)

    def draw(self, x: DataNode, spec: DataSpec) -> dict[str, DataNode]:
        # Each operator counts at 100,000 images a second, and the box ignores a third extent.
        is_plain = spec.layout == "HWC" and spec.known_sides is None
        return random_box(
            x.shape() if is_plain else spec.sides_of(x), self.scale, self.ratio, spec.backend
        )

    def _true_size(self, sides: list[int]) -> list[int]:
        return sides_of(self.size)

    def folded(self, run: Resampling, spec: DataSpec, **drawn: DataNode) -> Resampling | None:
        if not run.has_room_for("roi_start"):
            return None
        return run.extended(
            roi_start=drawn["start"], roi_shape=drawn["shape"], size=sides_of(self.size),
            interpolation=self.interpolation,
        )  # fmt: skip

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        before = (slice(None),) * spec.layout.index("H")
        boxes = zip(samples, drawn["start"], drawn["shape"], strict=True)
        crops = [x[(*before, *map(slice, start, start + shape))] for x, start, shape in boxes]
        return super().reference(crops, spec)

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        return RandomResizedCrop(self.size, interpolation="nearest") if field == MASK else None
