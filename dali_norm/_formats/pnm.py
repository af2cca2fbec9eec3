"""PGM and PPM. Pillow would cut 16-bit colour to 8 bits, and stretch the stored values."""

import functools
import math
import re

import numpy as np

from .format import UnusableFileError
from .picture import Picture

_COMMENT = re.compile(rb"#[^\r\n]*")


class Pnm(Picture):
    signature = re.compile(rb"P[2356]\s")

    @functools.cached_property
    def _header(self) -> list[bytes]:
        """Leaves the file at the first pixel."""
        length = self._image.tile[0].offset
        self.file.seek(0)
        return _COMMENT.sub(b"", self.file.read(length)).split()

    def _maximum(self, stored: np.ndarray) -> int:
        return int(self._header[3])

    def _stored(self) -> np.ndarray:
        magic, width, height, maximum = self._header
        shape = int(height), int(width), 3 if magic in (b"P3", b"P6") else 1
        dtype = np.dtype("u1" if int(maximum) < 256 else ">u2")
        if magic in (b"P2", b"P3"):
            values = np.array(_COMMENT.sub(b"", self.file.read()).split(), dtype)
        else:
            data = self.file.read(math.prod(shape) * dtype.itemsize)
            values = np.frombuffer(data, dtype, len(data) // dtype.itemsize)
        if values.size < math.prod(shape):
            raise UnusableFileError("damaged: the file is truncated")
        return values[: math.prod(shape)].reshape(shape)
