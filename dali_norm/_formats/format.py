"""What every format can be asked, and the conversions that they share."""

import re
from typing import BinaryIO, ClassVar, NamedTuple

import numpy as np

from .._limits import MAX_RANK
from .packing import Packing

MASK_VIEW = "mask"


class UnusableFileError(ValueError):
    """Its message is the reason."""


class StoredMask(NamedTuple):
    """A mask file's values. A picture's are upright, in HWC."""

    values: np.ndarray
    is_picture: bool = False
    palette: np.ndarray | None = None  # a colour for each value
    is_lossy: bool = False


class Format:
    """An open file, which can be viewed in several ways. Nothing is decoded before that."""

    signature: ClassVar[re.Pattern[bytes]]
    plain_view: ClassVar[str | None] = None  # the view that DALI gives of a plain file

    def __init__(self, file: BinaryIO) -> None:
        self.file = file

    @property
    def extents(self) -> tuple[int, ...]:
        """From the header alone. Their product is what `max_pixels` limits."""
        raise NotImplementedError

    def plain_form(self) -> tuple[str, int] | None:
        """The decoded type and rank, if DALI is proven to decode this kind of file right."""
        return None

    def plain_shape(self) -> tuple[int, ...]:
        return self.extents

    def packing(self, view: str) -> Packing | None:
        """Of a view that can be read, if the plugin gives the same. A mask's is of one band."""
        return None

    @property
    def orientation(self) -> int:
        """EXIF's number for the turn that made the stored pixels upright."""
        return 1

    @property
    def affine(self) -> np.ndarray | None:
        """From a voxel's indices to its place in the world, if the file says."""
        return None

    def image(self) -> np.ndarray:
        """Upright RGB in HWC, over the whole range of uint8 or uint16."""
        raise UnusableFileError('an array, not an image; kind="arrays" reads it')

    def bands(self) -> np.ndarray:
        """The file's own channels, type and values, upright, in HWC."""
        return self.image()

    def array(self) -> np.ndarray:
        raise UnusableFileError('a picture, not an array; kind="images" reads it')

    def mask(self) -> StoredMask:
        return StoredMask(self.array())

    def channels(self) -> int | None:
        """How many channels `array` has, if the format says."""
        return None


def refuse_unless_numbers(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.kind not in "buif" or dtype.itemsize > 8:
        raise UnusableFileError(f"type {dtype}; expected integers or floats of up to 64 bits")
    if not 1 <= len(shape) <= MAX_RANK or min(shape) < 1:
        raise UnusableFileError(f"shape {shape}; expected 1 to {MAX_RANK} axes, none of them empty")


def refuse_unless_pixels(dtype: np.dtype) -> None:
    if dtype.kind not in "bu" or dtype.itemsize > 2:
        raise UnusableFileError(f'{dtype.name} pixels; kind="bands" reads them')


def stretched(pixels: np.ndarray, maximum: int) -> np.ndarray:
    """From 0..`maximum` to the whole range of the smaller type that holds it."""
    dtype = np.dtype("uint8" if maximum < 256 else "uint16")
    return rescaled(pixels, maximum, dtype)


def rescaled(pixels: np.ndarray, maximum: int, dtype: np.dtype) -> np.ndarray:
    top = np.iinfo(dtype).max
    if maximum == top:
        return pixels.astype(dtype, copy=False)
    table = np.rint(np.arange(maximum + 1) / maximum * top).astype(dtype)
    return table[np.minimum(pixels, maximum, dtype=np.uint16)]


def as_rgb(pixels: np.ndarray) -> np.ndarray:
    """From grey or RGB in HWC, with or without alpha."""
    if pixels.shape[2] > 2:
        return pixels[..., :3]
    return np.broadcast_to(pixels[..., :1], (*pixels.shape[:2], 3))


def known_orientation(tag: object) -> int:
    return next((number for number in range(2, 9) if tag in (number,)), 1)


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turns the first two axes as an EXIF orientation says."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::rows, ::columns]
