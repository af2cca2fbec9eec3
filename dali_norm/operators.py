"""Where the first release defined its operators. Programs may still import them from here."""

from ._types import Axes, Bounds
from .backends import Backend
from .ops.batch_norm import batch_norm
from .ops.instance_norm import instance_norm
from .ops.lrn import lrn
from .ops.mean import mean
from .ops.min_max import min_max
from .ops.moments import moments
from .ops.normalize import normalize

__all__ = [
    "Axes",
    "Backend",
    "Bounds",
    "batch_norm",
    "instance_norm",
    "lrn",
    "mean",
    "min_max",
    "moments",
    "normalize",
]
