"""The kinds of data set: which files each lists, and what it reads from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from nvidia.dali import types

from dali_norm._arguments import DATA_TYPES
from dali_norm._formats.unread import UNREAD_ARRAYS, UNREAD_PICTURES

JPEG_EXTENSIONS = (".jpg", ".jpeg", ".jpe", ".jfif")
_PICTURES = (
    *JPEG_EXTENSIONS, ".png", ".bmp", ".tif", ".tiff", ".webp", ".jp2", ".j2k", ".pnm", ".ppm",
    ".pgm", ".pbm", ".gif", ".avif",
)  # fmt: skip
_ARRAYS, _TIFF = (".npy", ".nii", ".nii.gz"), (".tif", ".tiff")
MASK_EXTENSIONS = _PICTURES + _ARRAYS
_OPERATOR_TYPES = {dtype.name: dali_type for dali_type, dtype in DATA_TYPES.items()}

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Kind:
    name: str
    view: str  # the method of `Format` that reads a file
    extensions: tuple[tuple[str, ...], ...]  # the first group that a folder has is listed
    unread: tuple[str, ...]  # listed beside it, so that the scan reports them
    noun: str
    max_pixels: int
    values_per_pixel: int
    dtype_for: Callable[[set[str]], types.DALIDataType]  # from the types of all the files
    mask_shapes: Callable[[Shape], list[Shape]]  # those that fit a sample

    def __repr__(self) -> str:
        return self.name  # the same on every rank


def _deepest(dtypes: set[str]) -> types.DALIDataType:
    return types.UINT16 if "uint16" in dtypes else types.UINT8


def _shared_or_float(dtypes: set[str]) -> types.DALIDataType:
    return _OPERATOR_TYPES.get(min(dtypes), types.FLOAT) if len(dtypes) == 1 else types.FLOAT


def _of_a_picture(shape: Shape) -> list[Shape]:
    return [shape[:2]]


def _of_an_array(shape: Shape) -> list[Shape]:
    """Its own shape, or that without an axis of channels."""
    lacking = (shape[:axis] + shape[axis + 1 :] for axis in range(len(shape)))
    return [shape, *lacking] if len(shape) > 2 else [shape]


IMAGES = Kind(
    "images", "image", (_PICTURES,), UNREAD_PICTURES, "images", 10**8, 3, _deepest, _of_a_picture
)
BANDS = replace(IMAGES, name="bands", view="bands", dtype_for=_shared_or_float)
ARRAYS = Kind(
    "arrays", "array", (_ARRAYS, _TIFF), UNREAD_ARRAYS, ".npy files, NIfTI volumes or TIFF stacks",
    10**9, 1, _shared_or_float, _of_an_array,
)  # fmt: skip
KINDS = {kind.name: kind for kind in (IMAGES, BANDS, ARRAYS)}


def find_kind(name: str) -> Kind:
    if name not in KINDS:
        raise ValueError(f"`kind` is {name!r}; expected 'images', 'bands' or 'arrays'.")
    return KINDS[name]
