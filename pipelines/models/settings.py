"""What the libraries' configurations have in common."""

import numbers
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..stages.stage import Stage

Settings: TypeAlias = Mapping[str, Any]


class Preprocessing(NamedTuple):
    """The geometric stages, and the statistics that follow them, on the 0-255 scale."""

    stages: list[Stage]
    mean: np.ndarray
    stddev: np.ndarray


def cannot_follow(name: str, value: object, expected: object) -> ValueError:
    return ValueError(
        f"The model's `{name}` is {value!r}, which cannot be followed; expected {expected}."
    )


def one_of(name: str, value: Any, choices: Collection[Any]) -> Any:
    if value not in list(choices):
        raise cannot_follow(name, value, " or ".join(map(repr, choices)))
    return value


def by_channel(name: str, value: Any) -> np.ndarray:
    values = np.ravel(value)
    if values.dtype.kind not in "uif" or len(values) not in (1, 3) or not np.isfinite(values).all():
        raise cannot_follow(name, value, "one number, or three")
    return values.astype(float)


def positive(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < np.inf:
        raise cannot_follow(name, value, "a positive number")
    return float(value)
