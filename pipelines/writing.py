"""Outputs that appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

JsonValue: TypeAlias = "str | float | bool | Sequence[JsonValue] | Mapping[str, JsonValue] | None"
Json: TypeAlias = dict[str, JsonValue]


@contextmanager
def _draft(name: str, folder: Path) -> Iterator[Path]:
    """A path in a hidden part of `folder`, since only a rename within a file system is atomic."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=folder, prefix=".dali-norm-")
    except OSError as error:
        raise OSError(f"Cannot write in {folder}: {error.strerror}.") from error
    with scratch:
        yield Path(scratch.name, name)


@contextmanager
def whole_file(path: str | os.PathLike) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` if the block succeeds."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} exists and is not a regular file; expected a file name.")
    with _draft(target.name, target.parent) as draft:
        yield draft
        draft.replace(target)


@contextmanager
def whole_folder(path: str | os.PathLike) -> Iterator[Path]:
    """Yields a folder to fill, whose contents become those of `path` if the block succeeds."""
    target = Path(path).resolve()
    exists = target.exists()
    if exists and (not target.is_dir() or any(target.iterdir())):
        raise ValueError(f"{path} already exists; expected a new or empty folder.")
    # An existing folder is kept: it may be a mount point, or the shell's current folder.
    with _draft(target.name, target if exists else target.parent) as draft:
        draft.mkdir()
        yield draft
        if exists:
            for entry in list(draft.iterdir()):
                entry.rename(target / entry.name)
        else:
            draft.rename(target)
