"""A data set that is a list of files."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..terminal import described
from .fields import passengers
from .kinds import IMAGES
from .labels import PADDING_LABEL, class_names, read_labels, warn_of_text_order
from .listing import LONGEST_PATH, Listing, as_path, pair_with_masks
from .names import Names, in_chunks
from .paths import PathSource

Path = str | os.PathLike


class Files(PathSource):
    """Files and labels from any sequences, such as a table's columns.

    Args:
        files: Paths, relative to `root` if it is given. For bands or arrays, a row of several
            is the channels of one sample.
        labels: Integers, names, floats or rows of floats. By default all are 0.
        classes: The names and order of the classes. By default the labels' names, sorted.
        fields: More columns, by name, which come back as `batch.fields`.
        masks: A path for each file, or a folder as for `Folder`.

    The other options are those of `Folder`.

    Example:
        ``Files(table.image, table.breed, root="train")``
    """

    def __init__(
        self,
        files: Iterable[Path] | Iterable[Sequence[Path]],
        labels: ArrayLike | None = None,
        *,
        root: Path | None = None,
        classes: Iterable[str] | None = None,
        fields: Mapping[str, Iterable[object]] | None = None,
        masks: Iterable[Path] | Path | None = None,
        mask_ids: Mapping | None = None,
        mask_fill: int = PADDING_LABEL,
        mask_orientation: str | None = None,
        kind: str = "images",
        scan: bool = True,
        strict: bool | None = None,
        max_pixels: int | None = None,
        distributed: bool = False,
        progress: bool = False,
    ) -> None:
        root = "" if root is None else os.fsdecode(root)
        if root and not os.path.isdir(root):
            raise FileNotFoundError(f"`root` is {root}, which is not a folder.")
        first, *more = (_paths("files", column, root) for column in _columns(files, kind))
        listing = Listing(
            files=first, more_files=[*more], files_each=1 + len(more), passengers=passengers(fields)
        )
        if not listing.files:
            raise ValueError("`files` is empty; expected at least one path.")
        names = None if classes is None else class_names(classes)
        unlabelled = np.zeros(len(listing.files), np.int64)
        listing.labels, listing.classes = (
            (unlabelled, names or []) if labels is None else read_labels(labels, names)
        )
        if isinstance(masks, Path):
            inner = root or os.path.commonpath(
                [os.path.dirname(os.path.abspath(f)) for f in listing.files]
            )
            pair_with_masks(
                listing, [os.path.relpath(f, inner) for f in listing.files], os.fsdecode(masks)
            )
        elif masks is not None:
            listing.masks, listing.has_masks = _paths("masks", masks, root), True
        columns = {f"The field {name!r}": column for name, column in listing.passengers.items()}
        columns |= {"`labels`": listing.labels} | (
            {} if masks is None else {"`masks`": listing.masks}
        )
        for name, values in columns.items():
            if len(values) != len(listing.files):
                raise ValueError(
                    f"{name} has {len(values)} rows; expected one for each of the "
                    f"{len(listing.files)} files."
                )
        super().__init__(
            root, listing, kind=kind, mask_ids=mask_ids, mask_fill=mask_fill,
            mask_orientation=mask_orientation, scan=scan, strict=strict, max_pixels=max_pixels,
            distributed=distributed, progress=progress,
        )  # fmt: skip
        if names is None:
            warn_of_text_order(self.classes)


def _is_row(value: object) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1


def _columns(files: Any, kind: str) -> list[Any]:
    """The first file of each sample, the second, and so on."""
    if kind == IMAGES.name or isinstance(files, Path | bytes | set):
        return [files]
    # A table's rows, where iterating would give its columns' names.
    rows = list(np.asarray(files) if getattr(files, "ndim", 1) == 2 else files)
    if not any(map(_is_row, rows)):
        return [rows]
    rows = [list(row) if _is_row(row) else [row] for row in rows]
    for number, row in enumerate(rows):
        if len(row) != len(rows[0]) or not row:
            raise ValueError(
                f"`files` has {len(row)} files in row {number}; expected one for each channel"
                + f", {len(rows[0])} as in row 0" * (number > 0)
                + "."
            )
    return list(zip(*rows, strict=True))


def _paths(name: str, values: Iterable[Path], root: str) -> Names:
    if isinstance(values, Path | bytes | set) or getattr(values, "ndim", 1) != 1:
        raise TypeError(f"`{name}` is a {type(values).__name__}; expected a sequence of paths.")

    def checked(row: int, value: Any) -> str:
        if not isinstance(value, str | bytes | os.PathLike):
            hint = ', or kind="arrays" or "bands"' * (name == "files" and _is_row(value))
            raise TypeError(f"`{name}` has {described(value)} in row {row}; expected a path{hint}.")
        return as_path(f"`{name}` has, in row {row},", value)

    def chunks() -> Iterator[list[Any]]:
        first = 0
        for chunk in in_chunks(values):
            are_text = all(issubclass(kind, str) for kind in set(map(type, chunk)))
            is_plain = are_text and max(map(len, chunk)) <= LONGEST_PATH  # type: ignore[arg-type]
            yield chunk if is_plain else [checked(*pair) for pair in enumerate(chunk, first)]
            first += len(chunk)

    return Names(chunks(), root)
