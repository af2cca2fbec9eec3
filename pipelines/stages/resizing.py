"""Stages that resize HWC images, with torchvision's conventions."""

from dataclasses import dataclass

import numpy as np
from nvidia.dali import fn, math, types
from nvidia.dali.data_node import DataNode
from PIL import Image

from dali_norm import reference

from .sizes import Size, sides_of
from .stage import MASK, DataSpec, ExactStage, Samples, Stage, Tolerances


@dataclass
class Resize(Stage):
    """Antialiased linear resize to (height, width), or of the shorter side to a number."""

    size: Size

    def __post_init__(self) -> None:
        sides_of(self.size)

    def output(self, spec: DataSpec) -> DataSpec:
        if spec.layout != "HWC":
            raise ValueError(f"Stage {self.name} is given layout {spec.layout!r}; expected 'HWC'.")
        return spec

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        if not isinstance(self.size, int):
            return fn.resize(x, size=sides_of(self.size))
        # `resize_shorter` would round the longer side, where torchvision rounds it down.
        sides = x.shape()[:2]
        size = sides * self.size // math.min(sides[0], sides[1])
        return fn.resize(x, size=fn.cast(size, dtype=types.FLOAT))

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        return reference.resize(samples, size=self.size)

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        # DALI places its taps in float32, so its error grows with the contrast. With the rounding
        # of the output, that makes at most one level of 255.
        rounding = super().tolerance(samples, expected, spec)
        return [
            allowed + (float(x.max()) - float(x.min())) / 510
            for x, allowed in zip(samples, rounding, strict=True)
        ]

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        return _ResizeMask(self.size) if field == MASK else None


def _crops(samples: Samples, start: Samples, shape: Samples) -> Samples:
    boxes = zip(samples, start, shape, strict=True)
    return [x[top : top + h, left : left + w] for x, (top, left), (h, w) in boxes]


@dataclass
class RandomResizedCrop(Resize):
    """Crops a random part, of `scale` times the area and of aspect `ratio`, and resizes it."""

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    def draw(self, x: DataNode, spec: DataSpec) -> dict[str, DataNode]:
        start, shape = fn.random_crop_generator(
            x.shape(), random_area=list(self.scale), random_aspect_ratio=list(self.ratio)
        )
        return {"start": start, "shape": shape}

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        return fn.resize(fn.slice(x, axis_names="HW", **drawn), size=sides_of(self.size))

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        return reference.resize(_crops(samples, **drawn), size=sides_of(self.size))

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        return _ResizeMask(sides_of(self.size)) if field == MASK else None


@dataclass
class _ResizeMask(ExactStage):
    """By Pillow. DALI's nearest neighbour is another one where two are equally near."""

    size: Size

    def _sides(self, mask: np.ndarray) -> list[int]:
        if isinstance(self.size, int):
            return [side * self.size // min(mask.shape) for side in mask.shape]
        return sides_of(self.size)

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        def resized(mask: np.ndarray) -> np.ndarray:
            height, width = self._sides(mask)
            return np.array(Image.fromarray(mask).resize((width, height), Image.Resampling.NEAREST))

        crop = fn.slice(x, axis_names="HW", **drawn) if drawn else x
        return fn.python_function(crop, function=resized, output_layouts="HW")

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        crops = _crops(samples, **drawn) if drawn else samples
        return [x[np.ix_(*map(_nearest, x.shape, self._sides(x)))] for x in crops]


def _nearest(source: int, target: int) -> np.ndarray:
    steps = np.full(target, source / target)
    steps[0] /= 2
    return steps.cumsum().astype(int)
