"""JPEG 2000. Pillow alters all depths but 8 unsigned bits, so imagecodecs reads those."""

import functools
import re

import numpy as np

from .format import UnusableFileError
from .picture import Picture

_CODESTREAM = b"\xff\x4f\xff\x51"
_CODING_STYLE = b"\xff\x52"
_END = b"\xff\xd9"


class Jpeg2000(Picture):
    signature = re.compile(_CODESTREAM + b"|\0\0\0\x0cjP  ")

    @functools.cached_property
    def _data(self) -> bytes:
        self.file.seek(0)
        return self.file.read()

    @property
    def _depth(self) -> int:
        """One less than the number of bits, plus 128 if signed."""
        return self._data[self._data.index(_CODESTREAM) + 42]

    def _is_lossy(self) -> bool:
        """Whether it uses the irreversible wavelet, which the coding style's segment says."""
        place = self._data.index(_CODESTREAM) + 2
        while place < len(self._data) and self._data[place : place + 2] != _CODING_STYLE:
            place += 2 + int.from_bytes(self._data[place + 2 : place + 4], "big")
        return self._data[place + 13 : place + 14] == b"\0"

    def _maximum(self, stored: np.ndarray) -> int:
        return 2 ** (self._depth + 1) - 1

    def _stored(self) -> np.ndarray:
        # The decoders fill in what is missing.
        if _END not in self._data.partition(_CODESTREAM)[2]:
            raise UnusableFileError("damaged: the file is truncated")
        if self._depth == 7 or (self._depth == 15 and self._image.mode == "I;16"):
            return super()._stored()
        import imagecodecs

        return np.atleast_3d(imagecodecs.jpeg2k_decode(self._data, planar=False))
