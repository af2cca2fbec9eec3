"""Stages that resize, crop and flip HWC images, with torchvision's conventions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from nvidia.dali import fn, math, types

from dali_norm import reference

from .stage import DataSpec, ExactStage, Samples, Stage

Size = int | Sequence[int]


def _sides(size: Any) -> list[int]:
    sides = list(size) if isinstance(size, Sequence) else [size, size]
    if len(sides) != 2 or not all(isinstance(side, int) and side > 0 for side in sides):
        raise ValueError(f"`size` is {size!r}; expected a positive integer or (height, width).")
    return sides


@dataclass
class _SizedStage(Stage):
    size: Size

    def __post_init__(self) -> None:
        _sides(self.size)

    def output(self, spec: DataSpec) -> DataSpec:
        if spec.layout != "HWC":
            raise ValueError(f"Stage {self.name} is given layout {spec.layout!r}; expected 'HWC'.")
        return spec


class Resize(_SizedStage):
    """Antialiased linear resize to (height, width), or of the shorter side to a number."""

    def apply(self, x: Any, spec: DataSpec, **drawn: Any) -> Any:
        if not isinstance(self.size, int):
            return fn.resize(x, size=_sides(self.size))
        # `resize_shorter` would round the longer side, where torchvision rounds it down.
        sides = x.shape()[:2]
        size = sides * self.size // math.min(sides[0], sides[1])
        return fn.resize(x, size=fn.cast(size, dtype=types.FLOAT))

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Any) -> Samples:
        return reference.resize(samples, size=self.size)

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> list[Any]:
        # DALI places its taps in float32, so its error grows with the contrast. With the rounding
        # of the output, that makes at most one level of 255.
        rounding = super().tolerance(samples, expected, spec)
        return [
            allowed + (float(x.max()) - float(x.min())) / 510
            for x, allowed in zip(samples, rounding, strict=True)
        ]


@dataclass
class RandomResizedCrop(Resize):
    """Crops a random part, of `scale` times the area and of aspect `ratio`, and resizes it."""

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    def draw(self, x: Any, spec: DataSpec) -> dict[str, Any]:
        start, shape = fn.random_crop_generator(
            x.shape(), random_area=list(self.scale), random_aspect_ratio=list(self.ratio)
        )
        return {"start": start, "shape": shape}

    def apply(self, x: Any, spec: DataSpec, **drawn: Any) -> Any:
        return fn.resize(fn.slice(x, axis_names="HW", **drawn), size=_sides(self.size))

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Any) -> Samples:
        boxes = zip(samples, drawn["start"], drawn["shape"], strict=True)
        crops = [x[top : top + h, left : left + w] for x, (top, left), (h, w) in boxes]
        return reference.resize(crops, size=_sides(self.size))


class CenterCrop(_SizedStage, ExactStage):
    """Keeps the middle. A smaller image is padded with zeros."""

    def apply(self, x: Any, spec: DataSpec, **drawn: Any) -> Any:
        sides = np.array(_sides(self.size), dtype=np.int64)
        spare = x.shape()[:2] - sides
        # Half of it, with ties to even when cropping. DALI's `//` rounds towards zero.
        start = (spare + (math.max(spare, 0) // 2 & 1)) // 2
        return fn.slice(
            x,
            start=fn.cast(start, dtype=types.INT32),
            shape=sides.tolist(),
            axis_names="HW",
            out_of_bounds_policy="pad",
        )

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Any) -> Samples:
        height, width = _sides(self.size)
        crops = []
        for x in samples:
            lacking = max(height - x.shape[0], 0), max(width - x.shape[1], 0)
            padded = np.pad(x, [*((n // 2, n - n // 2) for n in lacking), (0, 0)])
            top, left = round((padded.shape[0] - height) / 2), round((padded.shape[1] - width) / 2)
            crops.append(padded[top : top + height, left : left + width])
        return crops


@dataclass
class RandomFlip(ExactStage):
    """Mirrors W at random. Before a `Normalize`, its `flip_probability` does this for free."""

    probability: float = 0.5

    def draw(self, x: Any, spec: DataSpec) -> dict[str, Any]:
        return {"flip": fn.random.coin_flip(probability=self.probability)}

    def apply(self, x: Any, spec: DataSpec, **drawn: Any) -> Any:
        return fn.flip(x, horizontal=drawn["flip"])

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Any) -> Samples:
        axis = spec.layout.index("W")
        flips = zip(samples, drawn["flip"], strict=True)
        return [np.flip(x, axis) if flip else x for x, flip in flips]
