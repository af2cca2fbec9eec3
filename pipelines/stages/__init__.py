"""The steps that recipes are made of."""

from .crops import CenterCrop, RandomCrop
from .flips import RandomFlip
from .inputs import Decode, DecodeArray, DecodeBands, Read
from .operators import LRN, BatchNorm, InstanceNorm, Mean, MinMax, Moments, Normalize
from .resizing import RandomResizedCrop, Resize
from .stage import DataSpec, Stage

__all__ = [
    "LRN", "BatchNorm", "CenterCrop", "DataSpec", "Decode", "DecodeArray", "DecodeBands",
    "InstanceNorm", "Mean", "MinMax", "Moments", "Normalize", "RandomCrop", "RandomFlip",
    "RandomResizedCrop", "Read", "Resize", "Stage",
]  # fmt: skip
