"""Stages that choose among torchvision's 14 operations."""

import numbers
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from nvidia.dali.data_node import DataNode

from ..arguments import warp_filter
from ..sources.fields import MASK
from .draws import drawn_from, looked_up
from .maps import Extents
from .operation_lists import MOST_OPERATIONS, OperationList, levels_of, operations_at
from .pixel_operations import multiply_add
from .stage import DataSpec, Stage
from .voxels import Fill

_MOST_BINS = 1000
# A share of the side. It is a hair more, so that a whole number of pixels stays whole.
LARGEST_SHIFT = 150 / 331 * (1 + 3e-7)


def between(first: float, last: float, magnitude: int, bins: int) -> float:
    """Rounded as by `torch.linspace`, which decides a threshold or a shift near a whole number."""
    start, end = np.float32(first), np.float32(last)
    step = (end - start) / np.float32(bins - 1)
    if magnitude < bins // 2:
        return float(multiply_add(step, magnitude, start))
    return float(multiply_add(step, magnitude - bins + 1, end))


def bits_kept(most_lost: int, magnitude: int, bins: int) -> int:
    return round(8 - np.float32(magnitude) / np.float32((bins - 1) / most_lost))


def _outcomes(
    magnitudes: Iterable[int],
    bins: int,
    *,
    shear: float,
    shift: float,
    angle: float,
    gain: float,
    bits: int,
) -> tuple[list[str], list[float]]:
    """Operations and their amounts, all equally likely. The keywords are the strongest changes."""
    outcomes: list[tuple[str, float]] = []
    for magnitude in magnitudes:
        for sign in 1, -1:
            slope, pixels, degrees, change = (
                sign * between(0, most, magnitude, bins) for most in (shear, shift, angle, gain)
            )
            outcomes += {
                **dict.fromkeys(["identity", "auto_contrast", "equalize"], 0.0),
                **dict.fromkeys(["shear_x", "shear_y"], slope),
                **dict.fromkeys(["translate_x", "translate_y"], pixels),
                **dict.fromkeys(["brightness", "saturation", "contrast", "sharpness"], 1 + change),
                "rotate": degrees,
                "posterize": bits_kept(bits, magnitude, bins),
                "solarize": 255 * between(1, 0, magnitude, bins),
            }.items()
    return [name for name, _ in outcomes], [amount for _, amount in outcomes]


@dataclass(eq=False, repr=False)
class _Policy(OperationList):
    interpolation: str = field(default="nearest", kw_only=True)
    fill: Fill | None = field(default=None, kw_only=True)
    bins: int = field(default=31, kw_only=True)

    def __post_init__(self) -> None:
        self.interpolation = warp_filter(self.interpolation)
        levels_of(self.fill)
        if not (isinstance(self.bins, numbers.Integral) and 2 <= self.bins <= _MOST_BINS):
            raise ValueError(f"`bins` is {self.bins!r}; expected an integer, 2 to {_MOST_BINS}.")

    def _operations_at(self, positions: DataNode, names: list[str]) -> DataNode:
        is_plain = self.interpolation == "nearest" and self.fill is None
        return operations_at(positions, names, None if is_plain else self.interpolation)

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        return self if field == MASK else None


@dataclass(eq=False, repr=False)
class TrivialAugmentWide(_Policy):
    """One random operation for each image, at a random one of `bins` magnitudes.

    With an `interpolation` or a `fill` the warps are Pillow's. Else they round as on tensors.

    Example:
        ``Recipe(Decode(), RandomResizedCrop(224), TrivialAugmentWide(), Normalize("imagenet"))``
    """

    def draw(self, x: DataNode, spec: DataSpec) -> dict[str, DataNode]:
        names, amounts = _outcomes(
            range(self.bins), self.bins, shear=0.99, shift=32, angle=135, gain=0.99, bits=6
        )
        positions = drawn_from(range(len(names)), 1)
        return {
            "operations": self._operations_at(positions, names),
            "amounts": looked_up(positions, amounts),
        }


@dataclass(eq=False, repr=False)
class RandAugment(_Policy):
    """That many random operations for each image, at one `magnitude` from 0 to 30.

    The keywords are those of `TrivialAugmentWide`.

    Example:
        ``Recipe(Decode(), RandomResizedCrop(224), RandAugment(2, 9), Normalize("imagenet"))``
    """

    operations: int = 2
    magnitude: int = 9

    def __post_init__(self) -> None:
        super().__post_init__()
        count, most = self.operations, self.bins - 1
        if not (isinstance(count, numbers.Integral) and 0 <= count <= MOST_OPERATIONS):
            raise ValueError(
                f"`operations` is {count!r}; expected an integer from 0 to {MOST_OPERATIONS}."
            )
        if not (isinstance(self.magnitude, numbers.Integral) and 0 <= self.magnitude <= most):
            raise ValueError(
                f"`magnitude` is {self.magnitude!r}; expected an integer, 0 to {most}."
            )

    def draw(self, x: DataNode, spec: DataSpec) -> dict[str, DataNode]:
        names, amounts = _outcomes(
            [self.magnitude], self.bins, shear=0.3, shift=LARGEST_SHIFT, angle=30, gain=0.9, bits=4
        )
        if not self.operations:
            names, amounts = ["identity"], [0]
        positions = drawn_from(range(len(names)), int(max(self.operations, 1)))
        sides, units = Extents(x.shape(), spec.layout).of("HW"), 1
        for axis, translation in enumerate(["translate_y", "translate_x"]):
            is_along = looked_up(positions, [name == translation for name in names])
            units += is_along * (sides[axis] - 1)
        return {
            "operations": self._operations_at(positions, names),
            "amounts": looked_up(positions, amounts) * units,
        }
