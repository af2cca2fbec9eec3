"""Whatever Pillow reads. The formats that need more than that derive from this."""

import functools
import struct
import sys
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from .format import (
    Format,
    StoredMask,
    UnusableFileError,
    as_rgb,
    known_orientation,
    refuse_unless_pixels,
    stretched,
    upright,
)

_ORIENTATION = 274
_OTHER_BYTE_ORDER = {
    "16B": "16L",
    "16L": "16B",
    "16N": "16B" if sys.byteorder == "little" else "16L",
}
_GREY_OR_RGB = ("1", "L", "LA", "RGB", "RGBA", "RGBX", "I", "F")


@functools.cache
def _pillow_formats() -> list[str]:
    Image.init()
    # Opening EPS would run Ghostscript.
    return [name for name in Image.ID if name != "EPS"]


class Picture(Format):
    def _open(self) -> Any:
        self.file.seek(0)
        try:
            return Image.open(self.file, formats=_pillow_formats())
        except UnidentifiedImageError as error:
            if reason := self._why_unknown():
                raise UnusableFileError(reason) from error
            raise

    def _why_unknown(self) -> str | None:
        """What a file is that Pillow does not recognize. None, if it can only be damaged."""
        return "not an image in a known format" if type(self) is Picture else None

    @functools.cached_property
    def _image(self) -> Any:
        return self._open()

    @property
    def extents(self) -> tuple[int, ...]:
        return self._image.size

    def plain_shape(self) -> tuple[int, ...]:
        width, height = self.extents
        return self._upright(np.broadcast_to(0, (height, width, 3))).shape

    def _maximum(self, stored: np.ndarray) -> int:
        """The stored value that stands for white."""
        return 1 if self._image.mode == "1" else np.iinfo(stored.dtype).max

    def _stored(self) -> np.ndarray:
        """In HWC, and not yet upright."""
        pixels = np.atleast_3d(np.asarray(self._image))
        return pixels.astype(np.uint8) if pixels.dtype == bool else pixels

    def _with_low_bytes(self, high: np.ndarray) -> np.ndarray:
        """Pillow keeps the high byte of 16-bit colour. Told the other order, it keeps the low."""
        image = self._open()
        for index, tile in enumerate(image.tile):
            is_text = isinstance(tile.args, str)
            raw_mode, *rest = (tile.args,) if is_text else tile.args
            channels, _, order = raw_mode.partition(";")
            # Read as RGBA, 16-bit grey and alpha come out as their four bytes.
            swapped = "RGBA" if channels == "LA" else f"{channels};{_OTHER_BYTE_ORDER[order]}"
            image.tile[index] = tile._replace(args=swapped if is_text else (swapped, *rest))
        low = np.asarray(image)
        if channels == "LA":
            high, low = low[..., ::2], low[..., 1::2]
        return high.astype(np.uint16) << 8 | low

    @property
    def orientation(self) -> int:
        # A bare image, since the real one would also take an orientation from XMP.
        carrier, info = Image.new("L", (1, 1)), self._image.info
        carrier.info = {key: info[key] for key in ("exif", "Raw profile type exif") if key in info}
        try:
            return known_orientation(carrier.getexif().get(_ORIENTATION))
        except (SyntaxError, ValueError, struct.error):  # viewers, too, ignore a broken EXIF
            return 1

    def _upright(self, pixels: np.ndarray) -> np.ndarray:
        return upright(pixels, self.orientation)

    def _colours(self) -> np.ndarray:
        has_alpha = self._image.has_transparency_data
        return np.asarray(self._image.convert("RGBA" if has_alpha else "RGB"))

    def image(self) -> np.ndarray:
        if self._image.mode.partition(";")[0] not in _GREY_OR_RGB:
            return self._upright(self._colours()[..., :3])
        stored = self._stored()
        refuse_unless_pixels(stored.dtype)
        return self._upright(as_rgb(stretched(stored, self._maximum(stored))))

    def bands(self) -> np.ndarray:
        return self._upright(self._colours() if self._image.mode in ("P", "PA") else self._stored())

    def _is_lossy(self) -> bool:
        if self._image.format != "WEBP":
            return self._image.format == "AVIF"
        self.file.seek(0)
        data, place = self.file.read(), 12
        while place < len(data) and data[place : place + 4] not in (b"VP8 ", b"VP8L"):
            place += 8 + (int.from_bytes(data[place + 4 : place + 8], "little") + 1) // 2 * 2
        return data[place : place + 4] == b"VP8 "

    def mask(self) -> StoredMask:
        mode, palette = self._image.mode.partition(";")[0], None
        values = self._stored() if mode in (*_GREY_OR_RGB, "P", "PA") else self._colours()
        if mode in ("P", "PA"):
            palette = np.resize(np.array(self._image.getpalette() or [0], np.uint8), (256, 3))
        return StoredMask(self._upright(values), True, palette, self._is_lossy())
