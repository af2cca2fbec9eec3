"""Many names in two arrays. As strings, ten million would take a gigabyte."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from .kinds import JPEG_EXTENSIONS

_AT_ONCE = 1 << 16
_JPEG = re.compile(f"(?i)({'|'.join(map(re.escape, JPEG_EXTENSIONS))})\0".encode())
_Item = TypeVar("_Item")


def in_chunks(values: Iterable[_Item]) -> Iterator[list[_Item]]:
    rest = iter(values)
    while chunk := list(itertools.islice(rest, _AT_ONCE)):
        yield chunk


class Names(Sequence[str]):
    """Each is joined to `root` when it is asked for. In `text`, each ends in a zero byte."""

    def __init__(self, chunks: Iterable[Sequence[str] | bytes], root: str = "") -> None:
        """A chunk of bytes is in that form already."""
        text, starts = bytearray(), [np.zeros(1, np.uint32)]
        for chunk in chunks:
            own = chunk if isinstance(chunk, bytes) else os.fsencode("\0".join([*chunk, ""]))
            ends = np.flatnonzero(np.frombuffer(own, np.uint8) == 0) + 1
            if not isinstance(chunk, bytes) and len(ends) > len(chunk):  # it may hold anything
                ends = np.cumsum([len(os.fsencode(name)) + 1 for name in chunk])
            starts.append((len(text) + ends).astype("u4" if len(text) + len(own) < 2**32 else "i8"))
            text += own
        self.text, self._starts, self.root = np.frombuffer(text, np.uint8), np.hstack(starts), root

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, row: Any) -> Any:
        start, end = self._starts[range(len(self))[row] :][:2].tolist()
        name = os.fsdecode(self.text[start : end - 1].tobytes())
        return os.path.join(self.root, name) if self.root else name

    def addresses(self, rows: np.ndarray) -> np.ndarray:
        """Of their text, which lacks the root."""
        return self.text.ctypes.data + self._starts[rows].astype(np.int64)

    @property
    def has_jpegs(self) -> bool:
        return _JPEG.search(self.text.data) is not None

    def relative_text(self, rows: np.ndarray, folder: str) -> Iterator[bytes]:
        """In pieces: those names, each with a zero byte, and without `folder` or a first slash."""
        text, prefix = self.text.data, b"\0" + os.fsencode(folder)
        for part in np.split(rows, range(_AT_ONCE, len(rows), _AT_ONCE)):
            starts, ends = self._starts[part], self._starts[part + 1]
            is_first = np.r_[True, starts[1:] != ends[:-1]]
            runs = map(slice, starts[is_first].tolist(), ends[np.roll(is_first, -1)].tolist())
            piece = b"".join([b"\0", *map(text.__getitem__, runs)])
            # A relative name under a root was never joined to it.
            if folder and (not self.root or os.path.isabs(folder)):
                piece = piece.replace(prefix, b"\0")
            while b"\0/" in piece:
                piece = piece.replace(b"\0/", b"\0")
            yield piece[1:]
