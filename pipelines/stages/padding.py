"""The stage that adds a border."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from dali_norm._arguments import choice

from .crops import margins_of, true_window
from .maps import PADDING_MODES, Box, Extents, GeometricStage, Move, SpatialMap
from .refusals import refused_unless
from .stage import DataSpec, ExactStage, Samples, Shape, Trace, with_extents
from .voxels import Fill, filled_with, fills_of


@dataclass(eq=False, repr=False)
class Pad(GeometricStage, ExactStage):
    """Adds `padding` on every side, as (left and right, top and bottom), or as (left, top, right,
    bottom). `padding_mode` is "constant", for `fill`, or "edge", "reflect" or "symmetric".

    Example:
        ``Recipe(Decode(), Pad(4, padding_mode="reflect"), RandomCrop(32))``
    """

    padding: int | Sequence[int]
    fill: Fill = 0
    padding_mode: str = "constant"

    def __post_init__(self) -> None:
        choice("padding_mode", self.padding_mode, tuple(PADDING_MODES))
        self._margins(), fills_of(self.fill)

    def _margins(self) -> np.ndarray:
        return margins_of(self.padding, 2, may_crop=self.padding_mode == "constant")

    def _sides(self, shape: Shape, spec: DataSpec) -> list[int]:
        return (np.take(shape, self._axes("HW", spec)) + self._margins().sum(0)).tolist()

    def output(self, spec: DataSpec) -> DataSpec:
        self._axes("HW", spec)
        return filled_with(self.fill, spec)

    def fixed_shape(self, shape: Shape, spec: DataSpec) -> Shape | None:
        return with_extents(shape, spec.layout, "HW", [max(n, 0) for n in self._sides(shape, spec)])

    def moves(self, spec: DataSpec) -> Sequence[Move]:
        return []

    def spatial_map(self, extents: Extents, **drawn: DataNode) -> SpatialMap:
        before, after = self._margins()
        sides = extents.of("HW") + (before + after)
        if (before + after).min() < 0:
            reason = f"Stage {self.name} leaves nothing of a sample."
            sides = refused_unless(fn.reductions.min(sides) > 0, sides, reason)
        start = types.Constant(-before.astype(np.int32), device="cpu")
        shape = fn.cast(sides, dtype=types.INT32)
        return SpatialMap(window=Box(start, shape, "HW", fills_of(self.fill), self.padding_mode))

    def trace(self, sides: np.ndarray, **drawn: np.ndarray) -> Trace:
        margins = self._margins()
        return Trace.of_box(sides, (-margins[0]).tolist(), (sides[1:] + margins.sum(0)).tolist())

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        start, style = (-self._margins()[0]).tolist(), (fills_of(self.fill), self.padding_mode)
        return [
            true_window(x, spec, "HW", start, self._sides(x.shape, spec), *style) for x in samples
        ]
