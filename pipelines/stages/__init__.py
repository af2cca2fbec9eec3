"""The steps that recipes are made of."""

from .choices import RandomApply, RandomChoice
from .colours import ColorJitter, Grayscale
from .crops import CenterCrop, RandomCrop
from .erasing import RandomErasing
from .flips import RandomFlip
from .inputs import Decode, DecodeArray, DecodeBands, Read
from .mixing import CutMix, MixUp
from .operators import LRN, BatchNorm, InstanceNorm, Mean, MinMax, Moments, Normalize
from .policies import RandAugment, TrivialAugmentWide
from .resizing import RandomResizedCrop, Resize
from .stage import DataSpec, Stage

__all__ = [
    "LRN", "BatchNorm", "CenterCrop", "ColorJitter", "CutMix", "DataSpec", "Decode", "DecodeArray",
    "DecodeBands", "Grayscale", "InstanceNorm", "Mean", "MinMax", "MixUp", "Moments", "Normalize",
    "RandAugment", "RandomApply", "RandomChoice", "RandomCrop", "RandomErasing", "RandomFlip",
    "RandomResizedCrop", "Read", "Resize", "Stage", "TrivialAugmentWide",
]  # fmt: skip
