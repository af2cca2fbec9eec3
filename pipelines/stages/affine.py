"""Stages that turn, shift, scale and shear."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from nvidia.dali import fn
from nvidia.dali.data_node import DataNode

from dali_norm._arguments import flag

from ..arguments import Range, is_range, range_of, warp_filter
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
    """torchvision's. A crop right after it is fused, so only that is computed.

    Args:
        degrees: The most in either direction, or (low, high). A volume turns about each of its
            axes, and may have a pair for each of D, H and W.
        translate: The largest shift as a share of the width, the height and perhaps the depth.
        scale: (low, high).
        shear: In degrees along W, as `degrees`. Four numbers add (low, high) along H.
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: A number, or one for each channel.
        center: (x, y) from the corner. By default it is the middle.

    Example:
        ``Recipe(DecodeArray(), RandomAffine(30, scale=(0.7, 1.4)), RandomCrop((96, 96, 96)))``
    """

    degrees: float | Range | Sequence[Range]
    translate: Sequence[float] | None = None
    scale: Range | None = None
    shear: float | Sequence[float] | None = None
    interpolation: str = "bilinear"
    fill: Fill = 0
    center: Sequence[float] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self.interpolation = warp_filter(self.interpolation)
        self._ranges(), fills_of(self.fill), self._centre()

    def _centre(self) -> list[float]:
        """Along H and W."""
        given = np.array([] if self.center is None else self.center, object)
        if self.center is not None and not all(
            given.shape == (2,) and is_range((n, n), -1e8, 1e8) for n in given.flat
        ):
            raise ValueError(f"`center` is {self.center!r}; expected (x, y).")
        return given[::-1].astype(np.float32).tolist()

    def _is_coarse(self, rank: int) -> bool:
        """Pillow's nearest has 16 bits after the point."""
        return rank == 2 and self.interpolation == "nearest"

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
    def keeps_sides(self) -> bool:
        return True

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

    def matrix(self, spec: DataSpec, *inputs: DataNode, **options: bool) -> DataNode:
        """From the draws, the sides, and perhaps whether to do anything."""
        return fn.plugin.norm_stages.affine_matrix(
            *inputs,
            ranges=np.ravel(self._ranges()).astype(float).tolist(),
            centre=self._centre() or None,
            is_coarse=self._is_coarse(len(spec.spatial_axes)),
            **options,
        )

    def _by_plugin(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        sides = Extents(x.shape(), spec.layout).of(spec.spatial_axes)
        return self.warp.applied_to(x, spec, self.matrix(spec, drawn["draws"], sides))

    def _fine_matrix(self, sides: Sequence[int], draws: np.ndarray) -> np.ndarray:
        degrees, shares, (scale,), shears = np.split(drawn_within(self._ranges(), draws), [3, 6, 7])
        along_w, along_h, forth = np.eye(3), np.eye(3), np.eye(3)
        along_w[2, 1], along_h[1, 2] = -np.tan(np.radians(shears))
        for axis in range(3 if len(sides) == 3 else 1):
            forth = _turn(axis, degrees[axis]) @ forth
        kept, matrix = slice(3 - len(sides), 3), np.eye(4)
        back = np.linalg.inv(scale * forth @ along_h @ along_w)[kept, kept]
        # On this grid a position has no rounding, so that all backends break ties alike.
        matrix[kept, kept] = back = np.floor(back * 2**30 + 0.5) / 2**30
        centre = np.array(sides) / 2 - 0.5
        if self.center is not None:
            centre[-2:] = np.subtract(self._centre(), 0.5)
        matrix[kept, 3] = centre - back @ (centre + np.rint(shares[kept] * sides))
        return matrix

    def _true_trace(self, sides: Sequence[int], draws: np.ndarray) -> Trace:
        return self._on_grid(self._fine_matrix(sides, draws), sides)

    def _on_grid(self, matrix: np.ndarray, sides: Sequence[int]) -> Trace:
        steps = 2**16 if self._is_coarse(len(sides)) else 2**32
        return Trace(np.floor(matrix * steps + 0.5) / steps, np.array(sides))

    def trace(self, sides: np.ndarray, **drawn: np.ndarray) -> Trace:
        return self._true_trace(sides.tolist(), drawn["draws"])

    def _true(self, x: np.ndarray, spec: DataSpec, draws: np.ndarray) -> np.ndarray:
        old = spatial_last(x, spec).shape[-len(spec.spatial_axes) :]
        matrix, sides = self._true_trace(old, draws)
        return self.warp.reference(x, spec, matrix, sides.tolist())

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        return [self.warp.tolerance(x, spec) for x in samples]


class RandomRotation(RandomAffine):
    """torchvision's, which turns counter-clockwise. With `expand` an image keeps its corners.

    The other arguments are those of `RandomAffine`.

    Example:
        ``Recipe(Decode(), RandomRotation(15), CenterCrop(224))``
    """

    def __init__(
        self,
        degrees: float | Range,
        interpolation: str = "bilinear",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
    ) -> None:
        range_of("degrees", degrees)
        self.expand = flag("expand", expand)
        super().__init__(degrees, interpolation=interpolation, fill=fill, center=center)

    def _arguments(self) -> tuple[Sequence[object], Mapping[str, object]]:
        return (), {k: v for k, v in vars(self).items() if k not in ("translate", "scale", "shear")}

    def _ranges(self) -> list[Range]:
        return [(-high, -low) for low, high in super()._ranges()[:3]] + super()._ranges()[3:]

    @property
    def keeps_sides(self) -> bool:
        return not self.expand

    def output(self, spec: DataSpec) -> DataSpec:
        if self.expand and "D" in spec.layout:
            raise ValueError(f"Stage {self.name} has `expand` and a volume; expected an image.")
        return super().output(spec)

    def _by_plugin(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        if not self.expand:
            return super()._by_plugin(x, spec, **drawn)
        inputs = drawn["draws"], Extents(x.shape(), spec.layout).of("HW")
        both = (self.matrix(spec, *inputs, expands=True, gives_sides=own) for own in (False, True))
        return self.warp.applied_to(x, spec, *both)

    def _true_trace(self, sides: Sequence[int], draws: np.ndarray) -> Trace:
        matrix = self._fine_matrix(sides, draws)
        if not self.expand:
            return self._on_grid(matrix, sides)
        turn, shift = matrix[1:3, 1:3], matrix[1:3, 3]
        corners = (np.array(sides) * [(0, 0), (0, 1), (1, 0), (1, 1)] - 0.5) @ turn.T + shift + 0.5
        if self.center is None and not turn.all():  # Pillow only transposes
            new = np.rint(np.ptp(corners, axis=0))
        else:
            new = np.ceil(corners.max(0)) - np.floor(corners.min(0))
        shift -= turn @ (new - sides) / 2
        return self._on_grid(matrix, new.astype(int).tolist())
