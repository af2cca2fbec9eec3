"""Labels and the names of classes."""

import numbers
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..terminal import printable

# What PyTorch's losses ignore by default.
PADDING_LABEL = -100
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing", "eval"}
_IMAGES = {"images", "image", "imgs", "img"}
_MASKS = {"masks", "mask", "labels", "annotations", "segmentations"}
_MOST_NUMBERED_CLASSES = 1_000_000

Label = int | float | list[float]


def padding_for(labels: np.ndarray) -> float:
    return np.nan if labels.dtype.kind == "f" else PADDING_LABEL


def class_names(classes: Iterable[object]) -> list[str]:
    if isinstance(classes, str | set | frozenset) or not isinstance(classes, Iterable):
        raise TypeError(f"`classes` is {classes!r}; expected a sequence of names, in their order.")
    names = [str(name) for name in classes]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"`classes` has {twice!r} twice; expected each name once.")
    return names


def _numeric_order_differs(classes: Sequence[str]) -> bool:
    return all(name.isdecimal() for name in classes) and sorted(classes, key=int) != list(classes)


def warn_of_odd_classes(classes: Sequence[str], are_folders: bool) -> None:
    lowered = {name.lower() for name in classes} if are_folders else set()
    if len(lowered & _SPLITS) > 1 or (lowered and lowered <= _SPLITS):
        advice = "look like splits. Give the path of one of them"
    elif lowered & _IMAGES and lowered & _MASKS:
        advice = "look like images and their masks. Give Folder(the images, masks=the masks)"
    elif _numeric_order_differs(classes):
        advice = (
            "are numbers in text order. For their numeric order give classes=sorted(names, key=int)"
        )
    else:
        return
    shown = printable(", ".join(classes[:4]) + ", ..." * (len(classes) > 4))
    warnings.warn(
        f"The classes ({shown}) {advice}; classes= also keeps them as they are.", stacklevel=3
    )


def _refuse(row: int, value: object, expected: str) -> ValueError:
    return ValueError(f"`labels` has {value!r} in row {row}; expected {expected}.")


def _named(rows: list[Any], classes: list[str] | None) -> tuple[list[Label], list[str]]:
    for row, name in enumerate(rows):
        if not isinstance(name, str):
            raise _refuse(row, name, "a name like the others")
    names = sorted({str(name) for name in rows}) if classes is None else classes
    label_of = {name: label for label, name in enumerate(names)}
    for row, name in enumerate(rows):
        if name not in label_of:
            raise _refuse(row, name, "one of `classes`")
    return [label_of[name] for name in rows], names


def _numbered(values: np.ndarray, classes: list[str] | None) -> tuple[list[Label], list[str]]:
    wrong = values == PADDING_LABEL if classes is None else (values < 0) | (values >= len(classes))
    for row in np.flatnonzero(wrong).tolist():
        raise _refuse(row, int(values[row]), "an index into `classes`")
    if classes is None:
        are_indices = values.min() >= 0 and values.max() < _MOST_NUMBERED_CLASSES
        classes = [str(label) for label in range(values.max() + 1)] if are_indices else []
    return values.tolist(), classes


def read_labels(labels: ArrayLike, classes: list[str] | None) -> tuple[list[Label], list[str]]:
    """Names, integers, floats or rows, as labels and the names of their classes."""
    # Iterating over a table would give its columns' names.
    rows = list(np.asarray(labels) if getattr(labels, "ndim", 1) == 2 else labels)  # type: ignore[arg-type]
    if any(isinstance(row, str) for row in rows):
        return _named(rows, classes)
    for row, value in enumerate(rows):
        is_numeric = isinstance(value, numbers.Real) or np.asarray(value).dtype.kind in "buifO"
        if not is_numeric or np.ndim(value) > 1 or np.shape(value) != np.shape(rows[0]):
            raise _refuse(row, value, "a name, a number, or a row as long as the first")
    values = np.array([np.asarray(value).tolist() for value in rows])
    if values.ndim == 1 and values.dtype.kind in "bui":
        return _numbered(values.astype(np.int64), classes)
    floats = np.empty(values.shape, np.float32)
    for row, value in enumerate(values):
        try:
            with np.errstate(over="ignore"):
                floats[row] = value
        except (TypeError, ValueError):
            floats[row] = np.nan
    # NaN marks padding, and is how tables mark a missing value.
    for row in np.flatnonzero(~np.isfinite(floats).reshape(len(rows), -1).all(axis=1)).tolist():
        raise _refuse(row, rows[row], "finite numbers")
    return floats.tolist(), classes or []  # type: ignore[return-value]
