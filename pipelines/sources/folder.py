"""A data set that is a folder."""

import os
import warnings
from collections.abc import Iterable
from typing import Any

from ..sharing import shared_work
from ..terminal import printable
from .catalog import Catalog
from .kinds import ARRAYS, Kind, find_kind
from .labels import class_names, warn_of_odd_classes
from .listing import Listing, list_files, pair_with_masks
from .scan import Findings
from .source import Source


class Folder(Source):
    """An image, a flat folder or a folder of class folders, in ImageFolder's order.

    Args:
        kind: "images" for RGB, "bands" for the files' own channels, or "arrays" for volumes.
        classes: The names and order of the classes. By default the class folders', sorted.
        masks: A folder with a mask of the same relative path for each file, in any format.
        scan: Reads every file once, to skip those that cannot be used. Without it, all are taken
            to be good and of the first one's type.
        strict: Refuses the folder instead of skipping a file.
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
        scan: bool = True,
        strict: bool = False,
        max_pixels: int | None = None,
        distributed: bool = False,
        progress: bool = False,
    ) -> None:
        path, masks = _one_path("path", path), None if masks is None else _one_path("masks", masks)
        names = None if classes is None else class_names(classes)
        request = path, kind, names, masks

        def listed(_: int) -> Listing:
            return _listing(path, find_kind(kind), names, masks)

        (listing,) = shared_work((os.getcwd(), request), 1, listed) if distributed else [listed(0)]
        super().__init__(
            path, listing, kind=kind, scan=scan, strict=strict, max_pixels=max_pixels,
            distributed=distributed, progress=progress,
        )  # fmt: skip
        self._request, self._as_listed = (request, scan, max_pixels), self.fingerprint()
        if names is None:
            warn_of_odd_classes(self.classes, are_folders=True)

    def is_another_look_at(self, other: Source) -> bool:
        """Whether both are whole listings of one folder, which may have changed in between."""
        return (
            isinstance(other, Folder)
            and (self.absolute(self.path), self._request)
            == (other.absolute(other.path), other._request)
            and all(folder.fingerprint() == folder._as_listed for folder in (self, other))
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "catalog" not in state:  # pickled by the first release
            findings = Findings(state.pop("examples"), most_values=state.pop("most_pixels"))
            del state["needs_numpy"]
            state |= {
                "catalog": Catalog(findings, state["kind"], state.pop("_max_pixels")),
                "rows": list(range(len(state["files"]))),
                "listed": len(state["files"]),
                "_base": os.path.join(os.getcwd(), ""),
                **dict.fromkeys(["masks", "_request", "_as_listed"]),
            }
        self.__dict__.update(state)


def _one_path(name: str, value: str | os.PathLike) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise TypeError(
            f"`{name}` is a {type(value).__name__}; expected one path. For a list of files, "
            "use Files."
        )
    return os.fsdecode(value)


def _listing(path: str, kind: Kind, classes: list[str] | None, masks: str | None) -> Listing:
    listing = list_files(path, kind)
    if not listing.files:
        has_arrays = kind is not ARRAYS and list_files(path, ARRAYS).files
        hint = ", only arrays; the volumes pipeline reads those" if has_arrays else ""
        raise ValueError(f"{printable(path)} holds no {kind.noun}{hint}.")
    if classes is not None:
        _relabel(listing, path, classes)
    if masks is not None:
        names = [
            file[len(path) :].lstrip(os.sep) or os.path.basename(file) for file in listing.files
        ]
        pair_with_masks(listing, names, masks)
    return listing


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
    listing.labels, listing.classes = [new[label] for label in listing.labels], classes  # type: ignore[index]


Data = Source | str | os.PathLike


def as_source(data: Data, kind: str, **options: Any) -> Source:
    """Opens a path, warning of the files skipped. A source's owner has `skipped` to look at."""
    if isinstance(data, Source):
        if data.kind != kind:
            name = type(data).__name__
            raise ValueError(f"The {name} lists {data.kind}; expected {name}(..., kind={kind!r}).")
        return data
    folder = Folder(_one_path("data", data), kind=kind, **options)
    if folder.skipped:
        warnings.warn(f"Skipping: {folder.describe_skipped()}", stacklevel=3)
    return folder
