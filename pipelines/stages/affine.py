"""The stage that turns, shifts, scales and shears."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from nvidia.dali import fn
from nvidia.dali.data_node import DataNode

from dali_norm._arguments import choice

from ..arguments import Range, is_range, range_of
from ..sources.fields import MASK
from .compiled import PerSampleStage
from .draws import drawn_within, uniform
from .maps import Extents
from .stage import DataSpec, Samples, Stage, Tolerances, Trace
from .voxels import Fill, filled_with, fills_of, spatial_last
from .warps import Warp

_LEAST_SCALE, _MOST_SHEAR = 1e-3, 89


def _turn(axis: int, degrees: float) -> np.ndarray:
    """About one of D, H and W. About D it is clockwise on the screen, as torchvision's."""
    angle, cross = np.radians(degrees), np.cross(np.eye(3)[axis], np.eye(3))
    return np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross


@dataclass(eq=False, repr=False)
class RandomAffine(PerSampleStage):
    """torchvision's, about the centre. A crop right after it is fused, so only that is computed.

    Args:
        degrees: The most in either direction, or (low, high). A volume turns about each of its
            axes, and may have a pair for each of D, H and W.
        translate: The largest shift as a share of the width, the height and perhaps the depth.
        scale: (low, high).
        shear: In degrees along W, as `degrees`. Four numbers add (low, high) along H.
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: A number, or one for each channel.

    Example:
        ``Recipe(DecodeArray(), RandomAffine(30, scale=(0.7, 1.4)), RandomCrop((96, 96, 96)))``
    """

    degrees: float | Range | Sequence[Range]
    translate: Sequence[float] | None = None
    scale: Range | None = None
    shear: float | Sequence[float] | None = None
    interpolation: str = "bilinear"
    fill: Fill = 0

    def __post_init__(self) -> None:
        name = getattr(self.interpolation, "value", self.interpolation)
        self.interpolation = choice("interpolation", name, ("nearest", "bilinear", "bicubic"))
        self._ranges(), fills_of(self.fill)

    def _turns_apart(self) -> bool:
        return np.array(self.degrees, object).shape == (3, 2)

    def _ranges(self) -> list[Range]:
        """Of the turns about D, H and W, the shifts along them, the scale and the two shears."""
        turns = list(self.degrees) if self._turns_apart() else [self.degrees] * 3  # type: ignore[arg-type]
        shares = np.array((0, 0) if self.translate is None else self.translate, object)
        if shares.shape not in [(2,), (3,)] or not all(is_range((0, n), most=1) for n in shares):
            raise ValueError(
                f"`translate` is {self.translate!r}; expected a share from 0 to 1 for the width, "
                "the height and perhaps the depth."
            )
        scale = (1, 1) if self.scale is None else self.scale
        if not is_range(scale, _LEAST_SCALE):
            raise ValueError(f"`scale` is {scale!r}; expected (low, high), from {_LEAST_SCALE} on.")
        shear = 0 if self.shear is None else self.shear
        has_both = not isinstance(shear, numbers.Real) and np.shape(shear) == (4,)
        shears = [shear[:2], shear[2:]] if has_both else [shear, 0]  # type: ignore[index]
        return [
            *(range_of("degrees", own) for own in turns),
            *((-share, share) for share in [*shares, 0][2::-1]),
            (scale[0], scale[1]),
            *(range_of("shear", own, _MOST_SHEAR) for own in shears),
        ]

    @property
    def warp(self) -> Warp:
        return Warp(self.interpolation, fills_of(self.fill))

    def output(self, spec: DataSpec) -> DataSpec:
        self._axes("DHW" if self._turns_apart() else "HW", spec)
        return filled_with(self.fill, spec)

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        return self if field == MASK else None

    def draw(self, x: DataNode, spec: DataSpec) -> dict[str, DataNode]:
        return {"draws": uniform(len(self._ranges()))}

    def matrix(self, draws: DataNode, sides: DataNode, *is_on: DataNode) -> DataNode:
        ranges = np.ravel(self._ranges()).astype(float).tolist()
        return fn.plugin.norm_stages.affine_matrix(draws, sides, *is_on, ranges=ranges)

    def _by_plugin(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        sides = Extents(x.shape(), spec.layout).of(spec.spatial_axes)
        return self.warp.applied_to(x, spec, self.matrix(drawn["draws"], sides))

    def _true_matrix(self, sides: Sequence[int], draws: np.ndarray) -> np.ndarray:
        degrees, shares, (scale,), shears = np.split(drawn_within(self._ranges(), draws), [3, 6, 7])
        along_w, along_h, forth = np.eye(3), np.eye(3), np.eye(3)
        along_w[2, 1], along_h[1, 2] = -np.tan(np.radians(shears))
        for axis in range(3 if len(sides) == 3 else 1):
            forth = _turn(axis, degrees[axis]) @ forth
        kept, matrix = slice(3 - len(sides), 3), np.eye(4)
        back = np.linalg.inv(scale * forth @ along_h @ along_w)[kept, kept]
        # On this grid a position has no rounding, so that all backends break ties alike.
        matrix[kept, kept] = back = np.rint(back * 2**30) / 2**30
        centre = (np.array(sides) - 1) / 2
        matrix[kept, 3] = centre - back @ (centre + np.rint(shares[kept] * sides))
        return matrix

    def trace(self, sides: np.ndarray, **drawn: np.ndarray) -> Trace:
        return Trace(self._true_matrix(sides.tolist(), drawn["draws"]), sides)

    def _true(self, x: np.ndarray, spec: DataSpec, draws: np.ndarray) -> np.ndarray:
        sides = spatial_last(x, spec).shape[-len(spec.spatial_axes) :]
        return self.warp.reference(x, spec, self._true_matrix(sides, draws))

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        return [self.warp.tolerance(x, spec) for x in samples]
