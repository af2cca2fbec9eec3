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
from .recipes.finding import convert
from .recipes.ready import (
    batch_norm,
    default,
    full_depth,
    instance_norm,
    lrn,
    mean,
    min_max,
    moments,
    multi_crop,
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
from .sources.samples import Samples
from .sources.shards import Shards
from .sources.skipping import Skipped
from .stages.affine import RandomAffine, RandomRotation
from .stages.array_decoders import DecodeArray, DecodeBands
from .stages.blurring import GaussianBlur
from .stages.choices import RandomApply, RandomChoice
from .stages.colours import RGB, ColorJitter, Grayscale
from .stages.composing import Compose, Views
from .stages.crops import CenterCrop, CenterCropOrPad, RandomCrop
from .stages.decoders import Decode, Read
from .stages.erasing import RandomErasing
from .stages.flips import RandomFlip, RandomRot90
from .stages.foreground import CropToForeground
from .stages.intensities import GaussianNoise, RandomGamma, RandomScaleShift
from .stages.mixing import CutMix, MixUp
from .stages.operators import LRN, BatchNorm, InstanceNorm, Mean, MinMax, Moments, Normalize
from .stages.padding import Pad
from .stages.perspective import RandomPerspective
from .stages.policies import RandAugment, TrivialAugmentWide
from .stages.policy import Operation, Policy
from .stages.random_sizes import RandomResize, RandomShortestSize, ScaleJitter
from .stages.resizing import RandomResizedCrop, Resize, ResizeKeepingRatio
from .stages.stage import DataSpec, Stage
from .stages.touches import (
    RandomAdjustSharpness,
    RandomAutocontrast,
    RandomEqualize,
    RandomGrayscale,
    RandomInvert,
    RandomPosterize,
    RandomSolarize,
)
from .statistics import PRESETS, Statistics

__all__ = [
    "LRN", "PADDING_LABEL", "PRESETS", "RGB", "Batch", "BatchNorm", "CenterCrop", "CenterCropOrPad",
    "ColorJitter", "Compose", "CropToForeground", "CutMix", "DataSpec", "Decode", "DecodeArray",
    "DecodeBands", "Files", "Folder", "GaussianBlur", "GaussianNoise", "Grayscale", "InstanceNorm",
    "Loader", "Mean", "MinMax", "MixUp", "Moments", "Normalize", "Operation", "Pad", "Policy",
    "RandAugment", "RandomAdjustSharpness", "RandomAffine", "RandomApply", "RandomAutocontrast",
    "RandomChoice", "RandomCrop", "RandomEqualize", "RandomErasing", "RandomFlip", "RandomGamma",
    "RandomGrayscale", "RandomInvert", "RandomPerspective", "RandomPosterize", "RandomResize",
    "RandomResizedCrop", "RandomRot90", "RandomRotation", "RandomScaleShift", "RandomShortestSize",
    "RandomSolarize", "Read", "Recipe", "Report", "Resize", "ResizeKeepingRatio", "Samples",
    "ScaleJitter", "Shards", "Skipped", "Stage", "StageResult", "Statistics", "TrivialAugmentWide",
    "Views", "augment", "batch_norm", "check", "check_operator", "compute_statistics", "convert",
    "default", "full_depth", "instance_norm", "lrn", "mean", "min_max", "moments", "multi_crop",
    "patches", "percentiles", "plot", "pretrained", "standardize", "train", "train_strong",
    "validation", "volumes",
]  # fmt: skip
