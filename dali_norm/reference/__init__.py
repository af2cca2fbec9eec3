"""The right answers, computed plainly in float64 on the CPU.

Each operator has a function of the same name and keywords. It takes a list of NumPy arrays and
`layout=`, and returns a list. Results stay unrounded float64 unless `dtype` is given. Per-sample
values are passed as `PerSample([...])`.
"""

from collections.abc import Callable
from typing import Any

from .._formulas import Batch
from .._varying import PerSample
from ..ops.batch_norm import batch_norm as _batch_norm
from ..ops.instance_norm import instance_norm as _instance_norm
from ..ops.lrn import lrn as _lrn
from ..ops.mean import mean as _mean
from ..ops.min_max import min_max as _min_max
from ..ops.moments import moments as _moments
from ..ops.normalize import normalize as _normalize
from ..ops.percentile import percentile as _percentile
from ..ops.resample import resample as _resample
from ._accuracy import absolute_error, allowed_error
from ._images import decode, resize
from ._operators import reference_for as _reference_for

normalize: Callable[..., Batch] = _reference_for(_normalize)
min_max: Callable[..., Batch] = _reference_for(_min_max)
instance_norm: Callable[..., Batch] = _reference_for(_instance_norm)
batch_norm: Callable[..., Batch] = _reference_for(_batch_norm)
lrn: Callable[..., Batch] = _reference_for(_lrn)
mean: Callable[..., Batch] = _reference_for(_mean)
moments: Callable[..., tuple[Batch, Batch]] = _reference_for(_moments)
percentile: Callable[..., Any] = _reference_for(_percentile)
resample: Callable[..., Batch] = _reference_for(_resample)

__all__ = [
    "PerSample",
    "absolute_error",
    "allowed_error",
    "batch_norm",
    "decode",
    "instance_norm",
    "lrn",
    "mean",
    "min_max",
    "moments",
    "normalize",
    "percentile",
    "resample",
    "resize",
]
