"""The pixels that a GeoTIFF does not store: absent blocks, and those that LERC or a mask omits."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

LERC = 34887
_IS_MASK = 4  # in NewSubfileType, for the full size
_LERC_PARAMETERS = 50674


def _blocks(page: Any) -> Iterator[tuple[tuple[int | slice, ...], tuple[int, ...], int]]:
    """Each strip's or tile's place in `page.shaped`, its stored shape, and its number."""
    for number in range(math.prod(page.keyframe.chunked)):
        _, (plane, *start), shape = page.keyframe.decode(None, number)
        yield (plane, *(slice(a, a + n) for a, n in zip(start, shape, strict=True))), shape, number


def _put(whole: np.ndarray, place: tuple[int | slice, ...], block: np.ndarray) -> None:
    """A tile may overhang."""
    whole[place] = block[tuple(map(slice, whole[place].shape))]


def lerc_page(page: Any) -> tuple[np.ndarray, np.ndarray]:
    """Its values and its gaps. tifffile drops these, and mixes up bands that differ in them."""
    import imagecodecs

    key, file = page.keyframe, page.parent.filehandle
    outer = key.tags.valueof(_LERC_PARAMETERS, (0, 0))[1]
    unwrapped = (bytes, imagecodecs.zlib_decode, imagecodecs.zstd_decode)[outer]
    values, gaps = np.zeros(key.shaped, key.dtype), np.ones(key.shaped, bool)
    for place, shape, number in _blocks(page):
        if not page.databytecounts[number]:
            continue
        file.seek(page.dataoffsets[number])
        encoded = unwrapped(file.read(page.databytecounts[number]))
        block, is_valid = imagecodecs.lerc_decode(encoded, masks=True)
        is_valid = np.ones(shape[1:3], bool) if is_valid is None else is_valid
        if is_valid.ndim == 3:
            block, is_valid = np.moveaxis(block, 0, 2), np.moveaxis(is_valid, 0, 2)
        _put(values, place, block.reshape(shape))
        _put(gaps, place, ~is_valid.reshape(*shape[:3], -1))
    return values, gaps


def absent_blocks(page: Any) -> np.ndarray:
    gaps = np.zeros(page.keyframe.shaped, bool)
    for place, _, number in _blocks(page):
        gaps[place] = not page.databytecounts[number]
    return gaps


def masked_out(tiff: Any, page: Any) -> np.ndarray | None:
    """By GDAL's internal mask, in a shape that goes with `page.shaped`."""
    for series in tiff.series:
        mask = series.keyframe
        if mask.subfiletype == _IS_MASK and mask.shape == page.shaped[2:4]:
            return mask.asarray(maxworkers=1)[..., None] == 0
    return None
