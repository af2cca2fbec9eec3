"""Stages that give some images one colour operation, as torchvision's of the same names do."""

import numbers
from dataclasses import dataclass

from nvidia.dali.data_node import DataNode

from dali_norm._arguments import number

from .operation_lists import OperationList
from .policy import Operation, Policy
from .stage import DataSpec


class _Touch(OperationList):
    moves_pixels = False

    def __post_init__(self) -> None:
        self._operation()

    def _operation(self) -> Operation:
        raise NotImplementedError

    def draw(self, x: DataNode, spec: DataSpec) -> dict[str, DataNode]:
        return Policy(self._operation()).draw(x, spec)


@dataclass(eq=False, repr=False)
class RandomInvert(_Touch):
    """Makes the negative."""

    probability: float = 0.5

    def _operation(self) -> Operation:
        return Operation("invert", 0, self.probability)


@dataclass(eq=False, repr=False)
class RandomEqualize(_Touch):
    """Flattens each channel's histogram."""

    probability: float = 0.5

    def _operation(self) -> Operation:
        return Operation("equalize", 0, self.probability)


@dataclass(eq=False, repr=False)
class RandomAutocontrast(_Touch):
    """Stretches each channel from black to white."""

    probability: float = 0.5

    def _operation(self) -> Operation:
        return Operation("auto_contrast", 0, self.probability)


@dataclass(eq=False, repr=False)
class RandomGrayscale(_Touch):
    """Puts Pillow's "L" in every channel."""

    probability: float = 0.1

    def _operation(self) -> Operation:
        return Operation("grey", 0, self.probability)


@dataclass(eq=False, repr=False)
class RandomPosterize(_Touch):
    """Keeps each level's highest `bits`."""

    bits: int
    probability: float = 0.5

    def _operation(self) -> Operation:
        if not (isinstance(self.bits, numbers.Integral) and 0 <= self.bits <= 8):
            raise ValueError(f"`bits` is {self.bits!r}; expected an integer from 0 to 8.")
        return Operation("posterize", self.bits, self.probability)


@dataclass(eq=False, repr=False)
class RandomSolarize(_Touch):
    """Inverts the levels from `threshold` on, which is on the 0-255 scale."""

    threshold: float
    probability: float = 0.5

    def _operation(self) -> Operation:
        return Operation("solarize", number("threshold", self.threshold), self.probability)


@dataclass(eq=False, repr=False)
class RandomAdjustSharpness(_Touch):
    """A `factor` of 0 smooths, 1 changes nothing, and more sharpens."""

    factor: float
    probability: float = 0.5

    def _operation(self) -> Operation:
        if number("factor", self.factor) < 0:
            raise ValueError(f"`factor` is {self.factor!r}; expected 0 or more.")
        return Operation("sharpness", self.factor, self.probability)
