"""torchvision's containers, its conversions between types, and its normalization."""

from collections.abc import Iterable
from typing import Any

from nvidia.dali import types

from ..stages.choices import RandomApply, RandomChoice
from ..stages.crops import CenterCrop
from ..stages.resizing import Resize
from ..stages.stage import Stage
from .conversion import PILLOW, TENSOR, TV_IMAGE, Conversion, Converter
from .values import dtype_of, numbers_of, resize_filter, size_of


def in_turn(transforms: Iterable[Any], at: Conversion) -> None:
    for transform in transforms:
        at.take(transform)


def _random_apply(t: Any, at: Conversion) -> Stage:
    return RandomApply(at.options([t.transforms, []])[0], t.p)


def _random_choice(t: Any, at: Conversion) -> Stage:
    weights = list(t.p) if t.p and len(set(t.p)) > 1 else None
    return RandomChoice(*at.options([[own] for own in t.transforms]), weights=weights)


def to_bytes(t: Any, at: Conversion) -> None:
    at.holder = TENSOR if at.holder == PILLOW else at.holder


def to_tensor(t: Any, at: Conversion) -> None:
    if at.holder == PILLOW:
        at.holder = TENSOR
        at.to_floats(types.FLOAT, scales=True)


def _to_image(t: Any, at: Conversion) -> None:
    at.holder = TV_IMAGE


def _to_pure_tensor(t: Any, at: Conversion) -> None:
    at.holder = PILLOW if at.holder == PILLOW else TENSOR


def _to_pil_image(t: Any, at: Conversion) -> None:
    at.require_bytes()
    if t.mode not in (None, "RGB" if at.spec.channels == 3 else "L"):
        raise ValueError(f"its `mode` is {t.mode!r}; expected None")
    at.holder = PILLOW


def to_dtype(t: Any, at: Conversion, scales: bool = True) -> None:
    """It leaves a Pillow image alone."""
    if at.holder == PILLOW or (dtype := at.for_holder(t.dtype, "missing")) is None:
        return
    if dtype_of(dtype) == types.UINT8:
        at.require_bytes()
    else:
        at.to_floats(dtype_of(dtype), scales)


def _normalize(t: Any, at: Conversion) -> None:
    at.require(not at.has_bytes, "it is given bytes; put ToTensor or ToDtype before it")
    if 0 in (stddev := numbers_of(t.std)):
        raise ValueError("its `std` has a 0")
    at.normalize(numbers_of(t.mean), stddev)


def _image_classification(t: Any, at: Conversion) -> None:
    at.add(Resize(size_of(t.resize_size), interpolation=resize_filter(t, at)))
    at.add(CenterCrop(size_of(t.crop_size)))
    to_bytes(t, at)
    at.to_floats(types.FLOAT, scales=True)
    _normalize(t, at)


CONVERTERS: dict[str, Converter] = {
    "Compose": lambda t, at: in_turn(t.transforms, at),
    "RandomApply": _random_apply,
    "RandomChoice": _random_choice,
    "Identity": lambda t, at: None,
    "Normalize": _normalize,
    "ToTensor": to_tensor,
    "PILToTensor": to_bytes,
    "ToImage": _to_image,
    "ToPureTensor": _to_pure_tensor,
    "ToPILImage": _to_pil_image,
    "ToDtype": lambda t, at: to_dtype(t, at, t.scale),
    "ConvertImageDtype": to_dtype,
    "ImageClassification": _image_classification,
}
