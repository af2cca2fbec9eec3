"""Each file's chance of being drawn."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..sources.source import Source

Weights: TypeAlias = ArrayLike | str


def _balanced(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind != "i":
        raise ValueError("`weights` is 'balanced', but the labels are floats; expected classes.")
    if 0 <= labels.min() <= labels.max() < len(labels):  # a tenth of the time of sorting
        return (1 / np.maximum(np.bincount(labels), 1))[labels]
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return 1 / sizes[classes]


def _given(weights: ArrayLike, source: Source) -> np.ndarray:
    try:
        is_tensor = hasattr(weights, "double")  # NumPy lacks some of PyTorch's types
        values = np.asarray(weights.double() if is_tensor else weights).astype(np.float64)  # type: ignore[union-attr]
    except (TypeError, ValueError) as error:
        raise ValueError(f"`weights` must be a number for each file: {error}.") from error
    if values.shape != (len(source),):
        raise ValueError(
            f"`weights` has shape {values.shape}; expected one for each of the {len(source)} "
            "files. For a table's column, give Files(..., fields={'w': column}) and weights='w'."
        )
    for row in np.flatnonzero(~(np.isfinite(values) & (values >= 0))):
        raise ValueError(
            f"`weights` has {values[row]} in row {row}; expected 0 or more, and finite."
        )
    return values


def chances_for(weights: Weights | None, source: Source) -> np.ndarray | None:
    if weights is None:
        return None
    if not isinstance(weights, str):
        values = _given(weights, source)
    elif weights in source.fields:
        values = _given(source.fields[weights], source)
    elif weights == "balanced":
        values = _balanced(source.label_array)
    else:
        names = ", ".join(map(repr, ["balanced", *source.fields]))
        raise ValueError(f"`weights` is {weights!r}; expected numbers, or one of {names}.")
    if not values.any():
        raise ValueError("`weights` are all 0; expected some file that can be drawn.")
    values /= values.max()
    values /= values.sum()
    return values
