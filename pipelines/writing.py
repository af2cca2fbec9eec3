"""Outputs that appear whole or not at all."""

import errno
import json
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from filelock import FileLock

JsonValue: TypeAlias = "str | float | bool | Sequence[JsonValue] | Mapping[str, JsonValue] | None"
Json: TypeAlias = dict[str, JsonValue]

_DRAFT_PREFIX = ".dali-norm-draft-"
# In a draft: the output; a file that tells it from a user's folder; a list of what is being moved.
_OUTPUT, _MARK, _MOVING = "output", "made-by-dali-norm", "moving.json"
_LOCK = "lock"  # it ends with its process, however that ends
_ENDING_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """A signal that would end the program takes effect after the block."""
    came: list[int] = []
    numbers = _ENDING_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    usual = {
        number: signal.signal(number, lambda number, frame: came.append(number))
        for number in numbers
        if signal.getsignal(number) is not None  # one that Python cannot put back
    }
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
        for arrived in came:
            signal.raise_signal(arrived)


def _dead_drafts(folder: Path) -> Iterator[Path]:
    """A process that was killed could not remove its own."""
    for draft in folder.glob(f"{_DRAFT_PREFIX}*"):
        if (draft / _MARK).is_file() and not draft.is_symlink():
            with suppress(OSError), FileLock(draft / _LOCK, blocking=False):
                yield draft


@contextmanager
def _draft(folder: Path) -> Iterator[Path]:
    """A hidden part of `folder`, since only a rename within a file system is atomic."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for dead in _dead_drafts(folder):
            if not (dead / _MOVING).exists():
                shutil.rmtree(dead, ignore_errors=True)
        draft = Path(tempfile.mkdtemp(dir=folder, prefix=_DRAFT_PREFIX))
    except OSError as error:
        raise OSError(f"Cannot write in {folder}: {error.strerror}.") from error
    try:
        with FileLock(draft / _LOCK):
            (draft / _MARK).touch()
            yield draft
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(f"Cannot write in {folder}: {error.strerror}.") from error
        raise
    finally:
        with _uninterrupted():
            shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def whole_file(path: str | os.PathLike) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` if the block succeeds."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} exists and is not a regular file; expected a file name.")
    with _draft(target.parent) as draft:
        yield draft / _OUTPUT
        (draft / _OUTPUT).replace(target)


def _contents(entry: Path) -> dict[str, int]:
    """The time of each file at or below `entry`, by its path from there."""
    files = [path for path in (entry, *entry.rglob("*")) if path.is_symlink() or not path.is_dir()]
    return {str(file.relative_to(entry)): file.lstat().st_mtime_ns for file in files}


def _moved_by(draft: Path) -> list[Path]:
    """What a killed process had moved out of its draft, and nobody has changed since."""
    try:
        moving = json.loads((draft / _MOVING).read_bytes())
    except (OSError, ValueError):
        return []
    entries = (entry for entry in draft.parent.iterdir() if entry.name in moving)
    return [entry for entry in entries if _contents(entry) == moving[entry.name]]


def _clear_of_dead_drafts(folder: Path) -> bool:
    """Whether the folder is empty now. One with anything else in it is not touched."""
    leftovers = [path for draft in _dead_drafts(folder) for path in (*_moved_by(draft), draft)]
    if set(folder.iterdir()) - set(leftovers):
        return False
    for path in leftovers:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return True


def _move_up(draft: Path) -> None:
    """No one call fills an existing folder, so a list lets the next run undo half a move."""
    entries = list((draft / _OUTPUT).iterdir())
    (draft / _MOVING).write_text(json.dumps({entry.name: _contents(entry) for entry in entries}))
    if taken := [entry.name for entry in entries if os.path.lexists(draft.parent / entry.name)]:
        raise ValueError(f"{draft.parent / taken[0]} was made by another program in the meantime.")
    moved = []
    with _uninterrupted():
        try:
            for entry in entries:
                entry.rename(draft.parent / entry.name)
                moved.append(entry)
        except OSError:
            for entry in moved:
                (draft.parent / entry.name).rename(entry)
            raise
        (draft / _MOVING).unlink()
        shutil.rmtree(draft)


@contextmanager
def whole_folder(path: str | os.PathLike) -> Iterator[Path]:
    """Yields a folder to fill, whose contents become those of `path` if the block succeeds."""
    target = Path(path).resolve()
    exists = target.exists()
    if exists and not (target.is_dir() and _clear_of_dead_drafts(target)):
        raise ValueError(f"{path} already exists; expected a new or empty folder.")
    # An existing folder is kept: it may be a mount point, or the shell's current folder.
    with _draft(target if exists else target.parent) as draft:
        (draft / _OUTPUT).mkdir()
        yield draft / _OUTPUT
        if exists:
            _move_up(draft)
        else:
            (draft / _OUTPUT).rename(target)
