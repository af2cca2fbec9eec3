"""Outputs that appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def _draft_of(target: Path) -> Iterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, since only a rename within one file system is atomic.
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".dali-norm-") as scratch:
        draft = Path(scratch, target.name)
        yield draft
        draft.replace(target)


@contextmanager
def whole_file(path: str | os.PathLike) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` if the block succeeds."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} exists and is not a regular file; expected a file name.")
    with _draft_of(target) as draft:
        yield draft


@contextmanager
def whole_folder(path: str | os.PathLike) -> Iterator[Path]:
    """Yields a folder to fill, which becomes `path` if the block succeeds."""
    target = Path(path).resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise ValueError(f"{path} already exists; expected a new or empty folder.")
    with _draft_of(target) as draft:
        draft.mkdir()
        yield draft
