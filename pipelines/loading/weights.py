"""Each file's chance of being drawn."""

from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..sources.source import Source

Weights: TypeAlias = ArrayLike | Literal["balanced"]


def _balanced(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind != "i":
        raise ValueError("`weights` is 'balanced', but the labels are floats; expected classes.")
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return 1 / sizes[classes]


def _given(weights: ArrayLike, source: Source) -> np.ndarray:
    try:
        values = np.asarray(weights).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"`weights` must be 'balanced', or a number for each file: {error}."
        ) from error
    if values.shape not in ((len(source),), (source.listed,)):
        raise ValueError(
            f"`weights` has shape {values.shape}; expected one for each of the {len(source)} files."
        )
    for row in np.flatnonzero(~(np.isfinite(values) & (values >= 0))):
        raise ValueError(
            f"`weights` has {values[row]} in row {row}; expected 0 or more, and finite."
        )
    # A table's column also has the rows that were skipped, or split off.
    return values if len(values) == len(source) else values[source.rows]


def chances_for(weights: Weights | None, source: Source) -> np.ndarray | None:
    if weights is None:
        return None
    is_balanced = isinstance(weights, str) and weights == "balanced"
    values = _balanced(source.label_array) if is_balanced else _given(weights, source)
    if not values.any():
        raise ValueError("`weights` are all 0; expected some file that can be drawn.")
    values = values / values.max()
    return values / values.sum()
