"""Checks of the arguments that several stages take."""

import numbers
from typing import TypeAlias

import numpy as np

Range: TypeAlias = tuple[float, float]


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
