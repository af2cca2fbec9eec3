"""Lists an image, a flat folder or a folder of class folders, in ImageFolder's order."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from dali_norm._formats.reading import OUT_OF_HANDLES

from .kinds import MASK_EXTENSIONS, Kind
from .protocol import Table
from .skipping import Skipped

_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "lost+found", "$RECYCLE.BIN")
LONGEST_PATH = 4096
_LOOSE = "beside the class folders, not in one; move it into one"
Extensions = tuple[str, ...]


@dataclass
class Listing(Table):
    """A table whose rows are paths."""

    files: Sequence[str] = ()
    masks: Sequence[str] = ()
    more_files: list[Sequence[str]] = field(
        default_factory=list
    )  # a column for each, of an image's


def as_path(whose: str, value: str | bytes | os.PathLike) -> str:
    """`whose` begins the message, if the value is a file's content and not its name."""
    path = os.fsdecode(value)
    if len(path) > LONGEST_PATH or (isinstance(value, bytes) and "\0" in path):
        raise ValueError(
            f"{whose} {len(value if isinstance(value, bytes) else path):,} bytes of data; expected "
            "the path of a file. For images in memory, use Samples."
        )
    return path


def _entries(folder: str, extensions: Extensions) -> tuple[list[str], list[str]]:
    """The paths of its subfolders and of its files of that kind, sorted."""
    folders, files = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                folders.append(entry.path)
            elif entry.name.lower().endswith(extensions):
                files.append(entry.path)
    return sorted(folders), sorted(files)


def _walk(
    folder: str, extensions: Extensions, parents: tuple[str, ...], skipped: list[Skipped]
) -> Iterator[tuple[str, list[str]]]:
    real = os.path.realpath(folder)
    if real in parents:
        skipped.append(Skipped(folder, "a link to a folder that contains it"))
        return
    try:
        folders, files = _entries(folder, extensions)
    except OSError as error:
        if error.errno in OUT_OF_HANDLES:
            raise
        skipped.append(Skipped(folder, str(error.strerror)))
        return
    yield folder, files
    for inner in folders:
        yield from _walk(inner, extensions, (*parents, real), skipped)


def _list(path: str, extensions: Extensions) -> Listing:
    folders, loose = _entries(path, extensions)
    listing = Listing(classes=[os.path.basename(folder) for folder in folders])
    found, labels = list[str](), list[int]()
    listing.files, listing.labels = found, labels
    for label, folder in enumerate(folders):
        walked = _walk(folder, extensions, (os.path.realpath(path),), listing.skipped)
        for _, files in sorted(walked):
            found += files
            labels += [label] * len(files)
    if not listing.files:
        return Listing([0] * len(loose), files=loose, skipped=listing.skipped)
    listing.skipped += [Skipped(file, _LOOSE) for file in loose]
    return listing


def list_files(path: str, kind: Kind) -> Listing:
    if not os.path.exists(path):
        raise FileNotFoundError(f"{path} does not exist.")
    if not os.path.isdir(path):
        return Listing([0], files=[path])
    for extensions in kind.extensions:
        listing = _list(path, extensions + kind.unread)
        if any(file.lower().endswith(extensions) for file in listing.files):
            break
    return listing


def _stem(name: str) -> str:
    return os.path.splitext(name[:-3] if name.lower().endswith(".gz") else name)[0]


def pair_with_masks(listing: Listing, names: list[str], folder: str) -> None:
    """Gives each file the mask in `folder` that has its name, but for the extension."""
    if not os.path.isdir(folder):
        raise FileNotFoundError(f"`masks` is {folder}, which is not a folder.")
    by_stem: dict[str, list[str]] = {}
    for _, masks in _walk(folder, MASK_EXTENSIONS, (), listing.skipped):
        for mask in masks:
            by_stem.setdefault(_stem(mask[len(folder) :].lstrip(os.sep)), []).append(mask)
    listing.has_masks, listing.masks = True, (paired := list[str]())
    for index, name in enumerate(names):
        masks = by_stem.get(_stem(name), [])
        paired.append(masks[0] if masks else "")
        if not masks:
            wanted, remedy = os.path.join(folder, _stem(name)), "give a mask its image's name"
            listing.reasons[index] = f"it has no mask {wanted}.*; {remedy}, or list both in Files"
        elif len(masks) > 1:
            listing.reasons[index] = f"it has several masks: {', '.join(masks)}; keep one"
