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
    patches,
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
from .stages.affine import RandomAffine
from .stages.array_decoders import DecodeArray, DecodeBands
from .stages.blurring import GaussianBlur
from .stages.choices import RandomApply, RandomChoice
from .stages.colours import ColorJitter, Grayscale
from .stages.crops import CenterCrop, RandomCrop
from .stages.decoders import Decode, Read
from .stages.erasing import RandomErasing
from .stages.flips import RandomFlip, RandomRot90
from .stages.foreground import CropToForeground
from .stages.intensities import GaussianNoise, RandomGamma, RandomScaleShift
from .stages.mixing import CutMix, MixUp
from .stages.operators import LRN, BatchNorm, InstanceNorm, Mean, MinMax, Moments, Normalize
from .stages.policies import RandAugment, TrivialAugmentWide
from .stages.resizing import RandomResizedCrop, Resize
from .stages.stage import DataSpec, Stage
from .statistics import PRESETS, Statistics

__all__ = [
    "LRN", "PADDING_LABEL", "PRESETS", "Batch", "BatchNorm", "CenterCrop", "ColorJitter",
    "CropToForeground", "CutMix", "DataSpec", "Decode", "DecodeArray", "DecodeBands", "Files",
    "Folder", "GaussianBlur", "GaussianNoise", "Grayscale", "InstanceNorm", "Loader", "Mean",
    "MinMax", "MixUp", "Moments", "Normalize", "RandAugment", "RandomAffine", "RandomApply",
    "RandomChoice", "RandomCrop", "RandomErasing", "RandomFlip", "RandomGamma", "RandomResizedCrop",
    "RandomRot90", "RandomScaleShift", "Read", "Recipe", "Report", "Resize", "Skipped", "Stage",
    "StageResult", "Statistics", "TrivialAugmentWide", "augment", "batch_norm", "check",
    "check_operator", "compute_statistics", "default", "full_depth", "instance_norm", "lrn", "mean",
    "min_max", "moments", "patches", "percentiles", "plot", "pretrained", "standardize", "train",
    "train_strong", "validation", "volumes",
]  # fmt: skip
