"""What the files say of their arrays' axes. Where that is not enough, the user is asked."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dali_norm._formats.format import OPEN_AXES
from dali_norm._formats.reading import FileInfo

from ..terminal import printable

Shape = tuple[int, ...]
_MOST_CHANNELS_LAST = 4


class Axes(NamedTuple):
    """With no `doubt` and no `layout`, the default for the rank holds."""

    layout: str = ""
    is_declared: bool = False  # by the files, and not by their masks
    doubt: str = ""
    unit_axes: frozenset[bool] = frozenset()  # whether each file has an axis for its one channel


def _lacking(image: Shape, mask: Shape) -> set[int]:
    return {axis for axis in range(len(image)) if image[:axis] + image[axis + 1 :] == mask}


def _by_masks(pairs: Sequence[tuple[Shape, Shape]]) -> str:
    """The axis that every mask lacks is C."""
    rank = len(pairs[0][0]) if pairs else 0
    possible = set(range(rank)).intersection(*(_lacking(*pair) for pair in pairs))
    axis = next((axis for axis in (0, rank - 1, *possible) if axis in possible), None)
    if axis is None or rank not in (3, 4):
        return ""
    spatial = "DHW"[1 - rank :]
    return f"{spatial[:axis]}C{spatial[axis:]}"


def doubt_about(info: FileInfo) -> str:
    """Of a file that declares no layout."""
    shape = info.shape
    if info.axes == OPEN_AXES:
        return f"it has shape {shape}, and does not say whether {shape[-3]} is slices or channels"
    if len(shape) > 2 and shape[-1] <= _MOST_CHANNELS_LAST and shape[-1] < shape[0]:
        return f"it has shape {shape}, so its last axis may be channels"
    return ""


def axes_of(files: Mapping[FileInfo, str], pairs: Sequence[tuple[Shape, Shape]]) -> Axes:
    """`files` has a name for each kind of file, and `pairs` shapes of images and their masks."""
    axes = Axes(unit_axes=frozenset(info.has_unit_axis for info in files))
    declared = {info.axes: name for info, name in files.items() if info.axes not in ("", OPEN_AXES)}
    if len(declared) > 1:
        listed = sorted(f"{printable(name)} declares {layout}" for layout, name in declared.items())
        return axes._replace(doubt=" but ".join(listed[:2]))
    if layout := next(iter(declared), "") or _by_masks(pairs):
        return axes._replace(layout=layout, is_declared=bool(declared))
    doubts = (
        f"{printable(name)}: {why}" for info, name in files.items() if (why := doubt_about(info))
    )
    return axes._replace(doubt=next(doubts, ""))
