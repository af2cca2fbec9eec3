"""Remembers what the scan found, in the user's cache folder. Any trouble here only costs time."""

import contextlib
import functools
import hashlib
import json
import os
import sqlite3
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from dali_norm._formats import UnusableFileError
from dali_norm._formats.packing import Packing
from dali_norm._formats.reading import FileInfo, Stamp, UnreadableFileError
from dali_norm._formats.workers import Answer

# Raise it when a change to the formats alters any file's answer, or its request.
_RULES = 4
_READERS = ("pillow", "tifffile", "imagecodecs", "nibabel")
_LOCK_SECONDS = 2

Saved = tuple[dict[str, np.ndarray], Any]  # arrays, and values for JSON

# From a wait in vain until the next write that succeeds, nobody waits again.
_is_busy = threading.Event()


@functools.cache
def _readers() -> list[str]:
    return [found.version for name in _READERS for found in metadata.distributions(name=name)]


@contextlib.contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dali-norm")
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "scans.sqlite"
    timeout = 0 if _is_busy.is_set() else _LOCK_SECONDS
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=timeout)) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute(
                "CREATE TABLE IF NOT EXISTS answers"
                " (view, path, answer, checksum, PRIMARY KEY (view, path)) WITHOUT ROWID"
            )
            database.execute(
                "CREATE TABLE IF NOT EXISTS arrays (key PRIMARY KEY, checksum, head, body)"
            )
            yield database
    except sqlite3.OperationalError:
        _is_busy.set()
        raise
    except sqlite3.DatabaseError as error:
        # Its subclasses are for a database that is busy or read-only, not damaged.
        if type(error) is sqlite3.DatabaseError:
            path.unlink(missing_ok=True)
        raise


_TROUBLE = (sqlite3.Error, OSError, RuntimeError, ValueError)


class ScanCache:
    """An answer holds while the file's path, size and time, and the readers, are the same."""

    def __init__(self, view: str, *settings: object) -> None:
        self._view, self._context = view, repr((_RULES, _readers(), view, settings))

    def _checksum(self, path: str, stamp: Stamp, answer: bytes) -> bytes:
        text = f"{self._context}{path!a}{stamp!r}{answer!r}"
        return hashlib.blake2b(text.encode(), digest_size=8).digest()

    def recall(self, stamps: dict[str, Stamp]) -> dict[str, Answer]:
        answers: dict[str, Answer] = {}
        blanks = ", ".join("?" * len(stamps))
        query = f"SELECT path, answer, checksum FROM answers WHERE view = ? AND path IN ({blanks})"
        paths = {os.fsencode(path): path for path in stamps}
        with contextlib.suppress(*_TROUBLE), _database() as database:
            for key, answer, checksum in database.execute(query, [self._view, *paths]).fetchall():
                path = paths.get(key)
                if path is not None and checksum == self._checksum(path, stamps[path], answer):
                    answers[path] = _loaded(answer)
        return answers

    def remember(self, answers: dict[str, Answer], stamps: dict[str, Stamp]) -> None:
        rows = []
        for path, answer in answers.items():
            if not isinstance(answer, UnreadableFileError):
                saved = json.dumps(answer if isinstance(answer, FileInfo) else str(answer)).encode()
                rows.append(
                    (
                        self._view,
                        os.fsencode(path),
                        saved,
                        self._checksum(path, stamps[path], saved),
                    )
                )
        if not rows:
            return
        with contextlib.suppress(*_TROUBLE):
            with _database() as database:
                database.executemany("INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?)", rows)
            _is_busy.clear()


# Most files of a data set share a few answers.
@functools.lru_cache(maxsize=1024)
def _loaded(saved: bytes) -> Answer:
    fields = json.loads(saved)
    if isinstance(fields, str):
        return UnusableFileError(fields)
    info = FileInfo._make(map(as_tuples, fields))
    return info._replace(packing=info.packing and Packing(*info.packing))


def as_tuples(value: Any) -> Any:
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value


def _digest(value: object) -> bytes:
    return hashlib.sha256(value if isinstance(value, bytes) else ascii(value).encode()).digest()


def _checksum(state: object, head: bytes, body: bytes) -> bytes:
    return _digest((_RULES, _readers(), _digest(state), zlib.crc32(head), zlib.crc32(body)))


def remember_arrays(
    key: object, state: object, arrays: Mapping[str, np.ndarray], values: object
) -> None:
    """With `values` for JSON. They replace any of that `key`, and hold while `state` does."""
    forms = [(name, own.dtype.str, own.shape) for name, own in arrays.items()]
    head, body = (
        json.dumps([forms, values]).encode(),
        b"".join(own.tobytes() for own in arrays.values()),
    )
    row = _digest(key), _checksum(state, head, body), head, body
    with contextlib.suppress(*_TROUBLE, OverflowError), _database() as database:
        database.execute("INSERT OR REPLACE INTO arrays VALUES (?, ?, ?, ?)", row)


def _unpacked(head: bytes, body: bytes) -> Saved:
    (forms, values), arrays, start = json.loads(head), {}, 0
    for name, dtype, shape in forms:
        arrays[name] = np.ndarray(shape, dtype, body, start)
        start += arrays[name].nbytes
    return arrays, values


def recall_arrays(entries: Sequence[tuple[object, object]]) -> list[Saved | None]:
    """For each pair of a key and a state."""
    found: list[Saved | None] = [None] * len(entries)
    query = "SELECT checksum, head, body FROM arrays WHERE key = ?"
    with contextlib.suppress(*_TROUBLE, TypeError), _database() as database:
        for number, (key, state) in enumerate(entries):
            for checksum, head, body in database.execute(query, [_digest(key)]).fetchall():
                if checksum == _checksum(state, head, body):
                    found[number] = _unpacked(head, body)
    return found
