"""Stages that choose among torchvision's 14 operations."""

import numbers
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from nvidia.dali.data_node import DataNode

from ..sources.fields import MASK
from .draws import drawn_from, looked_up
from .maps import Extents
from .operation_lists import OperationList, operations_at
from .pixel_operations import multiply_add
from .stage import DataSpec, Stage

_STRONGEST = 30  # magnitudes count from 0
_MOST_OPERATIONS = 100


def _between(first: float, last: float, magnitude: int) -> float:
    """Rounded as by `torch.linspace`, which decides a threshold or a shift near a whole number."""
    start, end = np.float32(first), np.float32(last)
    step = (end - start) / np.float32(_STRONGEST)
    if magnitude < _STRONGEST // 2:
        return float(multiply_add(step, magnitude, start))
    return float(multiply_add(step, magnitude - _STRONGEST, end))


def _outcomes(
    magnitudes: Iterable[int], *, shear: float, shift: float, angle: float, gain: float, bits: int
) -> tuple[list[str], list[float]]:
    """Operations and their amounts, all equally likely. The keywords are the strongest changes."""
    outcomes: list[tuple[str, float]] = []
    for magnitude in magnitudes:
        for sign in 1, -1:
            slope, pixels, degrees, change = (
                sign * _between(0, most, magnitude) for most in (shear, shift, angle, gain)
            )
            outcomes += {
                **dict.fromkeys(["identity", "auto_contrast", "equalize"], 0.0),
                **dict.fromkeys(["shear_x", "shear_y"], slope),
                **dict.fromkeys(["translate_x", "translate_y"], pixels),
                **dict.fromkeys(["brightness", "saturation", "contrast", "sharpness"], 1 + change),
                "rotate": degrees,
                "posterize": round(8 - bits * magnitude / _STRONGEST),
                "solarize": 255 * _between(1, 0, magnitude),
            }.items()
    return [name for name, _ in outcomes], [amount for _, amount in outcomes]


class _Policy(OperationList):
    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        return self if field == MASK else None


@dataclass(eq=False, repr=False)
class TrivialAugmentWide(_Policy):
    """One random operation for each image, at a random magnitude.

    Example:
        ``Recipe(Decode(), RandomResizedCrop(224), TrivialAugmentWide(), Normalize("imagenet"))``
    """

    def draw(self, x: DataNode, spec: DataSpec) -> dict[str, DataNode]:
        names, amounts = _outcomes(
            range(_STRONGEST + 1), shear=0.99, shift=32, angle=135, gain=0.99, bits=6
        )
        positions = drawn_from(range(len(names)), 1)
        return {
            "operations": operations_at(positions, names),
            "amounts": looked_up(positions, amounts),
        }


@dataclass(eq=False, repr=False)
class RandAugment(_Policy):
    """That many random operations for each image, at one `magnitude` from 0 to 30.

    Example:
        ``Recipe(Decode(), RandomResizedCrop(224), RandAugment(2, 9), Normalize("imagenet"))``
    """

    operations: int = 2
    magnitude: int = 9

    def __post_init__(self) -> None:
        count = self.operations
        if not (isinstance(count, numbers.Integral) and 0 <= count <= _MOST_OPERATIONS):
            raise ValueError(
                f"`operations` is {count!r}; expected an integer from 0 to {_MOST_OPERATIONS}."
            )
        if not (isinstance(self.magnitude, numbers.Integral) and 0 <= self.magnitude <= _STRONGEST):
            raise ValueError(f"`magnitude` is {self.magnitude!r}; expected an integer, 0 to 30.")

    def draw(self, x: DataNode, spec: DataSpec) -> dict[str, DataNode]:
        # A share of the side. It is a hair more, so that a whole number of pixels stays whole.
        shift = 150 / 331 * (1 + 3e-7)
        names, amounts = _outcomes(
            [self.magnitude], shear=0.3, shift=shift, angle=30, gain=0.9, bits=4
        )
        if not self.operations:
            names, amounts = ["identity"], [0]
        positions = drawn_from(range(len(names)), int(max(self.operations, 1)))
        sides, units = Extents(x.shape(), spec.layout).of("HW"), 1
        for axis, translation in enumerate(["translate_y", "translate_x"]):
            is_along = looked_up(positions, [name == translation for name in names])
            units += is_along * (sides[axis] - 1)
        return {
            "operations": operations_at(positions, names),
            "amounts": looked_up(positions, amounts) * units,
        }
