"""JPEG."""

import contextlib
import functools
import math
import re
import struct
from collections.abc import Iterator

from .packing import Codec, Packing
from .picture import Picture

_BASELINE, _EXTENDED, _PROGRESSIVE = 0xC0, 0xC1, 0xC2
_HUFFMAN, _SCAN, _QUANTIZATION = 0xC4, 0xDA, 0xDB
_RESTARTS, _EXIF, _ADOBE, _COMMENT = 0xDD, 0xE1, 0xEE, 0xFE
_HARMLESS = {_HUFFMAN, _QUANTIZATION, _RESTARTS, _COMMENT, *range(0xE0, 0xF0)}
# Each component's id and sampling factors: grey, 4:4:4, 4:2:2 and 4:2:0.
_COMPONENTS = {
    (b"\1", b"\x11"),
    *((b"\1\2\3", luma + b"\x11\x11") for luma in (b"\x11", b"\x21", b"\x22")),
}
# Decoders disagree on how to interpolate the colour of narrower images.
_LEAST_SIDE = 16
_LONGEST_SIDE_IN_HARDWARE = 16_384
_FRAMES = {
    **dict.fromkeys([0xC0, 0xC1, 0xC2, 0xC9, 0xCA], "JPEG"),
    **dict.fromkeys([0xC3, 0xCB], "lossless JPEG"),
    0xF7: "JPEG-LS",
}


def _segments(data: bytes) -> Iterator[tuple[int, bytes, int]]:
    """Each one's marker, body and end, as far as they are well formed."""
    place = 2
    while True:
        lead, marker, length = struct.unpack_from(">BBH", data, place)
        body, place = data[place + 4 : place + 2 + length], place + 2 + length
        if lead != 0xFF or length <= 2:
            return
        yield marker, body, place


def _is_plain_frame(body: bytes) -> bool:
    bits, height, width = struct.unpack_from(">BHH", body)
    return (
        bits == 8 and min(height, width) >= _LEAST_SIDE and (body[6::3], body[7::3]) in _COMPONENTS
    )


def _is_plain_exif(tiff: bytes) -> bool:
    """Whether its first directory is whole, with at most one orientation, in the usual form."""
    order = {b"II*\0": "<", b"MM\0*": ">"}.get(tiff[:4])
    if order is None:
        return False
    (start,) = struct.unpack_from(f"{order}I", tiff, 4)
    (count,) = struct.unpack_from(f"{order}H", tiff, start)
    orientations = []
    for place in range(start + 2, start + 2 + 12 * count, 12):
        tag, kind, length, value = struct.unpack_from(f"{order}HHII", tiff, place)
        size = length * {3: 2, 4: 4, 5: 8, 9: 4, 10: 8}.get(kind, 1)
        if not 1 <= kind <= 10 or (size > 4 and value + size > len(tiff)):
            return False
        if tag == 274:
            orientations.append(struct.unpack_from(f"{order}HIH", tiff, place + 2))
    return not orientations or orientations in [[(3, 1, value)] for value in range(1, 9)]


def _is_plain(data: bytes) -> bool:
    seen, frames, exifs = set[int](), 0, 0
    for marker, body, place in _segments(data):
        if marker == _SCAN:
            has_tables = {_HUFFMAN, _QUANTIZATION} <= seen
            return has_tables and frames == 1 and exifs <= 1 and data.rfind(b"\xff\xd9") > place
        seen.add(marker)
        if marker in (_BASELINE, _EXTENDED, _PROGRESSIVE):
            frames += 1
            is_plain = _is_plain_frame(body)
        elif marker == _EXIF and body.startswith(b"Exif"):
            exifs += 1
            is_plain = body.startswith(b"Exif\0\0") and _is_plain_exif(body[6:])
        elif marker == _ADOBE:
            is_plain = body[11:12] == b"\1"  # YCbCr
        else:
            is_plain = marker in _HARMLESS
        if not is_plain:
            return False
    return False


def plain_pixels(data: bytes) -> int | None:
    """How many it has, if it is a JPEG that DALI may decode. Pillow takes five times as long."""
    with contextlib.suppress(struct.error):
        if Jpeg.signature.match(data) and _is_plain(data):
            frames = (body for marker, body, _ in _segments(data) if marker in _FRAMES)
            return math.prod(struct.unpack_from(">HH", next(frames), 1))
    return None


def _suits_hardware(data: bytes) -> bool:
    """Of a plain file: whether it is baseline, with all its components in one scan."""
    components = None
    for marker, body, _ in _segments(data):
        if (
            marker == _BASELINE
            and max(struct.unpack_from(">HH", body, 1)) <= _LONGEST_SIDE_IN_HARDWARE
        ):
            components = body[5]
        elif marker == _SCAN:
            return body[0] == components
    return False


class Jpeg(Picture):
    signature = re.compile(b"\xff\xd8\xff")
    plain_view = "image"

    @functools.cached_property
    def _data(self) -> bytes:
        self.file.seek(0)
        return self.file.read()

    def _why_unknown(self) -> str | None:
        with contextlib.suppress(struct.error):
            for marker, body, _ in _segments(self._data):
                if marker in _FRAMES and body and (body[0] != 8 or marker == 0xF7):
                    name = f"{body[0]}-bit {_FRAMES[marker]}"
                    return f"it is {name}, which is not read; convert it to PNG"
        return None

    def _is_lossy(self) -> bool:
        return True

    @functools.cached_property
    def _is_plain(self) -> bool:
        try:
            return _is_plain(self._data)
        except struct.error:  # a segment ends early
            return False

    def plain_form(self) -> tuple[str, int] | None:
        return ("uint8", 3) if self._is_plain else None

    def packing(self, view: str) -> Packing | None:
        suits = view == self.plain_view and self._is_plain and _suits_hardware(self._data)
        return Packing(Codec.BASELINE_JPEG) if suits else None
