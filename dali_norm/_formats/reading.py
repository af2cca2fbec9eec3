"""Reads a file in one of its views, or says why it cannot be used."""

import errno
import hashlib
import io
import math
import os
import resource
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

import numpy as np
from PIL import Image, UnidentifiedImageError

from .._limits import loses_detail_in_float32
from . import Format, UnusableFileError, open_format
from .format import MASK_VIEW, as_stored
from .mask_ids import MaskIds, ids_of, is_small_number, narrowest_type
from .packing import Codec, Packing
from .pixels import decisive_part

OUT_OF_HANDLES = (errno.EMFILE, errno.ENFILE)
# Generously, what decoding takes for each pixel.
_BYTES_PER_PIXEL = 24
_MANY_PIXELS = 1 << 20


class Member(NamedTuple):
    """A file within an archive, whose time was that when its place was found."""

    path: str
    start: int
    size: int
    nanoseconds: int


Stored: TypeAlias = str | Member | bytes  # a file's path, its place, or its content
Stamp: TypeAlias = tuple[int, int]  # two int64 that change with the file, the first never 0


class FileInfo(NamedTuple):
    """What the scan keeps of a usable file."""

    dtype: str  # for a mask, the narrowest signed one that holds its ids
    shape: tuple[int, ...]
    channels: int | None
    dali_decodes: bool  # it is proven right on such a file
    loses_detail: bool  # in float32
    orientation: int
    affine: tuple[float, ...] | None  # row by row
    packing: Packing | None
    nodata: float | None = None  # the stored value that its tag names, unless that is NaN
    has_nan: bool = False  # or names NaN in its tag, or does not store some values
    axes: str = ""
    has_unit_axis: bool = False

    @property
    def decoding(self) -> tuple[int, str, bool]:
        """What decides who decodes it."""
        return self.packing.codec if self.packing else Codec.NONE, self.dtype, self.dali_decodes


def name_of(file: Stored) -> str:
    if isinstance(file, Member):
        return f"the member at byte {file.start:,} of {file.path}"
    return file if isinstance(file, str) else f"a file of {len(file):,} bytes"


def content_of(file: Member | bytes) -> bytes:
    if isinstance(file, bytes):
        return file
    with open(file.path, "rb") as archive:
        archive.seek(file.start)
        return archive.read(file.size)


def stamp_of(file: Stored) -> Stamp:
    """Its size and its time, as the plugin's reader takes them. Content has a hash for a time."""
    if isinstance(file, bytes):
        digest = hashlib.blake2b(decisive_part(file), digest_size=8).digest()
        size, time = len(file), int.from_bytes(digest, "big")
    elif isinstance(file, Member):
        (whole, time), size = stamp_of(file.path), file.size
        if time != file.nanoseconds or whole < file.start + size:
            raise UnreadableFileError("its shard has changed since it was indexed")
    else:
        try:
            status = os.stat(file)
        except (OSError, ValueError) as error:
            raise _reason_for(error, file, 0) from error
        if not stat.S_ISREG(status.st_mode):
            raise UnusableFileError("not a regular file")
        size, time = status.st_size, status.st_mtime_ns
    if size == 0:
        raise UnusableFileError("empty file")
    return size, (time + 2**63) % 2**64 - 2**63


class UnreadableFileError(UnusableFileError):
    """The system's reason, which may pass without the file changing."""


def _reason_for(error: Exception, path: str, pixels: int) -> Exception:
    """What to raise in place of `error`. A lack of memory or handles is not the file's fault."""
    code = getattr(error, "errno", None)
    if code in OUT_OF_HANDLES:
        return OSError(code, os.strerror(code), path)
    # Decoders report a lack of memory as damage, and a small file's damage as a lack of memory.
    is_over_limit = 0 <= resource.getrlimit(resource.RLIMIT_AS)[0] < pixels * _BYTES_PER_PIXEL
    is_short = isinstance(error, MemoryError) and pixels >= _MANY_PIXELS
    if code == errno.ENOMEM or is_over_limit or is_short:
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
def opened(stored: Stored, max_pixels: int) -> Iterator[Format]:
    pixels = 0
    try:
        with (
            open(stored, "rb")
            if isinstance(stored, str)
            else io.BytesIO(content_of(stored)) as file
        ):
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
        raise _reason_for(error, name_of(stored), pixels) from error


def _viewed(format: Format, view: str, mask_ids: MaskIds) -> np.ndarray:
    viewed = getattr(format, view)()
    if (viewed.values if view == MASK_VIEW else viewed).size == 0:
        raise UnusableFileError("it holds no pixels")
    return ids_of(viewed, mask_ids) if view == MASK_VIEW else viewed


def read(file: Stored, view: str, max_pixels: int, mask_ids: MaskIds = ()) -> np.ndarray:
    """`view` names a method of `Format`."""
    with opened(file, max_pixels) as format:
        return _viewed(format, view, mask_ids)


def plain_info(file: Stored, view: str, max_pixels: int) -> FileInfo | None:
    """Of a file that DALI may decode. It looks at the structure alone, and runs no decoder."""
    with opened(file, max_pixels) as format:
        form = format.plain_form() if view == format.plain_view else None
        if form is None:
            return None
        shape, packing = format.plain_shape(), format.packing(view)
        return FileInfo(form[0], shape, None, True, False, format.orientation, None, packing)


def examine(file: Stored, view: str, max_pixels: int, mask_ids: MaskIds = ()) -> FileInfo:
    """Decodes the whole file. A damaged one may crash the decoder, so workers call this."""
    with opened(file, max_pixels) as format:
        values, affine = _viewed(format, view, mask_ids), format.affine
        is_mask, has_plain_ids = view == MASK_VIEW, all(is_small_number(v) for v, _ in mask_ids)
        tag = None if is_mask else format.nodata
        nodata = math.nan if tag is None else as_stored(tag, values.dtype)
        has_gaps = view in ("bands", "array") and format.missing(view) is not None
        has_nan = values.dtype.kind == "f" and bool(np.isnan(values.min()))
        return FileInfo(
            narrowest_type(values.min(), values.max()) if is_mask else values.dtype.name,
            values.shape,
            channels={"bands": values.shape[-1], "array": format.channels()}.get(view),
            dali_decodes=view == format.plain_view and format.plain_form() is not None,
            loses_detail=not is_mask and loses_detail_in_float32(values, nodata),
            orientation=format.orientation,
            affine=None if affine is None else tuple(affine.ravel().tolist()),
            packing=format.packing(view) if has_plain_ids and not has_gaps else None,
            nodata=None if math.isnan(nodata) else nodata,
            has_nan=has_nan or has_gaps or (tag is not None and math.isnan(tag)),
            axes=format.axes if view == "array" else "",
            has_unit_axis=format.has_unit_axis,
        )
