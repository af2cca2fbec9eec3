"""The libraries' arguments, as ours."""

from typing import Any

import numpy as np
from nvidia.dali import types

from .conversion import PILLOW, Conversion, name_of

_PILLOWS_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
_TYPES = {"torch.uint8": types.UINT8, "torch.float16": types.FLOAT16, "torch.float32": types.FLOAT}


def filter_of(interpolation: Any) -> str:
    """From a name, an InterpolationMode, or one of Pillow's numbers."""
    value = getattr(interpolation, "value", interpolation)
    return dict(enumerate(_PILLOWS_FILTERS)).get(value, value)


def resize_filter(transform: Any, at: Conversion) -> str:
    name = filter_of(transform.interpolation)
    if at.holder != PILLOW:
        at.require(
            not name.startswith("nearest"),
            f"on a tensor its `interpolation` {name!r} picks other pixels; put it before the "
            "conversion to a tensor",
        )
        at.require(bool(transform.antialias), "`antialias` is off, on a tensor; expected True")
    at.rounds_apart(2 if at.has_bytes else 0.05)
    return name.removesuffix("-exact")


def fill_of(transform: Any, at: Conversion) -> Any:
    given = transform.fill
    if isinstance(given, dict) and "torchvision.Mask" in (
        name_of(key) for key in given if isinstance(key, type)
    ):
        raise ValueError("its `fill` has a value for masks; give that to the data, as `mask_fill`")
    values = np.ravel(at.for_holder(given, 0) or 0)
    values = (values.astype(int) if at.has_bytes else values).tolist()
    return values[0] if len(set(values)) == 1 else values


def dtype_of(dtype: object) -> types.DALIDataType:
    if str(dtype) not in _TYPES:
        raise ValueError(f"its `dtype` is {dtype}; expected {' or '.join(_TYPES)}")
    return _TYPES[str(dtype)]


def numbers_of(values: Any) -> list[float]:
    """A float32 tensor's are taken in the digits that its author wrote."""
    return [float(str(value)) for value in np.ravel(np.asarray(values))]


def size_of(size: Any) -> Any:
    """A list of one is a number."""
    return size if np.ndim(size) == 0 else size[0] if len(size) == 1 else tuple(size)
