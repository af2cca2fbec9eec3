"""Ready DALI pipelines that can prove their output, for folders as people keep them."""

from . import _released_paths
from .checking.checker import check
from .checking.report import Report, StageResult
from .loading.loader import PADDING_LABEL, Batch, Loader
from .models.pretrained import pretrained
from .previews.augmenting import augment
from .previews.pictures import plot
from .recipes.ready import (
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
from .recipes.recipe import Recipe
from .sources.files import Files
from .sources.folder import Folder
from .sources.scan import Skipped
from .stages.crops import CenterCrop, RandomCrop
from .stages.flips import RandomFlip
from .stages.inputs import Decode, DecodeArray, DecodeBands, Read
from .stages.operators import LRN, BatchNorm, InstanceNorm, Mean, MinMax, Moments, Normalize
from .stages.resizing import RandomResizedCrop, Resize
from .stages.stage import DataSpec, Stage
from .statistics.measuring import compute_statistics
from .statistics.values import PRESETS, Statistics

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
    "DecodeBands",
    "Files",
    "Folder",
    "InstanceNorm",
    "Loader",
    "Mean",
    "MinMax",
    "Moments",
    "Normalize",
    "RandomCrop",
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
    "pretrained",
    "standardize",
    "train",
    "validation",
    "volumes",
]

_released_paths.add_to(__name__)
