"""What every format can be asked, and the conversions that they share."""

import re
from typing import BinaryIO, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._limits import MAX_RANK
from .packing import Packing

MASK_VIEW = "mask"
OPEN_AXES = "?"  # the file could as well be slices as channels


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
        """From a voxel's indices to the world, if the file says. It may be singular."""
        return None

    @property
    def nodata(self) -> float | None:
        """The value that the file marks as no-data, which may be NaN."""
        return None

    def missing(self, view: str) -> np.ndarray | None:
        """Flags for the values of a view that the file does not store, if there are any."""
        return None

    @property
    def axes(self) -> str:
        """The layout of `array`, as far as the file declares one."""
        return ""

    @property
    def has_unit_axis(self) -> bool:
        """Whether it stores an axis for one channel, which `array` leaves out."""
        return False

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


def as_stored(number: float, dtype: np.dtype) -> float:
    """What a file of that type holds where that number was written to it."""
    with np.errstate(over="ignore"):
        return float(dtype.type(number)) if dtype.kind == "f" else number


def is_placed(affine: ArrayLike | None) -> bool:
    return affine is not None and np.linalg.matrix_rank(np.reshape(affine, (4, 4))[:3, :3]) == 3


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
