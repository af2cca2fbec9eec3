"""The accuracy that the operators promise, and a comparison that NaN cannot slip through."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._slabs import LARGE, slabs


def allowed_error(
    expected: np.ndarray, dtype: DTypeLike, *, scale: ArrayLike = 1, shift: ArrayLike = 0
) -> np.ndarray:
    """Per element, for an output of NumPy type `dtype` and the unrounded reference `expected`."""
    expected = np.asarray(expected)
    if expected.size > LARGE and np.ndim(scale) == np.ndim(shift) == 0:
        allowed = np.empty(expected.shape, np.float32)
        for slab in slabs(expected.shape):
            allowed[slab] = _allowed(expected[slab], dtype, scale, shift)
        return allowed
    return _allowed(expected, dtype, scale, shift)


def _allowed(
    expected: np.ndarray, dtype: DTypeLike, scale: ArrayLike, shift: ArrayLike
) -> np.ndarray:
    size = np.abs(np.nan_to_num(expected.astype(np.float64), posinf=0, neginf=0))
    allowed = 1e-5 * (np.abs(scale) + np.abs(shift) + size)
    if np.dtype(dtype) == np.float16:
        return allowed + np.maximum(np.ldexp(1.0, np.frexp(size)[1] - 11) * (size > 0), 2.0**-24)
    return allowed + 0.5 if np.dtype(dtype).kind in "ui" else allowed


def absolute_error(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Per element, and never NaN: infinite where only one side is NaN.

    `expected` is first brought into the range of `actual`'s type, as an operator would.
    """
    if actual.shape != np.shape(expected):
        raise ValueError(f"The shape is {actual.shape}; expected {np.shape(expected)}.")
    expected = np.asarray(expected, dtype=np.float64)
    with np.errstate(all="ignore"):
        if actual.dtype.kind in "ui":
            limits = np.iinfo(actual.dtype)
            expected = np.clip(np.where(np.isnan(expected), 0, expected), limits.min, limits.max)
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        same |= np.isinf(actual) & (actual == expected.astype(actual.dtype))
        error = np.abs(actual - expected)
    return np.where(same, 0, np.where(np.isnan(error), np.inf, error))
