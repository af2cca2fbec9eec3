"""From the values in a mask's file to its ids."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from .format import StoredMask, UnusableFileError, as_rgb

Colour: TypeAlias = tuple[int, ...]
MaskIds: TypeAlias = tuple[tuple[int | Colour, int], ...]  # stored values, each with its id

# NIfTI stores whole numbers as multiples of a slope that is seldom exact.
_NEARLY_WHOLE = 1e-3
# Compression tints a grey picture by less than this.
_MOST_TINT = 48
_IN_COLOUR = (
    "in colour; give each colour's id, as in mask_ids={(0, 0, 0): 0, (255, 0, 0): 1}, or save the "
    "ids as grey levels"
)


def _looked_up(values: np.ndarray, table: Mapping[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Each value's id, and whether it has one."""
    keys, ids = np.array(sorted(table.items()), np.int64).T
    places = np.searchsorted(keys, values).clip(max=len(keys) - 1)
    return ids.astype(np.int32)[places], keys[places] == values


def _of_numbers(values: np.ndarray, numbers: Mapping[int, int]) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        if values.dtype.kind == "f":
            whole = np.rint(values)
            if (is_odd := ~(np.abs(values - whole) <= _NEARLY_WHOLE)).any():
                raise UnusableFileError(
                    f"it holds {values[is_odd][0]:.6g}; expected whole numbers, so threshold it, "
                    "or resize it by nearest neighbour"
                )
            values = whole
        ids = values.astype(np.int32)
    if numbers:
        listed, is_listed = _looked_up(values, numbers)
        ids, values = np.where(is_listed, listed, ids), np.where(is_listed, 0, values)
    if not np.can_cast(values.dtype, np.int32):
        for extreme in map(float, (values.min(), values.max())):
            if not -(2**31) <= extreme < 2**31:
                raise UnusableFileError(
                    f"it holds the id {extreme:.0f}, beyond int32's 2^31 - 1; give mask_ids to "
                    "renumber it"
                )
    return ids


def _packed(colours: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(colours, -1, 0).astype(np.int64)
    return red << 32 | green << 16 | blue


def _without_alpha(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[2] > 4:
        raise UnusableFileError(f"it has {pixels.shape[2]} bands; expected one of ids, or colours")
    if pixels.shape[2] in (1, 3):
        return pixels
    rest, alpha = pixels[..., :-1], pixels[..., -1]
    if (least := alpha.min()) != (most := alpha.max()):
        values = _packed(as_rgb(rest))
        if np.intersect1d(values[alpha == least], values[alpha == most]).size:
            raise UnusableFileError("its shape is in its alpha; save that channel as a grey image")
    return rest


def _tint(pixels: np.ndarray) -> float:
    """How far from grey the most colourful pixel is."""
    planes = list(np.moveaxis(pixels, 2, 0))
    return float((np.maximum.reduce(planes) - np.minimum.reduce(planes)).max())


def _nearest(pixels: np.ndarray, colours: Mapping[Colour, int]) -> np.ndarray:
    if len(colours) < 2:
        raise UnusableFileError(
            "lossy compression, as of JPEG, has blurred its values; list them all in mask_ids, the "
            "background too, as in mask_ids={0: 0, 255: 1}"
        )
    ids, least = np.zeros(pixels.shape[:2], np.int32), np.full(pixels.shape[:2], np.inf, "f4")
    for colour, its_id in colours.items():
        offsets = pixels - np.array(colour, np.float32)
        distance = np.einsum("...c,...c", offsets, offsets)
        ids[distance < least] = its_id
        np.minimum(least, distance, out=least)
    return ids


def _of_colours(rgb: np.ndarray, colours: Mapping[Colour, int]) -> tuple[np.ndarray, np.ndarray]:
    keys = _packed(np.array(list(colours))).tolist()
    return _looked_up(_packed(rgb), dict(zip(keys, colours.values(), strict=True)))


def ids_of(mask: StoredMask, mask_ids: MaskIds) -> np.ndarray:
    """In int32. Unlisted numbers stay, and a grey level counts as the colour that repeats it."""
    numbers = {value: its_id for value, its_id in mask_ids if isinstance(value, int)}
    colours = {value: its_id for value, its_id in mask_ids if isinstance(value, tuple)}
    if not mask.is_picture:
        return _of_numbers(mask.values, numbers)
    pixels = _without_alpha(mask.values)
    first, is_one_band = pixels[..., 0], pixels.shape[2] == 1
    can_be_colours = bool(colours) and pixels.dtype.kind == "u" and pixels.itemsize <= 2
    tint = 0 if can_be_colours or is_one_band else _tint(pixels)
    if tint > (_MOST_TINT if mask.is_lossy else 0):
        raise UnusableFileError(_IN_COLOUR)
    with_greys = {(n, n, n): its_id for n, its_id in numbers.items() if 0 <= n < 2**16} | colours
    if mask.is_lossy:
        return _nearest(pixels, with_greys)
    if not can_be_colours:
        return _of_numbers(first, numbers)
    rgb = as_rgb(pixels) if mask.palette is None else mask.palette[first]
    if is_one_band and numbers:
        ids, is_listed = _of_colours(rgb, colours)
        return np.where(is_listed, ids, _of_numbers(first, numbers))
    ids, is_listed = _of_colours(rgb, with_greys)
    if not is_listed.all():
        colour = tuple(rgb[~is_listed][0].tolist())
        raise UnusableFileError(f"it has the colour {colour}, which mask_ids lacks; add it there")
    return ids


def narrowest_type(*ids: int) -> str:
    """Signed, so that a mask's type is never an image's. Pillow breaks ties otherwise in uint16."""
    holds = (np.iinfo(name) for name in ("int8", "int16", "int32"))
    return next(own.dtype.name for own in holds if own.min <= min(ids) and max(ids) <= own.max)


def is_small_number(value: int | Colour) -> bool:
    return isinstance(value, int) and -(2**31) <= value < 2**31
