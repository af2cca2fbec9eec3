"""Normalization operators for NVIDIA DALI pipelines."""

from . import reference
from .backends import NumbaBackend
from .backends.library import PluginUnavailableError, plugin_path
from .ops.batch_norm import batch_norm
from .ops.instance_norm import instance_norm
from .ops.lrn import lrn
from .ops.mean import mean
from .ops.min_max import min_max
from .ops.moments import moments
from .ops.normalize import normalize
from .ops.percentile import percentile
from .ops.resample import resample

__all__ = [
    "NumbaBackend",
    "PluginUnavailableError",
    "batch_norm",
    "instance_norm",
    "lrn",
    "mean",
    "min_max",
    "moments",
    "normalize",
    "percentile",
    "plugin_path",
    "reference",
    "resample",
]
