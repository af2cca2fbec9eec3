"""Ready DALI pipelines that can prove their output, for folders as people keep them."""

from .checking.checker import check
from .checking.operator_checker import check_operator
from .checking.report import Report, StageResult
from .loading.batch import Batch
from .loading.loader import Loader
from .measuring.statistics import compute_statistics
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
    percentiles,
    standardize,
    train,
    train_strong,
    validation,
    volumes,
)
from .recipes.recipe import Recipe
from .sources.files import Files
from .sources.folder import Folder
from .sources.labels import PADDING_LABEL
from .sources.skipping import Skipped
from .stages.choices import RandomApply, RandomChoice
from .stages.colours import ColorJitter, Grayscale
from .stages.crops import CenterCrop, RandomCrop
from .stages.decoders import Decode, DecodeArray, DecodeBands, Read
from .stages.erasing import RandomErasing
from .stages.flips import RandomFlip
from .stages.mixing import CutMix, MixUp
from .stages.operators import LRN, BatchNorm, InstanceNorm, Mean, MinMax, Moments, Normalize
from .stages.policies import RandAugment, TrivialAugmentWide
from .stages.resizing import RandomResizedCrop, Resize
from .stages.stage import DataSpec, Stage
from .statistics import PRESETS, Statistics

__all__ = [
    "LRN", "PADDING_LABEL", "PRESETS", "Batch", "BatchNorm", "CenterCrop", "ColorJitter", "CutMix",
    "DataSpec", "Decode", "DecodeArray", "DecodeBands", "Files", "Folder", "Grayscale",
    "InstanceNorm", "Loader", "Mean", "MinMax", "MixUp", "Moments", "Normalize", "RandAugment",
    "RandomApply", "RandomChoice", "RandomCrop", "RandomErasing", "RandomFlip", "RandomResizedCrop",
    "Read", "Recipe", "Report", "Resize", "Skipped", "Stage", "StageResult", "Statistics",
    "TrivialAugmentWide", "augment", "batch_norm", "check", "check_operator", "compute_statistics",
    "default", "full_depth", "instance_norm", "lrn", "mean", "min_max", "moments", "percentiles",
    "plot", "pretrained", "standardize", "train", "train_strong", "validation", "volumes",
]  # fmt: skip
