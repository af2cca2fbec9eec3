"""The right answers, computed plainly in float64 on the CPU.

Each operator has a function of the same name and keywords. It takes a list of NumPy arrays and
`layout=`, and returns a list. Results stay unrounded float64 unless `dtype` is given. Per-sample
values are passed as `PerSample([...])`.
"""

from .. import operators as _public
from .._arguments import PerSample
from ._accuracy import absolute_error, allowed_error
from ._images import decode, resize
from ._operators import reference_for as _reference_for

normalize = _reference_for(_public.normalize)
min_max = _reference_for(_public.min_max)
instance_norm = _reference_for(_public.instance_norm)
batch_norm = _reference_for(_public.batch_norm)
lrn = _reference_for(_public.lrn)
mean = _reference_for(_public.mean)
moments = _reference_for(_public.moments)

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
    "resize",
]
