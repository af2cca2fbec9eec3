"""What `timm.data.create_transform` returns, and timm's `Mixup`."""

import math
from typing import Any

from ..stages.choices import RandomApply, RandomChoice
from ..stages.crops import CenterCropOrPad
from ..stages.erasing import RandomErasing
from ..stages.mixing import CutMix, MixUp
from ..stages.padding import Pad
from ..stages.resizing import RandomResizedCrop, ResizeKeepingRatio
from ..stages.stage import Stage
from .conversion import PILLOW, Conversion, Converter
from .timm_policies import auto_augment, rand_augment
from .torchvision_geometry import square
from .torchvision_structure import to_bytes, to_dtype, to_tensor
from .values import fill_of, filter_of


def _require_defaults(t: Any, **defaults: object) -> None:
    for name, default in defaults.items():
        if (value := getattr(t, name, default)) != default:
            raise ValueError(f"its `{name}` is {value!r}; expected {default!r}")


def _filters(t: Any, at: Conversion) -> list[str]:
    at.require(at.holder == PILLOW, "it is given a tensor, and needs a Pillow image")
    is_random = isinstance(t.interpolation, list | tuple)
    return list(map(filter_of, t.interpolation if is_random else [t.interpolation]))


def _one_of(stages: list[Stage], weights: list[float] | None = None) -> Stage:
    return stages[0] if len(stages) == 1 else RandomChoice(*stages, weights=weights)


def _crop(t: Any, at: Conversion) -> Stage:
    given = square(t.size), tuple(t.scale), tuple(t.ratio)
    return _one_of([RandomResizedCrop(*given, interpolation=own) for own in _filters(t, at)])


def _resize_keep_ratio(t: Any, at: Conversion) -> Stage:
    _require_defaults(t, random_scale_prob=0, random_aspect_prob=0, longest=float(t.longest >= 1))
    given = tuple(t.size), bool(t.longest)
    return _one_of([ResizeKeepingRatio(*given, interpolation=own) for own in _filters(t, at)])


def _center_crop_or_pad(t: Any, at: Conversion) -> Stage:
    _require_defaults(t, padding_mode="constant")
    fill = fill_of(t, at)
    return CenterCropOrPad(square(t.size), fill if isinstance(fill, list) else [fill])


def _random_erasing(t: Any, at: Conversion) -> Stage:
    at.require_tensor()
    low, high = (round(math.exp(end), 12) for end in t.log_aspect_ratio)
    value = "random" if t.per_pixel else "colour" if t.rand_color else 0
    count = t.min_count if t.min_count == t.max_count else (t.min_count, t.max_count)
    return RandomErasing(t.probability, (t.min_area, t.max_area), (low, high), value, count=count)


def _to_floats(t: Any, at: Conversion) -> None:
    to_bytes(t, at)
    to_dtype(t, at, scales=False)


def _mixup(t: Any, at: Conversion) -> Stage:
    _require_defaults(t, mode="batch", cutmix_minmax=None, correct_lam=True, multi_label=False)
    at.require(not at.has_bytes, "it is given bytes, and needs floats")
    manner = {"classes": t.num_classes, "smoothing": t.label_smoothing, "like": "timm"}
    ways = (CutMix, t.cutmix_alpha), (MixUp, t.mixup_alpha)
    mixers: list[Stage] = [kind(alpha, **manner) for kind, alpha in ways if alpha > 0]
    mixer = _one_of(mixers, [t.switch_prob, 1 - t.switch_prob])
    probability = t.mix_prob * t.mixup_enabled
    return mixer if probability >= 1 else RandomApply(mixer, probability)


CONVERTERS: dict[str, Converter] = {
    "RandomResizedCropAndInterpolation": _crop,
    "ResizeKeepRatio": _resize_keep_ratio,
    "CenterCropOrPad": _center_crop_or_pad,
    "TrimBorder": lambda t, at: Pad(-t.border_size),
    "AutoAugment": auto_augment,
    "RandAugment": rand_augment,
    "RandomErasing": _random_erasing,
    "Mixup": _mixup,
    "MaybeToTensor": to_tensor,
    "MaybePILToTensor": to_bytes,
    "ToNumpy": to_bytes,
    "ToTensor": _to_floats,
}
