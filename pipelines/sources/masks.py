"""What a data set says of its masks, and how each comes to lie on its image."""

import itertools
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dali_norm._formats import UnusableFileError
from dali_norm._formats.format import is_placed
from dali_norm._formats.mask_ids import Colour, MaskIds, is_small_number
from dali_norm._formats.reading import FileInfo

from .kinds import Kind
from .labels import PADDING_LABEL

_ORIENTATIONS = None, "upright", "stored"
_MOST_VOXELS_OFF = 0.1
_LARGEST_FILL = 2**24  # DALI pads with a float32


class MaskOptions(NamedTuple):
    ids: MaskIds = ()
    fill: int = PADDING_LABEL
    orientation: str | None = None

    def numbers(self) -> dict[int, int]:
        """The ids that the plugin can give, in the order of their stored values."""
        return dict(sorted((value, own) for value, own in self.ids if is_small_number(value)))  # type: ignore[misc]


def _is_within(value: object, least: int, most: int) -> bool:
    return isinstance(value, numbers.Integral) and least <= int(value) <= most


def _stored_value(value: Any) -> int | Colour:
    if _is_within(value, -(2**63), 2**63 - 1):
        return int(value)
    if isinstance(value, tuple) and len(value) == 3 and all(_is_within(n, 0, 65535) for n in value):
        return tuple(map(int, value))
    raise ValueError(f"`mask_ids` has the key {value!r}; expected an integer, or an RGB tuple.")


def mask_options(
    has_masks: bool, ids: Mapping | None, fill: int, orientation: str | None
) -> MaskOptions:
    if ids is not None and not isinstance(ids, Mapping):
        raise TypeError(f"`mask_ids` is a {type(ids).__name__}; expected a dict, as {{255: 1}}.")
    table = []
    for value, its_id in (ids or {}).items():
        if not _is_within(its_id, -(2**31), 2**31 - 1):
            raise ValueError(f"`mask_ids` maps {value!r} to {its_id!r}; expected an int32.")
        table.append((_stored_value(value), int(its_id)))
    if not _is_within(fill, -_LARGEST_FILL, _LARGEST_FILL):
        raise ValueError(f"`mask_fill` is {fill!r}; expected an integer from -2^24 to 2^24.")
    if orientation not in _ORIENTATIONS:
        raise ValueError(f"`mask_orientation` is {orientation!r}; expected 'upright' or 'stored'.")
    options = MaskOptions(tuple(sorted(table, key=repr)), int(fill), orientation)
    if not has_masks and options != MaskOptions():
        raise ValueError("A `mask_` option was given, but no `masks`; expected both, or neither.")
    return options


class Turn(NamedTuple):
    """The new order of a mask's last axes, and which of them are then reversed."""

    order: tuple[int, ...] = ()
    reverses: tuple[bool, ...] = ()

    def of(self, mask: np.ndarray) -> np.ndarray:
        first = mask.ndim - len(self.order)
        moved = mask.transpose(*range(first), *(first + axis for axis in self.order))
        return np.flip(moved, tuple(first + np.flatnonzero(self.reverses)))

    def shape_of(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        first = len(shape) - len(self.order)
        return *shape[:first], *(shape[first + axis] for axis in self.order)


def _by_exif(image: FileInfo, mask: FileInfo, kind: Kind, orientation: str | None) -> Turn:
    """A mask with no tag was drawn on the upright pixels or on the stored ones."""
    number, fitting = image.orientation, kind.mask_shapes(image.shape)
    turn = Turn((1, 0) if number > 4 else (0, 1), (number in (3, 4, 7, 8), number in (2, 3, 6, 7)))
    if turn.shape_of(mask.shape) not in fitting:
        return Turn()
    if mask.shape not in fitting:
        return turn
    if orientation is None:
        raise UnusableFileError(
            f"EXIF turns its image (orientation {number}), and it has no such tag; say which "
            'pixels it was drawn on, by mask_orientation="upright" or "stored"'
        )
    return turn if orientation == "stored" else Turn()


def by_affines(image: Any, other: Any, shape: tuple[int, ...], remedy: str = "") -> Turn:
    """What lays a file of that shape on its image, given the affines of both, if any."""
    if not (is_placed(image) and is_placed(other)):
        return Turn()
    world, own = np.reshape(image, (4, 4)), np.reshape(other, (4, 4))
    if np.array_equal(own, np.eye(4)):  # what people give when they have no place to give
        return Turn()
    to_image, extents = np.linalg.solve(world, own), np.array(shape[-3:])
    axes = np.arange(len(extents))
    order = np.abs(to_image[np.ix_(axes, axes)]).argmax(axis=1)
    order = order if len(set(order)) == len(axes) else axes
    reverses = to_image[axes, order] < 0
    corners = np.array(list(itertools.product(*((0, extent - 1) for extent in extents))))
    offsets = corners @ to_image[:3, axes].T + to_image[:3, 3]
    offsets[:, axes] -= np.where(
        reverses, extents[order] - 1 - corners[:, order], corners[:, order]
    )
    if (most := np.abs(offsets).max()) > _MOST_VOXELS_OFF:
        raise UnusableFileError(
            f"its grid is up to {most:.3g} voxels off its image's; resample it to that grid"
            + remedy
        )
    return Turn(tuple(order.tolist()), tuple(reverses.tolist()))


def turn_onto(image: FileInfo, mask: FileInfo, kind: Kind, orientation: str | None) -> Turn:
    """What lays the mask on its image. If nothing does, the pair is unusable."""
    turn = Turn()
    if image.affine and mask.affine and orientation != "stored":
        remedy = ', or pair them by index with mask_orientation="stored"'
        turn = by_affines(image.affine, mask.affine, mask.shape, remedy)
    elif image.orientation != 1 and mask.orientation == 1 and len(mask.shape) > 1:
        turn = _by_exif(image, mask, kind, orientation)
    fitting, shape = kind.mask_shapes(image.shape), turn.shape_of(mask.shape)
    if shape not in fitting:
        raise UnusableFileError(f"it has shape {shape}; expected {fitting[0]}, as its image")
    return turn


def turn_beside(first: FileInfo, other: FileInfo, kind: Kind) -> Turn:
    """As `turn_onto`, for a file with more of an image's channels."""
    turn = by_affines(first.affine, other.affine, other.shape)
    shape = turn.shape_of(other.shape)
    if kind.mask_shapes(shape)[0] != kind.mask_shapes(first.shape)[0]:  # pictures' bands may differ
        raise UnusableFileError(
            f"it has shape {shape}, but the sample's first file {first.shape}; resample it to "
            "that grid"
        )
    return turn
