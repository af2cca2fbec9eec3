"""Checks of the arguments that several stages and commands take."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from dali_norm._arguments import choice

Range: TypeAlias = tuple[float, float]
Size: TypeAlias = int | Sequence[int]
# Of one sample. A mistyped size could ask for any amount of memory.
MOST_PIXELS, _MOST_VOXELS = 10**8, 10**9
# Past these, DALI or NumPy would abort, wrap around or take all the memory.
_MOST = {
    "batch_size": 2**20,
    "local_views": 1000,
    "num_threads": 256,
    "repeats": 1000,
    "workers": 256,
    "classes": 10**7,
    "variants": 10**6,
    "seed": 2**63 - 1,
    "epoch": 2**32 - 1,
}


def integer(name: str, value: int, least: int) -> int:
    """The value as Python's own integer. Some names have an upper limit too."""
    if not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"`{name}` is {value!r}; expected an integer, {least} or more.")
    if value > _MOST.get(name, value):
        raise ValueError(f"`{name}` is {value}; expected at most {_MOST[name]:,}.")
    return int(value)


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


def require_probability(name: str, value: float) -> None:
    if not (isinstance(value, numbers.Real) and 0 <= value <= 1):
        raise ValueError(f"`{name}` is {value!r}; expected 0 to 1.")


def is_range(pair: object, least: float = 0, most: float = np.inf) -> bool:
    """Whether it is (low, high), finite and within those bounds."""
    values = np.array(pair, object)
    if values.shape != (2,) or not all(isinstance(n, numbers.Real) for n in values):
        return False
    return least <= values[0] <= values[1] <= most and values[1] < np.inf


def require_box_ranges(scale: Range, ratio: Range) -> None:
    for name, pair in ("scale", scale), ("ratio", ratio):
        if not is_range(pair):
            raise ValueError(f"`{name}` is {pair!r}; expected (low, high), neither negative.")
    if ratio[0] == 0:
        raise ValueError(f"`ratio` is {ratio!r}; expected positive numbers.")


def range_of(name: str, value: object, most: float = 1e30) -> Range:
    """A number stands for as much in either direction."""
    pair: Any = (-value, value) if isinstance(value, numbers.Real) else value
    if not is_range(pair, -most, most):
        bound = f", within {most:g} of 0" * (most < 1e30)
        raise ValueError(
            f"`{name}` is {value!r}; expected a number of 0 or more, or (low, high){bound}."
        )
    return pair[0], pair[1]


def amounts_of(name: str, value: object, most: float = 1e30) -> Range:
    """A number stands for itself."""
    pair: Any = (value, value) if isinstance(value, numbers.Real) else value
    if not is_range(pair, 0, most):
        bound = f" to {most:g}" if most < 1e30 else " on"
        raise ValueError(f"`{name}` is {value!r}; expected a number or (low, high), from 0{bound}.")
    return pair[0], pair[1]


def per_spatial_axis(name: str, value: object, least: int, most: int, axes: str = "") -> list[int]:
    """One integer, or one for each of two or three axes: those of `axes`, once they are known."""
    given = np.array(value, object)
    are_whole = all(isinstance(n, numbers.Integral) and least <= int(n) <= most for n in given.flat)
    if not are_whole or given.shape not in [(), *([(len(axes),)] if axes else [(2,), (3,)])]:
        raise ValueError(
            f"`{name}` is {value!r}; expected an integer from {least} to {most}, or one for each "
            + (f"of the data's spatial axes, {axes}." if axes else "spatial axis.")
        )
    return list(map(int, np.broadcast_to(given, len(axes) or given.size)))


def warp_filter(interpolation: object) -> str:
    """torchvision's InterpolationMode holds the same names."""
    name: Any = getattr(interpolation, "value", interpolation)
    return choice("interpolation", name, ("nearest", "bilinear", "bicubic"))


def shares_of(weights: Sequence[float] | None, count: int) -> list[float]:
    """They add up to 1."""
    values = np.ones(count) if weights is None else np.asarray(weights)
    are_numbers = values.shape == (count,) and values.dtype.kind in "uif"
    if not (are_numbers and values.min() >= 0 and 0 < values.sum() < np.inf):
        raise ValueError(
            f"`weights` is {weights!r}; expected {count} numbers, none negative and not all 0."
        )
    return (values / values.sum()).tolist()
