"""The `size` of the geometric stages."""

import math
import numbers
from collections.abc import Sequence
from typing import TypeAlias

Size: TypeAlias = int | Sequence[int]
# Of one sample. A mistyped size could ask for any amount of memory.
MOST_PIXELS, _MOST_VOXELS = 10**8, 10**9


def sides_of(size: Size, *, may_have_depth: bool = False) -> list[int]:
    """A number stands for a square."""
    sides = list(size) if isinstance(size, Sequence) else [size, size]
    are_positive = all(isinstance(side, numbers.Integral) and side > 0 for side in sides)
    if not are_positive or not 2 <= len(sides) <= 2 + may_have_depth:
        forms = "(height, width)" + " or (depth, height, width)" * may_have_depth
        raise ValueError(f"`size` is {size!r}; expected a positive integer or {forms}.")
    sides, most = [int(side) for side in sides], MOST_PIXELS if len(sides) == 2 else _MOST_VOXELS
    if math.prod(sides) > most:
        raise ValueError(f"`size` is {size!r}; expected at most {most:,} pixels in all.")
    return sides
