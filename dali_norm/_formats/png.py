"""PNG."""

import functools
import io
import re
import struct
import zlib
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from .format import MASK_VIEW, UnusableFileError
from .packing import Codec, Packing, packing_of, stand_in
from .picture import Picture

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GREY, _PALETTE = 0, 3
_CHANNELS = {_GREY: 1, 2: 3, _PALETTE: 1, 4: 2, 6: 4}  # by colour type
_CRITICAL = (b"IHDR", b"PLTE", b"IDAT", b"IEND")
_TEXT = (b"tEXt", b"zTXt", b"iTXt")
# What may stand beside the pixels in a file that DALI gets.
_HARMLESS = {
    b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"pHYs",
    b"bKGD", b"tIME", *_TEXT,
}  # fmt: skip
_MOST_HARMLESS_BYTES = 1 << 20


class _Chunk(NamedTuple):
    kind: bytes
    whole: memoryview  # with its length, kind and checksum

    @property
    def is_intact(self) -> bool:
        return zlib.crc32(self.whole[4:-4]) == int.from_bytes(self.whole[-4:], "big")

    @property
    def holds_exif(self) -> bool:
        is_profile = self.kind in _TEXT and self.whole[8:30] == b"Raw profile type exif\0"
        return self.kind == b"eXIf" or is_profile


class Png(Picture):
    signature = re.compile(re.escape(_SIGNATURE))
    plain_view = "image"

    @functools.cached_property
    def _chunks(self) -> list[_Chunk]:
        self.file.seek(0)
        data, place, chunks = memoryview(self.file.read()), len(_SIGNATURE), list[_Chunk]()
        while place + 12 <= len(data) and not (chunks and chunks[-1].kind == b"IEND"):
            length, kind = struct.unpack_from(">I4s", data, place)
            if place + 12 + length > len(data) and kind in _CRITICAL:
                raise UnusableFileError("damaged: the file is truncated")
            chunks.append(_Chunk(kind, data[place : place + 12 + length]))
            place += 12 + length
        return chunks

    @functools.cached_property
    def _header(self) -> tuple[int, ...]:
        """The width, height, bits and colour type."""
        self.file.seek(16)
        return struct.unpack(">IIBB", self.file.read(10))

    @property
    def extents(self) -> tuple[int, ...]:
        return self._header[:2]

    def _open(self) -> Any:
        """Only what makes the still image: Pillow refuses a large profile, or a broken comment."""
        kept = [c for c in self._chunks if c.kind in (*_CRITICAL, b"tRNS") or c.holds_exif]
        broken = [chunk for chunk in kept if not chunk.is_intact]
        if any(chunk.kind in _CRITICAL[:-1] for chunk in broken):
            raise UnusableFileError("damaged: a checksum is wrong")
        if not any(chunk.kind == b"IDAT" for chunk in kept):
            raise UnusableFileError("damaged: it holds no pixels")
        parts = [chunk.whole for chunk in kept if chunk not in broken]
        return Image.open(io.BytesIO(b"".join([_SIGNATURE, *parts])), formats=["PNG"])

    def plain_form(self) -> tuple[str, int] | None:
        kinds = [chunk.kind for chunk in self._chunks]
        is_plain = kinds[:1] + kinds[-1:] == [b"IHDR", b"IEND"] and all(
            chunk.kind in _HARMLESS
            and (chunk.kind == b"IDAT" or len(chunk.whole) < _MOST_HARMLESS_BYTES)
            and chunk.is_intact
            and not chunk.holds_exif
            for chunk in self._chunks
        )
        return ("uint16" if self._header[2] == 16 else "uint8", 3) if is_plain else None

    def packing(self, view: str) -> Packing | None:
        width, height, bits, colour_type = self._header
        channels = 3 if view == "image" else _CHANNELS[colour_type]
        if (view == "bands" and colour_type == _PALETTE) or (view == MASK_VIEW and channels > 1):
            return None
        rows = stand_in((height, width, channels), np.dtype("u2" if bits == 16 else "u1"))
        values = self._upright(rows[..., 0] if view == MASK_VIEW else rows)
        return packing_of(values, rows, Codec.PNG_AS_RGB if view == "image" else Codec.PNG)

    def _maximum(self, stored: np.ndarray) -> int:
        return 2 ** self._header[2] - 1

    def _stored(self) -> np.ndarray:
        pixels, (bits, colour_type) = super()._stored(), self._header[2:]
        if bits == 16:
            return (
                pixels.astype(np.uint16) if colour_type == _GREY else self._with_low_bytes(pixels)
            )
        # Pillow has stretched these.
        return (
            pixels // (255 // (2**bits - 1)) if colour_type == _GREY and bits in (2, 4) else pixels
        )
