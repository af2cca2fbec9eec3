"""Normalization operators for NVIDIA DALI pipelines."""

from . import reference
from .backends import NumbaBackend
from .backends.library import PluginUnavailableError, plugin_path
from .operators import batch_norm, instance_norm, lrn, mean, min_max, moments, normalize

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
    "plugin_path",
    "reference",
]
