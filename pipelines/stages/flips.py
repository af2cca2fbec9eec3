"""The stage that mirrors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from nvidia.dali.data_node import DataNode

from ..arguments import require_probability
from ..sources.fields import IMAGE
from .draws import coin_flip
from .maps import Extents, GeometricStage, Mirror, Move, SpatialMap
from .stage import DataSpec, ExactStage, Samples


@dataclass(eq=False, repr=False)
class RandomFlip(GeometricStage, ExactStage):
    """Mirrors one axis of any layout, at random.

    Example:
        ``Recipe(DecodeArray(), RandomFlip(axis="D"), RandomFlip(axis="H"), RandomFlip())``
    """

    _drawn: ClassVar[str] = "flip"
    probability: float = 0.5
    axis: str = "W"

    def __post_init__(self) -> None:
        require_probability("probability", self.probability)
        if not isinstance(self.axis, str) or len(self.axis) != 1:
            raise ValueError(f"`axis` is {self.axis!r}; expected one letter of the layout.")

    def output(self, spec: DataSpec) -> DataSpec:
        self._axes(self.axis if spec.role == IMAGE else "", spec)
        return spec

    def moves(self, spec: DataSpec) -> Sequence[Move]:
        return [Move.MIRROR] * (self.axis == "W")

    def draw_for(self, extents: Extents) -> dict[str, DataNode]:
        return {self._drawn: coin_flip(self.probability)}

    def spatial_map(self, extents: Extents, **drawn: DataNode) -> SpatialMap:
        return SpatialMap(mirror=Mirror(self.axis, drawn[self._drawn]))

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        axes = tuple(n for n, name in enumerate(spec.layout) if name == self.axis)
        flips = zip(samples, drawn[self._drawn], strict=True)
        return [np.flip(x, axes) if flip else x for x, flip in flips]
