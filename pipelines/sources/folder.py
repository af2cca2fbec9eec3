"""A data set that is a folder."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from ..sharing import shared_work
from ..terminal import printable
from .class_folders import refuse_other_folders
from .kinds import ARRAYS, Kind, find_kind
from .labels import PADDING_LABEL, class_names, warn_of_text_order
from .listing import Listing, as_path, list_files, pair_with_masks
from .paths import PathSource
from .shards import Shards, names_shards
from .source import Source


class Folder(PathSource):
    """An image, a flat folder or a folder of class folders, in ImageFolder's order.

    Args:
        kind: "images" for RGB, "bands" for the files' own channels, or "arrays" for volumes.
        classes: The names and order of the classes. By default the class folders', sorted.
        masks: A folder with a mask of the same relative path for each file, in any format.
        mask_ids: Maps a mask's stored numbers or RGB tuples to ids. Unlisted numbers stay.
        mask_fill: What a crop or a warp adds to a mask.
        mask_orientation: "upright" or "stored": the pixels that masks were drawn on, where EXIF
            leaves that open. "stored" also pairs NIfTI files by index.
        scan: Reads every file once, to skip those that cannot be used. Without it, all are taken
            to be good and of the first one's type.
        strict: True refuses any unusable file, and False skips any number. By default the folder
            is refused if more than 2 and more than 5% are unusable, or all of a class.
        max_pixels: Larger files are skipped, from their header.
        distributed: Shares the listing and the scan with torch.distributed's other ranks.
        progress: Shows a progress bar.
    """

    def __init__(
        self,
        path: str | os.PathLike,
        *,
        kind: str = "images",
        classes: Iterable[str] | None = None,
        masks: str | os.PathLike | None = None,
        mask_ids: Mapping | None = None,
        mask_fill: int = PADDING_LABEL,
        mask_orientation: str | None = None,
        scan: bool = True,
        strict: bool | None = None,
        max_pixels: int | None = None,
        distributed: bool = False,
        progress: bool = False,
    ) -> None:
        path, masks = _one_path("path", path), None if masks is None else _one_path("masks", masks)
        names = None if classes is None else class_names(classes)
        request = path, kind, names, masks

        def listed(_: int) -> Listing:
            return _listing(path, find_kind(kind), names, masks)

        what, topic = f"the listing of {path}", (os.getcwd(), request)
        (listing,) = shared_work(what, topic, 1, listed, distributed)
        super().__init__(
            path, listing, kind=kind, mask_ids=mask_ids, mask_fill=mask_fill,
            mask_orientation=mask_orientation, scan=scan, strict=strict, max_pixels=max_pixels,
            distributed=distributed, progress=progress,
        )  # fmt: skip
        self._request = self.absolute(path), request, self.rules, scan
        self._as_listed = self.fingerprint()
        if names is None:
            warn_of_text_order(self.classes)

    @property
    def request(self) -> object:
        """What it is the whole listing of, which may change between two looks. None for a part."""
        return self._request if self.fingerprint() == self._as_listed else None


def _one_path(name: str, value: str | os.PathLike) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise TypeError(
            f"`{name}` is a {type(value).__name__}; expected one path. For a list of files, "
            "use Files."
        )
    return as_path(f"`{name}` is", value)


def _listing(path: str, kind: Kind, classes: list[str] | None, masks: str | None) -> Listing:
    listing = list_files(path, kind)
    if not listing.files:
        has_arrays = kind is not ARRAYS and list_files(path, ARRAYS).files
        hint = ", only arrays; the volumes pipeline reads those" if has_arrays else ""
        raise ValueError(f"{printable(path)} holds no {kind.noun}{hint}.")
    if classes is not None:
        _relabel(listing, path, classes)
    else:
        refuse_other_folders(listing.classes)
    if masks is not None:
        _refuse_masks_among_images(path, masks)
        names = [
            file[len(path) :].lstrip(os.sep) or os.path.basename(file) for file in listing.files
        ]
        pair_with_masks(listing, names, masks)
    return listing


def _refuse_masks_among_images(path: str, masks: str) -> None:
    if os.path.isdir(masks) and os.path.samefile(path, masks):
        raise ValueError(
            f"`masks` is {printable(masks)}, the folder of the images, so each file would be its "
            "own mask. Keep the masks in another folder, or list both in Files(images, masks=...)."
        )


def _relabel(listing: Listing, path: str, classes: list[str]) -> None:
    if not listing.classes:
        raise ValueError(f"`classes` was given, but {printable(path)} has no class folders.")
    label_of = {name: label for label, name in enumerate(classes)}
    for name in listing.classes:
        if name not in label_of:
            raise ValueError(
                f"{printable(path)} has the class folder {name!r}, which `classes` lacks."
            )
    new = dict(enumerate(label_of[name] for name in listing.classes))
    listing.labels, listing.classes = [new[label] for label in listing.labels], classes


Data = Source | str | os.PathLike


def as_source(data: Data, kind: str, **options: Any) -> Source:
    if isinstance(data, Source):
        if data.kind != kind:
            name = type(data).__name__
            raise ValueError(f"The {name} lists {data.kind}; expected {name}(..., kind={kind!r}).")
        return data
    if not isinstance(data, str | bytes | os.PathLike) and hasattr(data, "__getitem__"):
        raise TypeError(
            f"`data` is a {type(data).__name__}; expected one path. For a list of files, use "
            "Files, and for a data set Samples."
        )
    return opened_path(_one_path("data", data), kind=kind, **options)


def opened_path(path: str, *, kind: str, masks: str | None = None, **options: Any) -> Source:
    """For shards, `masks` is an extension."""
    if names_shards(path, kind):
        return Shards(path, mask=masks, kind=kind, **options)
    return Folder(path, kind=kind, masks=masks, **options)
