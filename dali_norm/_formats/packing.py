"""Where a file's values lie, so that the plugin can read them with no Python."""

import enum
import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided


class Codec(enum.IntEnum):
    """As in plugin_src/files/request.h."""

    NONE = 0
    RAW = 1
    GZIP = 2
    PNG = 3
    PNG_AS_RGB = 4
    TIFF = 5
    BASELINE_JPEG = 6


class Packing(NamedTuple):
    """The codec gives `size` bytes, and the values are a strided view of them."""

    codec: int
    size: int = 0
    dtype: str = "|u1"  # with its byte order
    offset: int = 0
    strides: tuple[int, ...] = ()
    slope: float = 1
    intercept: float = 0


def stand_in(shape: tuple[int, ...], dtype: np.dtype, order: str = "C") -> np.ndarray:
    """A dense array with no memory. Only views may be taken of it."""
    inner = [shape[:axis] if order == "F" else shape[axis + 1 :] for axis in range(len(shape))]
    strides = [math.prod(extents) * dtype.itemsize for extents in inner]
    return as_strided(np.empty(1, dtype), shape, strides, writeable=False)


def distance(view: np.ndarray, whole: np.ndarray) -> int:
    """In bytes, from the first value of `whole` to that of `view`."""
    return view.ctypes.data - whole.ctypes.data


def packing_of(view: np.ndarray, whole: np.ndarray, codec: Codec, start: int = 0) -> Packing | None:
    """The codec gives the dense array `whole` after `start` bytes. None if `view` is a copy."""
    if not (np.may_share_memory(view, whole) and whole.flags.forc):
        return None
    dtype = "|u1" if view.dtype == bool else view.dtype.str
    return Packing(codec, start + whole.nbytes, dtype, start + distance(view, whole), view.strides)
