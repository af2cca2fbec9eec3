"""Labels and the names of classes."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from dali_norm._limits import loses_detail_in_float32

from ..terminal import described, printable, warn

# What PyTorch's losses ignore by default.
PADDING_LABEL = -100
_MOST_NUMBERED_CLASSES = 1_000_000

Labels: TypeAlias = list[Any] | np.ndarray  # integers, floats or rows of floats


def class_names(classes: Iterable[object]) -> list[str]:
    if isinstance(classes, str | set | frozenset) or not isinstance(classes, Iterable):
        raise TypeError(f"`classes` is {classes!r}; expected a sequence of names, in their order.")
    names = [str(name) for name in classes]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"`classes` has {twice!r} twice; expected each name once.")
    return names


def warn_of_text_order(classes: Sequence[str]) -> None:
    if all(name.isdecimal() for name in classes) and sorted(classes, key=int) != list(classes):
        shown = printable(", ".join(classes[:4]) + ", ..." * (len(classes) > 4))
        warn(
            f"The classes ({shown}) are numbers in text order, as in ImageFolder. For their "
            "numeric order give classes=sorted(names, key=int); classes= can also keep this one."
        )


def _refuse(row: int, value: object, expected: str) -> ValueError:
    return ValueError(f"`labels` has {described(value)} in row {row}; expected {expected}.")


def _named(rows: list[Any], classes: list[str] | None) -> tuple[np.ndarray, list[str]]:
    for row, name in enumerate(rows) if set(map(type, rows)) != {str} else ():
        if not isinstance(name, str):
            raise _refuse(row, name, "a name like the others")
    present = set(rows)
    names = sorted(map(str, present)) if classes is None else classes
    label_of = {name: label for label, name in enumerate(names)}
    for row, name in enumerate(rows) if not present <= label_of.keys() else ():
        if name not in label_of:
            raise _refuse(row, name, "one of `classes`")
    return np.fromiter(map(label_of.__getitem__, rows), np.int64, len(rows)), names


def _numbered(values: np.ndarray, classes: list[str] | None) -> tuple[np.ndarray, list[str]]:
    wrong = values == PADDING_LABEL if classes is None else (values < 0) | (values >= len(classes))
    for row in np.flatnonzero(wrong).tolist():
        raise _refuse(row, int(values[row]), "an index into `classes`")
    if classes is None:
        are_indices = values.min() >= 0 and values.max() < _MOST_NUMBERED_CLASSES
        classes = [str(label) for label in range(values.max() + 1)] if are_indices else []
    return values.astype(np.int64, copy=False), classes


def _as_array(rows: list[Any]) -> np.ndarray:
    kinds = set(map(type, rows))
    if kinds == {float} or (kinds == {int} and -(2**63) <= min(rows) <= max(rows) < 2**63):
        return np.array(rows)
    for row, value in enumerate(rows):
        is_numeric = isinstance(value, numbers.Real) or np.asarray(value).dtype.kind in "buifO"
        if not is_numeric or np.ndim(value) > 1 or np.shape(value) != np.shape(rows[0]):
            raise _refuse(row, value, "a name, a number, or a row as long as the first")
        if isinstance(value, numbers.Integral) and not -(2**63) <= int(value) < 2**63:
            raise _refuse(row, int(value), "an integer that int64 holds")
    return np.array([np.asarray(value).tolist() for value in rows])


def read_labels(labels: ArrayLike, classes: list[str] | None) -> tuple[np.ndarray, list[str]]:
    """Names, integers, floats or rows, as labels and the names of their classes."""
    is_numeric = getattr(getattr(labels, "dtype", None), "kind", "O") in "bif"
    if is_numeric and isinstance(labels.dtype, np.dtype) and np.ndim(labels) in (1, 2):  # type: ignore[union-attr]
        rows: Any = np.asarray(labels)
        values = rows
    else:
        # Iterating over a table would give its columns' names.
        rows = list(np.asarray(labels) if getattr(labels, "ndim", 1) == 2 else labels)  # type: ignore[arg-type]
        if any(issubclass(kind, str) for kind in set(map(type, rows))):
            return _named(rows, classes)
        values = _as_array(rows)
    if values.ndim == 1 and values.dtype.kind in "bui":
        return _numbered(values.astype(np.int64), classes)
    floats = np.empty(values.shape, np.float32)
    for row, value in enumerate(values) if values.dtype.kind == "O" else [(..., values)]:
        try:
            with np.errstate(over="ignore"):
                floats[row] = value
        except (TypeError, ValueError):
            floats[row] = np.nan
    # NaN is how tables mark a missing value.
    for row in np.flatnonzero(~np.isfinite(floats).reshape(len(rows), -1).all(axis=1)).tolist():
        raise _refuse(row, rows[row], "finite numbers")
    # A column of integers becomes floats in pandas, once it has had a missing value.
    if classes and floats.ndim == 1 and (floats == np.rint(floats)).all():
        return _numbered(floats.astype(np.float64), classes)
    for column in np.atleast_2d(values.astype(np.float64).T):
        if loses_detail_in_float32(column):
            raise ValueError(
                f"`labels` has values near {column[0]:.6g} that lose their detail as float32; "
                "subtract their offset first."
            )
    return floats, classes or []


def labels_beside(
    values: list[Any],
    reasons: dict[int, str],
    classes: list[str] | None,
    noun: str,
    known: Sequence[str] | None = None,
) -> tuple[np.ndarray, list[str]]:
    """As `read_labels`, where a sample with None joins the unusable ones in `reasons`.

    `known` are the data's own names for its integers, which serve if they fit.
    """
    missing = (
        [n for n, own in enumerate(values) if own is None]
        if type(None) in set(map(type, values))
        else []
    )
    for row in missing:
        reasons.setdefault(row, f"it has no {noun}")
    stand_in = next((own for own in values if own is not None), 0)
    for row in missing:
        values[row] = stand_in
    labels, names = read_labels(values, classes)
    is_numbered = labels.dtype.kind == "i" and classes is None and not isinstance(stand_in, str)
    if (
        is_numbered
        and isinstance(known, list | tuple)
        and 0 <= labels.min() <= labels.max() < len(known)
    ):
        names = list(map(str, known))
    return labels, names
