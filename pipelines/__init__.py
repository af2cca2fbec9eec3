"""Ready DALI pipelines that can prove their output, for folders as people keep them."""

from .augmenting import augment
from .checker import check
from .folder import Folder
from .geometry_stages import CenterCrop, RandomFlip, RandomResizedCrop, Resize
from .input_stages import Decode, DecodeArray, Read
from .loader import PADDING_LABEL, Batch, Loader
from .measuring import compute_statistics
from .operator_stages import LRN, BatchNorm, InstanceNorm, Mean, MinMax, Moments, Normalize
from .pictures import plot
from .ready import (
    batch_norm,
    default,
    full_depth,
    instance_norm,
    lrn,
    mean,
    min_max,
    moments,
    standardize,
    train,
    validation,
    volumes,
)
from .recipe import Recipe
from .report import Report, StageResult
from .scan import Skipped
from .stage import DataSpec, Stage
from .statistics import PRESETS, Statistics

__all__ = [
    "LRN",
    "PADDING_LABEL",
    "PRESETS",
    "Batch",
    "BatchNorm",
    "CenterCrop",
    "DataSpec",
    "Decode",
    "DecodeArray",
    "Folder",
    "InstanceNorm",
    "Loader",
    "Mean",
    "MinMax",
    "Moments",
    "Normalize",
    "RandomFlip",
    "RandomResizedCrop",
    "Read",
    "Recipe",
    "Report",
    "Resize",
    "Skipped",
    "Stage",
    "StageResult",
    "Statistics",
    "augment",
    "batch_norm",
    "check",
    "compute_statistics",
    "default",
    "full_depth",
    "instance_norm",
    "lrn",
    "mean",
    "min_max",
    "moments",
    "plot",
    "standardize",
    "train",
    "validation",
    "volumes",
]
