"""torchvision's transforms that move pixels. v1 and v2 have the same names."""

from typing import Any

from ..stages.affine import RandomAffine, RandomRotation
from ..stages.crops import CenterCrop, RandomCrop
from ..stages.flips import RandomFlip
from ..stages.padding import Pad
from ..stages.perspective import RandomPerspective
from ..stages.random_sizes import RandomResize, RandomShortestSize, ScaleJitter
from ..stages.resizing import RandomResizedCrop, Resize
from ..stages.stage import Stage
from .conversion import Conversion, Converter
from .values import fill_of, filter_of, resize_filter, size_of


def square(size: Any) -> Any:
    """As a crop's size is written by hand."""
    return size[0] if len(set(size)) == 1 else tuple(size)


def _resize(t: Any, at: Conversion) -> Stage:
    return Resize(size_of(t.size), max_size=t.max_size, interpolation=resize_filter(t, at))


def _random_resize(t: Any, at: Conversion) -> Stage:
    return RandomResize(t.min_size, t.max_size, interpolation=resize_filter(t, at))


def _random_shortest_size(t: Any, at: Conversion) -> Stage:
    return RandomShortestSize(t.min_size, t.max_size, interpolation=resize_filter(t, at))


def _scale_jitter(t: Any, at: Conversion) -> Stage:
    # It holds the second number against the height.
    size = tuple(t.target_size[::-1])
    return ScaleJitter(size, tuple(t.scale_range), interpolation=resize_filter(t, at))


def _random_resized_crop(t: Any, at: Conversion) -> Stage:
    ranges = tuple(t.scale), tuple(t.ratio)
    return RandomResizedCrop(square(t.size), *ranges, interpolation=resize_filter(t, at))


def _random_crop(t: Any, at: Conversion) -> Stage:
    padding, mode = t.padding or 0, t.padding_mode
    if ".v2." in type(t).__module__ and padding:
        left, right, top, bottom = t.padding
        padding = square((left, top, right, bottom))
    elif padding and t.pad_if_needed and mode in ("reflect", "symmetric"):
        raise ValueError(
            "with `padding` and `pad_if_needed` it mirrors its own mirror image; use v2"
        )
    fill = fill_of(t, at)
    return RandomCrop(square(t.size), padding, t.pad_if_needed, fill=fill, padding_mode=mode)


def _random_rotation(t: Any, at: Conversion) -> Stage:
    options = filter_of(t.interpolation), t.expand, t.center, fill_of(t, at)
    return RandomRotation(tuple(t.degrees), *options)


def _random_affine(t: Any, at: Conversion) -> Stage:
    ranges = tuple(t.degrees), t.translate, t.scale, t.shear
    return RandomAffine(*ranges, filter_of(t.interpolation), fill_of(t, at), center=t.center)


def _random_perspective(t: Any, at: Conversion) -> Stage:
    return RandomPerspective(t.distortion_scale, t.p, filter_of(t.interpolation), fill_of(t, at))


CONVERTERS: dict[str, Converter] = {
    "Resize": _resize,
    "RandomResize": _random_resize,
    "RandomShortestSize": _random_shortest_size,
    "ScaleJitter": _scale_jitter,
    "CenterCrop": lambda t, at: CenterCrop(square(t.size)),
    "RandomCrop": _random_crop,
    "RandomResizedCrop": _random_resized_crop,
    "Pad": lambda t, at: Pad(t.padding, fill_of(t, at), t.padding_mode),
    "RandomHorizontalFlip": lambda t, at: RandomFlip(t.p),
    "RandomVerticalFlip": lambda t, at: RandomFlip(t.p, "H"),
    "RandomRotation": _random_rotation,
    "RandomAffine": _random_affine,
    "RandomPerspective": _random_perspective,
}
