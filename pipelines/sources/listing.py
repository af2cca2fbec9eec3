"""Lists an image, a flat folder or a folder of class folders, in ImageFolder's order."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from .scan import Skipped

# The last four cannot be decoded. They are listed so that the scan reports them.
_IMAGE_EXTENSIONS = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".jp2", ".j2k",
    ".pnm", ".ppm", ".pgm", ".pbm", ".gif", ".heic", ".heif", ".avif",
)  # fmt: skip
EXTENSIONS = {"images": _IMAGE_EXTENSIONS, "arrays": (".npy",)}
_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "lost+found", "$RECYCLE.BIN")


@dataclass
class Listing:
    files: list[str] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


def _entries(folder: str, kind: str) -> tuple[list[str], list[str]]:
    """The paths of its subfolders and of its files of that kind, sorted."""
    folders, files = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                folders.append(entry.path)
            elif entry.name.lower().endswith(EXTENSIONS[kind]):
                files.append(entry.path)
    return sorted(folders), sorted(files)


def _walk(
    folder: str, kind: str, parents: tuple[str, ...], skipped: list[Skipped]
) -> Iterator[tuple[str, list[str]]]:
    real = os.path.realpath(folder)
    if real in parents:
        skipped.append(Skipped(folder, "a link to a folder that contains it"))
        return
    try:
        folders, files = _entries(folder, kind)
    except OSError as error:
        skipped.append(Skipped(folder, str(error.strerror)))
        return
    yield folder, files
    for inner in folders:
        yield from _walk(inner, kind, (*parents, real), skipped)


def list_files(path: str, kind: str) -> Listing:
    if not os.path.exists(path):
        raise FileNotFoundError(f"{path} does not exist.")
    if not os.path.isdir(path):
        return Listing([path], [0])
    folders, loose = _entries(path, kind)
    listing = Listing(classes=[os.path.basename(folder) for folder in folders])
    for label, folder in enumerate(folders):
        for _, files in sorted(_walk(folder, kind, (os.path.realpath(path),), listing.skipped)):
            listing.files += files
            listing.labels += [label] * len(files)
    if not listing.files:
        return Listing(loose, [0] * len(loose), skipped=listing.skipped)
    listing.skipped += [Skipped(file, "beside the class folders, not in one") for file in loose]
    return listing
