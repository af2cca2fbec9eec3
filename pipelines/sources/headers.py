"""What a file's header says, or why the file cannot be used."""

import io
import math
import os
import stat
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from dali_norm._arguments import MAX_RANK
from dali_norm.reference._images import bits_per_channel

_DECODED_FORMATS = ("JPEG", "MPO", "PNG", "TIFF", "BMP", "WEBP", "PPM", "JPEG2000")
# DALI fails on these or, worse, returns other pixels than the file holds.
_MISREAD = {("TIFF", "LA"), ("TIFF", "LAB"), ("JPEG2000", "LA"), ("JPEG2000", "CMYK")}
_HEADER_BYTES = 1 << 16


class Header(NamedTuple):
    dtype: str
    rank: int
    pixels: int
    needs_numpy: bool = False


class UnusableFileError(Exception):
    """Its message is the reason."""


def read_header(path: str, kind: str, max_pixels: int) -> Header:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise UnusableFileError("not a regular file")
        if status.st_size == 0:
            raise UnusableFileError("empty file")
        with open(path, "rb") as file:
            return (_image_header if kind == "images" else _array_header)(file, max_pixels)
    except UnusableFileError:
        raise
    except UnidentifiedImageError as error:
        raise UnusableFileError("not an image in a known format") from error
    except Image.DecompressionBombError as error:
        limit = min(max_pixels, 2 * (Image.MAX_IMAGE_PIXELS or 0))
        raise UnusableFileError(f"over the limit of {limit:,} pixels") from error
    # Pillow's parsers raise many types on a damaged file.
    except Exception as error:
        reason = getattr(error, "strerror", None) or f"damaged: {error}"
        raise UnusableFileError(reason) from error


def _image_header(file: BinaryIO, max_pixels: int) -> Header:
    start = file.read(_HEADER_BYTES)
    with Image.open(file) as image:
        width, height = image.size
        if width * height > max_pixels:
            raise UnusableFileError(f"{width} x {height}, over the limit of {max_pixels:,} pixels")
        if image.format not in _DECODED_FORMATS:
            raise UnusableFileError(f"DALI cannot decode {image.format} files")
        if (image.format, image.mode) in _MISREAD or image.mode == "F":
            raise UnusableFileError(f"DALI cannot decode {image.format} in mode {image.mode}")
        bits = bits_per_channel(image, start)
        is_signed = image.format == "TIFF" and image.mode == "I"
        if is_signed or (bits > 8 and bits != 16):
            raise UnusableFileError(f"{bits}-bit pixels; expected unsigned 8 or 16 bits")
        _refuse_truncation(image, file)
    return Header("uint16" if bits == 16 else "uint8", 3, width * height)


def _refuse_truncation(image: Image.Image, file: BinaryIO) -> None:
    """The trial decoding would find this too, but slowly and without a reason."""
    if image.format == "PNG":
        image.verify()
    elif image.format == "JPEG":
        file.seek(-2, io.SEEK_END)
        if file.read() != b"\xff\xd9":
            image.load()


def _array_header(file: BinaryIO, max_pixels: int) -> Header:
    if file.read(8) != np.lib.format.magic(1, 0):
        raise UnusableFileError("not a .npy file of format version 1.0")
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
    size = math.prod(shape)
    if dtype.kind not in "uif" or dtype.itemsize > 8:
        raise UnusableFileError(f"type {dtype}; expected integers or floats of up to 64 bits")
    if size == 0 or not 1 <= len(shape) <= MAX_RANK:
        raise UnusableFileError(f"shape {shape}; expected 1 to {MAX_RANK} axes, none of them empty")
    if size > max_pixels:
        raise UnusableFileError(f"shape {shape}, over the limit of {max_pixels:,} elements")
    if os.fstat(file.fileno()).st_size < file.tell() + size * dtype.itemsize:
        raise UnusableFileError("damaged: the file is truncated")
    # DALI refuses big-endian arrays, and needs a CUDA driver to transpose a Fortran one.
    return Header(dtype.name, len(shape), size, needs_numpy=is_fortran or not dtype.isnative)
