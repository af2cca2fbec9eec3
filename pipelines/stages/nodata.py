"""Keeps no-data out of a filter.

A pixel is no-data where its nearest source is. The others average the valid pixels alone.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from nvidia.dali import fn, math, types
from nvidia.dali.data_node import DataNode

import dali_norm as dn
from dali_norm._varying import finite_flags

from .stage import DataSpec


def _least_weight(interpolation: str) -> float:
    """Negative lobes can cancel the valid pixels' weight. The nearest then makes up the rest."""
    return 0.25 if interpolation in ("bicubic", "lanczos") else 1e-20


def zero_filled(x: DataNode, is_valid: DataNode, spec: DataSpec) -> DataNode:
    return dn.normalize(x, mean=0, stddev=1, mask=is_valid, backend=spec.operator_backend)


def around_nodata(
    x: DataNode,
    spec: DataSpec,
    filtered: Callable[[DataNode], DataNode],
    nearest: DataNode,
    interpolation: str,
) -> DataNode:
    """`filtered` takes float32 and fills with 0. `nearest` has the true fill."""
    is_valid = finite_flags(x)
    sums, weights = (
        filtered(zero_filled(x, is_valid, spec)),
        filtered(fn.cast(is_valid, dtype=types.FLOAT)),
    )
    nearest = fn.cast(nearest, dtype=types.FLOAT)
    y = nearest + (sums - weights * nearest) / math.max(weights, _least_weight(interpolation))
    return y if spec.dtype == types.FLOAT else fn.cast(y, dtype=spec.dtype)


def true_around_nodata(
    x: np.ndarray,
    filtered: Callable[[np.ndarray], np.ndarray],
    nearest: np.ndarray,
    interpolation: str,
) -> np.ndarray:
    is_valid, least = np.isfinite(x), _least_weight(interpolation)
    weights = filtered(is_valid.astype(np.float32))
    lacking = np.maximum(least - weights, 0)
    with np.errstate(invalid="ignore"):
        y = (filtered(np.where(is_valid, x, np.float32(0))) + lacking * nearest) / (
            weights + lacking
        )
    return np.where(np.isfinite(nearest), y, np.nan)


def as_plain_floats(spec: DataSpec) -> DataSpec:
    """Of what `filtered` is given."""
    return replace(spec, dtype=types.FLOAT, has_nodata=False)
