"""Outputs that appear whole or not at all."""

import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

JsonValue: TypeAlias = "str | float | bool | Sequence[JsonValue] | Mapping[str, JsonValue] | None"
Json: TypeAlias = dict[str, JsonValue]

_DRAFT_PREFIX = ".dali-norm-"


@contextmanager
def _locked(folder: str | Path) -> Iterator[bool]:
    """Whether the lock was had. It ends with the process, however that ends."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    is_had = False
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        is_had = True
    try:
        yield is_had
    finally:
        os.close(descriptor)


@contextmanager
def _draft(name: str, folder: Path) -> Iterator[Path]:
    """A path in a hidden part of `folder`, since only a rename within a file system is atomic."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=folder, prefix=_DRAFT_PREFIX)
    except OSError as error:
        raise OSError(f"Cannot write in {folder}: {error.strerror}.") from error
    try:
        with scratch, _locked(scratch.name):
            yield Path(scratch.name, name)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(f"Cannot write in {folder}: {error.strerror}.") from error
        raise


def _remove_dead_drafts(folder: Path) -> None:
    """A process that was killed could not remove its own."""
    for draft in folder.glob(f"{_DRAFT_PREFIX}*"):
        with suppress(OSError), _locked(draft) as is_dead:
            if is_dead:
                shutil.rmtree(draft)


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
    if target.is_dir():
        _remove_dead_drafts(target)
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
