"""Reads a file in one of its views, or says why it cannot be used."""

import errno
import math
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from .._limits import loses_detail_in_float32
from . import Format, UnusableFileError, open_format
from .mask_ids import MaskIds, ids_of

MASK_VIEW = "mask"
OUT_OF_HANDLES = (errno.EMFILE, errno.ENFILE)
# Generously, what decoding takes for each pixel.
_BYTES_PER_PIXEL = 24


class Facts(NamedTuple):
    """What the scan keeps of a usable file."""

    dtype: str
    shape: tuple[int, ...]
    channels: int | None
    is_plain: bool  # DALI may decode it
    loses_detail: bool  # in float32
    orientation: int
    affine: tuple[float, ...] | None  # row by row


def stamp_of(path: str) -> bytes:
    """The file's size and time as two int64, which is how the plugin's reader takes them."""
    try:
        status = os.stat(path)
    except (OSError, ValueError) as error:
        raise _reason_for(error, path, 0) from error
    if not stat.S_ISREG(status.st_mode):
        raise UnusableFileError("not a regular file")
    if status.st_size == 0:
        raise UnusableFileError("empty file")
    return struct.pack("=QQ", status.st_size, status.st_mtime_ns % 2**64)


class UnreadableFileError(UnusableFileError):
    """The system's reason, which may pass without the file changing."""


def _reason_for(error: Exception, path: str, pixels: int) -> Exception:
    """What to raise in place of `error`. A lack of memory or handles is not the file's fault."""
    code = getattr(error, "errno", None)
    if code in OUT_OF_HANDLES:
        return OSError(code, os.strerror(code), path)
    try:
        # Decoders report a lack of memory as damage, and damage as a lack of memory.
        np.empty(pixels * _BYTES_PER_PIXEL + (1 << 24), np.uint8)
    except MemoryError:
        code = errno.ENOMEM
    if code == errno.ENOMEM:
        return MemoryError(f"There is not enough memory to decode {path}.")
    if isinstance(error, UnidentifiedImageError):
        return UnusableFileError("damaged: its header cannot be read")
    if isinstance(error, Image.DecompressionBombError):
        return UnusableFileError(
            f"over Pillow's limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels"
        )
    if isinstance(error, ImportError):
        return UnreadableFileError(f"needs {error.name}: run `pip install {error.name}`")
    if "imagecodecs" in str(error):
        return UnusableFileError(str(error))
    # A seek to an impossible place comes from the file's content.
    if code and code != errno.EINVAL:
        return UnreadableFileError(os.strerror(code))
    return UnusableFileError(f"damaged: {str(error).strip() or type(error).__name__}")


@contextmanager
def _opened(path: str, max_pixels: int) -> Iterator[Format]:
    pixels = 0
    try:
        with open(path, "rb") as file:
            format = open_format(file)
            if math.prod(format.extents) > max_pixels:
                size = " x ".join(map(str, format.extents))
                raise UnusableFileError(
                    f"{size}, over the limit of {max_pixels:,} pixels, which max_pixels raises"
                )
            pixels = math.prod(format.extents)
            yield format
    except UnusableFileError:
        raise
    # The parsers raise many types on a damaged file.
    except Exception as error:
        raise _reason_for(error, path, pixels) from error


def _viewed(format: Format, view: str, mask_ids: MaskIds) -> np.ndarray:
    viewed = getattr(format, view)()
    if (viewed.values if view == MASK_VIEW else viewed).size == 0:
        raise UnusableFileError("it holds no pixels")
    return ids_of(viewed, mask_ids) if view == MASK_VIEW else viewed


def read(path: str, view: str, max_pixels: int, mask_ids: MaskIds = ()) -> np.ndarray:
    """`view` names a method of `Format`."""
    with _opened(path, max_pixels) as format:
        return _viewed(format, view, mask_ids)


def plain_facts(path: str, view: str, max_pixels: int) -> Facts | None:
    """Of a file that DALI may decode. It looks at the structure alone, and runs no decoder."""
    with _opened(path, max_pixels) as format:
        form = format.plain_form() if view == format.plain_view else None
        if form is None:
            return None
        return Facts(form[0], format.plain_shape(), None, True, False, format.orientation, None)


def examine(path: str, view: str, max_pixels: int, mask_ids: MaskIds = ()) -> Facts:
    """Decodes the whole file. A damaged one may crash the decoder, so workers call this."""
    with _opened(path, max_pixels) as format:
        values, affine = _viewed(format, view, mask_ids), format.affine
        return Facts(
            values.dtype.name,
            values.shape,
            channels={"bands": values.shape[-1], "array": format.channels()}.get(view),
            is_plain=view == format.plain_view and format.plain_form() is not None,
            loses_detail=view != MASK_VIEW and loses_detail_in_float32(values),
            orientation=format.orientation,
            affine=None if affine is None else tuple(affine.ravel().tolist()),
        )
