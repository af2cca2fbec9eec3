"""The named parts of a sample, and their roles.

The image, the mask and the label go through the graph, under the names of their roles. Any other
field is a passenger: a column that follows its samples, and never enters DALI.
"""

import numbers
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from dali_norm._formats.items import is_tensor

from ..terminal import described

IMAGE, MASK, LABEL = "image", "mask", "label"

Column: TypeAlias = Any  # an array or a tensor of numbers, or else a list


def image_fields(files: int) -> list[str]:
    """An image may be several files, which are its channels. The first stands for them all."""
    return [IMAGE, *(f"file {number}" for number in range(2, files + 1))]


def _as_numbers(values: list[Any]) -> np.ndarray | None:
    """None, unless one array holds them all exactly."""
    if isinstance(values[0], str | bytes):
        return None
    try:
        array = np.array(values)
    except (ValueError, TypeError, RuntimeError):  # rows of several lengths
        return None
    is_rounded = array.dtype.kind == "f" and any(
        isinstance(number, numbers.Integral) and int(number) != float(number)
        for number in np.array(values, object).flat
    )
    return array if array.dtype.kind in "buifc" and not is_rounded else None


def _column(name: str, values: Any) -> Column:
    if is_tensor(values) and values.ndim:
        return values.detach().cpu().clone()
    is_unordered = isinstance(values, str | bytes | Mapping | set | frozenset)
    if is_unordered or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0:
        raise TypeError(f"The field {name!r} is {described(values)}; expected a sequence.")
    # A table's rows, where iterating would give its columns' names.
    values = np.asarray(values) if getattr(values, "ndim", 1) > 1 else values
    if isinstance(dtype := getattr(values, "dtype", None), np.dtype) and dtype.kind in "buifc":
        return np.array(values, dtype.newbyteorder("="))
    values = list(values)
    if values and all(is_tensor(value) and value.shape == values[0].shape for value in values):
        return sys.modules["torch"].stack(values).detach().cpu()
    array = _as_numbers(values) if values else None
    return values if array is None else array


def _patched(values: Any, unusable: Collection[int]) -> Any:
    """What those rows lack must not decide the column's type."""
    usable = next((own for row, own in enumerate(values) if row not in unusable), None)
    return [usable if row in unusable else own for row, own in enumerate(values)]


def passengers(
    fields: Mapping[str, Iterable[object]] | None, unusable: Collection[int] = ()
) -> dict[str, Column]:
    """Copies of the columns, with numbers and rows of one length in arrays of their own type."""
    if fields is not None and not hasattr(fields, "items"):
        raise TypeError(f"`fields` is {described(fields)}; expected a dict of columns by name.")
    return {
        name: _column(name, _patched(values, unusable) if unusable else values)
        for name, values in ({} if fields is None else fields).items()
    }


def taken(column: Column, indices: Sequence[int] | np.ndarray) -> Column:
    return [column[index] for index in indices] if isinstance(column, list) else column[indices]
