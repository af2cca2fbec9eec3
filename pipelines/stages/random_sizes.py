"""Stages that resize to a random size, and keep the aspect ratio, as torchvision's do."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from nvidia.dali import fn, math, types
from nvidia.dali.data_node import DataNode

from ..arguments import Range, Size, integer, is_range, sides_of
from .draws import drawn_from, uniform
from .maps import Extents, Sides
from .resizing import Resizing
from .stage import DataSpec, Samples


class _RandomSize(Resizing):
    def _scaled(self, sides: DataNode) -> DataNode:
        """From the height and the width to the new ones, all in float64."""
        raise NotImplementedError

    def draw_for(self, extents: Extents) -> dict[str, DataNode]:
        scaled = self._scaled(fn.cast(extents.of("HW"), dtype=types.FLOAT64))
        return {"size": fn.cast(math.max(math.floor(scaled), 1), dtype=types.INT64)}

    def _size(self, extents: Extents, **drawn: DataNode) -> Sides:
        return drawn["size"]

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        pairs = zip(samples, drawn["size"], strict=True)
        return [self._true(x, spec, size.tolist()) for x, size in pairs]


@dataclass(eq=False, repr=False)
class RandomResize(_RandomSize):
    """Resizes the shorter side to a number from `min_size` to below `max_size`."""

    min_size: int
    max_size: int

    def __post_init__(self) -> None:
        super().__post_init__()
        sides_of(integer("max_size", self.max_size, integer("min_size", self.min_size, 1) + 1))

    def _scaled(self, sides: DataNode) -> DataNode:
        return (
            sides
            * drawn_from(range(self.min_size, self.max_size), 1)
            / math.min(sides[0], sides[1])
        )


@dataclass(eq=False, repr=False)
class RandomShortestSize(_RandomSize):
    """Resizes the shorter side to one of `min_size`, or less if the other would pass `max_size`."""

    min_size: int | Sequence[int]
    max_size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for side in np.ravel(self.min_size).tolist() or [None]:
            sides_of(integer("min_size", side, 1))
        if self.max_size is not None:
            integer("max_size", self.max_size, 1)

    def _scaled(self, sides: DataNode) -> DataNode:
        factor = drawn_from(np.ravel(self.min_size).tolist(), 1) / math.min(sides[0], sides[1])
        if self.max_size is not None:
            factor = math.min(factor, int(self.max_size) / math.max(sides[0], sides[1]))
        return sides * factor


@dataclass(eq=False, repr=False)
class ScaleJitter(_RandomSize):
    """Fits an image into `size`, (height, width), and scales it by a factor within `scale`."""

    size: Size
    scale: Range = (0.1, 2.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        sides_of(self.size)
        if not is_range(self.scale):
            raise ValueError(f"`scale` is {self.scale!r}; expected (low, high), neither negative.")

    def _scaled(self, sides: DataNode) -> DataNode:
        low, high = map(float, self.scale)
        height, width = sides_of(self.size)
        fitting = math.min(height / sides[0], width / sides[1])
        return sides * (fitting * (low + (high - low) * uniform(1)))
