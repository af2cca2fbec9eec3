"""Stages that mirror, and turn by quarters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from nvidia.dali import fn
from nvidia.dali.data_node import DataNode

from dali_norm import _dali

from ..arguments import require_probability
from ..sources.fields import IMAGE, MASK
from .draws import coin_flip, drawn_from
from .maps import Extents, GeometricStage, Mirror, Move, SpatialMap
from .stage import DataSpec, ExactStage, Samples, Stage, Trace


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

    def trace(self, sides: np.ndarray, **drawn: np.ndarray) -> Trace:
        return Trace.of_turn(
            sides, range(3), [a == self.axis and bool(drawn[self._drawn]) for a in "DHW"]
        )

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        axes = tuple(n for n, name in enumerate(spec.layout) if name == self.axis)
        flips = zip(samples, drawn[self._drawn], strict=True)
        return [np.flip(x, axes) if flip else x for x, flip in flips]


@dataclass(eq=False, repr=False)
class RandomRot90(ExactStage):
    """Makes 0 to 3 quarter turns in the plane of two `axes`, as `numpy.rot90`.

    An odd number swaps their extents, so a batch needs them equal, or a crop after this.

    Example:
        ``Recipe(DecodeBands(), RandomCrop(64), RandomRot90())``
    """

    axes: str = "HW"

    def __post_init__(self) -> None:
        if (
            not isinstance(self.axes, str)
            or len(self.axes) != 2
            or len({*self.axes} & {*"DHW"}) != 2
        ):
            raise ValueError(f"`axes` is {self.axes!r}; expected two of D, H and W, as 'HW'.")

    def output(self, spec: DataSpec) -> DataSpec:
        self._axes(self.axes, spec)
        return spec

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        return self if field == MASK else None

    def _swapped(self, layout: str) -> list[int]:
        return [
            layout.index(a) for a in layout.translate(str.maketrans(self.axes, self.axes[::-1]))
        ]

    def draw(self, x: DataNode, spec: DataSpec) -> dict[str, DataNode]:
        return {"turns": drawn_from(range(4), 1)[0]}

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        turns = drawn["turns"]
        for axis, flags in zip(self.axes, (turns // 2, (turns + 1) // 2 & 1), strict=True):
            x = Mirror(axis, flags).applied_to(x, spec)
        odd, even = _dali.split(x, is_odd := (turns & 1) == 1)
        odd = fn.transpose(odd, perm=self._swapped(spec.layout), transpose_layout=False)
        return _dali.merge(odd, even, is_odd)

    def trace(self, sides: np.ndarray, **drawn: np.ndarray) -> Trace:
        turns = int(drawn["turns"])
        reverses = dict(zip(self.axes, (turns in (1, 2), turns in (2, 3)), strict=True))
        order = self._swapped("DHW") if turns % 2 else range(3)
        return Trace.of_turn(sides, order, [reverses.get(axis, False) for axis in "DHW"])

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        first, second = self._axes(self.axes, spec)
        pairs = zip(samples, drawn["turns"], strict=True)
        return [np.rot90(x, int(turns), (first, second)) for x, turns in pairs]
