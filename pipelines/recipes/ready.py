"""Ready recipes."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from nvidia.dali import types

from ..arguments import Range, Size, integer, sides_of
from ..stages import operators
from ..stages.affine import RandomAffine
from ..stages.array_decoders import DecodeArray, DecodeBands
from ..stages.blurring import GaussianBlur
from ..stages.choices import RandomApply, RandomChoice
from ..stages.colours import ColorJitter
from ..stages.composing import Compose, Views
from ..stages.crops import CenterCrop, RandomCrop
from ..stages.decoders import Decode
from ..stages.erasing import RandomErasing
from ..stages.flips import RandomFlip
from ..stages.foreground import CropToForeground
from ..stages.intensities import GaussianNoise, RandomGamma
from ..stages.mixing import CutMix, MixUp
from ..stages.operators import Keyword, Normalize
from ..stages.policies import TrivialAugmentWide
from ..stages.resizing import RandomResizedCrop, Resize
from ..stages.stage import Stage
from ..stages.touches import RandomGrayscale, RandomSolarize
from ..statistics import Statistics
from .recipe import Recipe

Supplied = Statistics | str | os.PathLike | None
Shape = tuple[int, int] | None


def _resized(size: Shape) -> list[Stage]:
    return [] if size is None else [Resize(size)]


def _on_images(last: Stage, size: Shape, bits: int | None = None) -> Recipe:
    return Recipe(Decode(bits), *_resized(size), last)


def _per_channel(
    statistics: Supplied, dtype: types.DALIDataType, flip_probability: float = 0
) -> Normalize:
    to_chw = {"axis_names": "HW", "output_layout": "CHW", "dtype": dtype}
    return Normalize(statistics, flip_probability=flip_probability, **to_chw)


def default(
    size: Shape = (224, 224),
    *,
    statistics: Supplied = None,
    dtype: types.DALIDataType = types.FLOAT,
) -> Recipe:
    """Resizes, then normalizes each channel to CHW, by default with the image's own statistics."""
    return _on_images(_per_channel(statistics, dtype=dtype), size)


def train(
    size: Size = 224,
    *,
    scale: tuple[float, float] = (0.08, 1.0),
    ratio: tuple[float, float] = (3 / 4, 4 / 3),
    interpolation: str = "bilinear",
    statistics: Supplied = "imagenet",
    dtype: types.DALIDataType = types.FLOAT,
    decode: Decode | None = None,
) -> Recipe:
    """Random resized crop, random flip, and normalization to CHW."""
    crop = RandomResizedCrop(size, scale, ratio, interpolation=interpolation)
    normalize = _per_channel(statistics, flip_probability=0.5, dtype=dtype)
    return Recipe(decode or Decode(), crop, normalize)


def train_strong(
    size: Size = 224,
    *,
    scale: tuple[float, float] = (0.08, 1.0),
    ratio: tuple[float, float] = (3 / 4, 4 / 3),
    interpolation: str = "bilinear",
    statistics: Supplied = "imagenet",
    dtype: types.DALIDataType = types.FLOAT,
    decode: Decode | None = None,
) -> Recipe:
    """torchvision's V2 recipe: `train` with TrivialAugmentWide, erasing, and MixUp or CutMix."""
    crop = RandomResizedCrop(size, scale, ratio, interpolation=interpolation)
    return Recipe(
        decode or Decode(bits=8),
        crop,
        RandomFlip(),
        TrivialAugmentWide(
            interpolation="bicubic" if crop.interpolation == "lanczos" else crop.interpolation
        ),
        _per_channel(statistics, dtype=dtype),
        RandomErasing(0.1),
        RandomChoice(MixUp(0.2), CutMix(1.0)),
    )


def multi_crop(
    size: Size = 224,
    *,
    scale: Range = (0.4, 1.0),
    local_size: Size = 96,
    local_scale: Range = (0.05, 0.4),
    local_views: int = 8,
    statistics: Supplied = "imagenet",
    dtype: types.DALIDataType = types.FLOAT,
    decode: Decode | None = None,
) -> Recipe:
    """DINO's views: two large and some small crops, flipped, jittered, made grey and blurred."""

    def view(size: Size, scale: Range, *last: Stage) -> Stage:
        return Compose(
            RandomResizedCrop(size, scale, interpolation="bicubic"),
            RandomFlip(),
            RandomApply(ColorJitter(0.4, 0.4, 0.2, 0.1), 0.8),
            RandomGrayscale(0.2),
            *last,
            _per_channel(statistics, dtype=dtype),
        )

    blur = GaussianBlur((0.1, 2))
    first = view(size, scale, blur)
    second = view(size, scale, RandomApply(blur, 0.1), RandomSolarize(128, 0.2))
    small = [view(local_size, local_scale, RandomApply(blur, 0.5))]
    views = Views(first, second, *small * integer("local_views", local_views, 0))
    return Recipe(decode or Decode(bits=8), views)


def validation(
    size: Size = 224,
    *,
    resize: int | None = None,
    interpolation: str = "bilinear",
    statistics: Supplied = "imagenet",
    dtype: types.DALIDataType = types.FLOAT,
    decode: Decode | None = None,
) -> Recipe:
    """Resizes the shorter side to `resize` (8/7 of `size`), crops the centre and normalizes."""
    crop = CenterCrop(size)
    side = max(sides_of(size)) * 8 // 7 if resize is None else resize
    shorter = Resize(side, interpolation=interpolation)
    return Recipe(decode or Decode(), shorter, crop, _per_channel(statistics, dtype=dtype))


def standardize(size: Shape = None, *, dtype: types.DALIDataType = types.FLOAT) -> Recipe:
    """Gives each image mean 0 and stddev 1 over all its channels together, in CHW."""
    return _on_images(Normalize(output_layout="CHW", dtype=dtype), size)


def full_depth(
    size: Shape = None, *, statistics: Supplied = None, dtype: types.DALIDataType = types.FLOAT
) -> Recipe:
    """Decodes to 16 bits, scanned or not, and normalizes each channel to CHW."""
    return _on_images(_per_channel(statistics, dtype=dtype), size, bits=16)


def min_max(size: Shape = (224, 224), **keywords: Keyword) -> Recipe:
    """Resizes, then applies `dali_norm.min_max` with `keywords`, to CHW."""
    return _on_images(operators.MinMax(**{"output_layout": "CHW"} | keywords), size)


def percentiles(size: Shape = None, **keywords: Keyword) -> Recipe:
    """Maps each band's 1st and 99th percentile to 0 and 1, in CHW. `keywords` are `min_max`'s."""
    axes = {} if {"axes", "axis_mask"} & keywords.keys() else {"axis_names": "HW"}
    scaling = operators.MinMax(**{"percentiles": (1, 99), "output_layout": "CHW"} | axes | keywords)
    return Recipe(DecodeBands(), *_resized(size), scaling)


def instance_norm(size: Shape = (224, 224), **keywords: Keyword) -> Recipe:
    """Resizes, then applies `dali_norm.instance_norm` with `keywords`, to CHW."""
    return _on_images(operators.InstanceNorm(**{"output_layout": "CHW"} | keywords), size)


def batch_norm(size: Shape = (224, 224), **keywords: Keyword) -> Recipe:
    """Resizes, then applies `dali_norm.batch_norm` with `keywords`, to CHW."""
    return _on_images(operators.BatchNorm(**{"output_layout": "CHW"} | keywords), size)


def lrn(size: Shape = (224, 224), *, window: int = 5, **keywords: Keyword) -> Recipe:
    """Resizes, then applies `dali_norm.lrn` with `keywords` and `window` as its size, in HWC."""
    return _on_images(operators.LRN(size=window, **keywords), size)


def mean() -> Recipe:
    """The mean of each channel of each image."""
    return _on_images(operators.Mean(axis_names="HW"), None)


def moments() -> Recipe:
    """The mean and stddev of each channel of each image."""
    return _on_images(operators.Moments(axis_names="HW"), None)


def volumes(layout: str | None = None, *, dtype: types.DALIDataType = types.FLOAT) -> Recipe:
    """Gives each channel of a volume mean 0 and stddev 1."""
    return Recipe(DecodeArray(layout), operators.InstanceNorm(epsilon=0, dtype=dtype))


def patches(
    size: Size = (128, 128, 128),
    *,
    dtype: types.DALIDataType = types.FLOAT,
    decode: DecodeArray | None = None,
) -> Recipe:
    """Z-scored patches in CDHW, a third of them on the mask, with nnU-Net's augmentation."""
    sides = tuple(size) if isinstance(size, Sequence) else (size,) * 3
    if len(sides) != 3:
        raise ValueError(f"`size` is {size!r}; expected a side, or (depth, height, width).")
    return Recipe(
        replace(decode or DecodeArray(), channel_axis=True),
        CropToForeground(),
        Normalize(axis_names="DHW", mask="nonzero", output_layout="CDHW", dtype=dtype),
        RandomApply(RandomAffine(30, scale=(0.7, 1.4)), 0.2),
        RandomCrop(sides, pad_if_needed=True, foreground=1 / 3, needs_masks=False),
        RandomApply(GaussianNoise((0, 0.1)), 0.1),
        RandomApply(GaussianBlur((0.5, 1)), 0.2),
        RandomApply(RandomGamma((0.7, 1.5)), 0.3),
        *(RandomFlip(axis=axis) for axis in "DHW"),
    )


READY: dict[str, Callable[..., Recipe]] = {
    make.__name__: make  # type: ignore[misc]
    for make in (
        default, train, train_strong, multi_crop, validation, standardize, full_depth, min_max,
        percentiles, instance_norm, batch_norm, lrn, mean, moments, volumes, patches,
    )
}  # fmt: skip
