"""A volume as three slices side by side, with its mask drawn over them."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

_GAP = 2
# For ids from 1 on, in turn.
_COLOURS = np.array(
    [(255, 48, 48), (48, 224, 48), (64, 128, 255), (255, 224, 0), (255, 64, 255), (0, 224, 224)]
)
_TINT = 0.35


def is_volume(sample: np.ndarray, layout: str) -> bool:
    return {*"DHW"} <= {*layout} and len(layout) == sample.ndim and sample.size > 0


def as_dhw(sample: np.ndarray, layout: str) -> np.ndarray:
    """The first of any channels or frames."""
    volume = np.moveaxis(sample, list(map(layout.index, "DHW")), [-3, -2, -1])
    return volume[(0,) * (volume.ndim - 3)]


def centre_of(shape: Sequence[int], mask: np.ndarray | None) -> list[int]:
    """Along each axis, the slice that has most of the foreground, or else the middle."""
    if mask is None or not (is_in := mask > 0).any():
        return [extent // 2 for extent in shape]
    counts = (is_in.sum(tuple({0, 1, 2} - {axis})) for axis in range(3))
    return [int(np.percentile(np.flatnonzero(n == n.max()), 50, method="lower")) for n in counts]


def side_by_side(planes: Sequence[np.ndarray], ground: float) -> np.ndarray:
    height = max(map(len, planes))
    gaps = _GAP, _GAP, 0
    margins = (
        ((0, height - len(plane)), (0, gap)) for plane, gap in zip(planes, gaps, strict=True)
    )
    padded = (
        np.pad(plane, own, constant_values=ground)
        for plane, own in zip(planes, margins, strict=True)
    )
    return np.hstack(list(padded))


def three_slices(volume: np.ndarray, centre: Sequence[int], ground: float = np.nan) -> np.ndarray:
    """Across D, H and W, in float64."""
    planes = (np.moveaxis(volume, axis, 0)[index] for axis, index in enumerate(centre))
    return side_by_side([plane.astype(np.float64) for plane in planes], ground)


def with_mask(picture: Image.Image, mask: np.ndarray | None, centre: Sequence[int]) -> Image.Image:
    """Of `three_slices`. Each id above 0 gets a tint, and an outline."""
    if mask is None:
        return picture
    ids = three_slices(mask, centre, 0).astype(np.int64)
    around = np.pad(ids, 1, "edge")
    neighbours = around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]
    shares = (np.where(np.any(np.not_equal(neighbours, ids), axis=0), 1, _TINT) * (ids > 0))[
        ..., None
    ]
    pixels = (
        np.asarray(picture.convert("RGB")) * (1 - shares)
        + _COLOURS[(ids - 1) % len(_COLOURS)] * shares
    )
    return Image.fromarray(np.rint(pixels).astype(np.uint8))
