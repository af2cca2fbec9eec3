"""Whatever Pillow reads. The formats that need more than that derive from this."""

import functools
import struct
import sys
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from .format import (
    Format,
    UnusableFileError,
    as_rgb,
    only_band,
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
            if type(self) is not Picture:  # its signature is known
                raise
            raise UnusableFileError("not an image in a known format") from error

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

    def _upright(self, pixels: np.ndarray) -> np.ndarray:
        # A bare image, since the real one would also take an orientation from XMP.
        carrier, info = Image.new("L", (1, 1)), self._image.info
        carrier.info = {key: info[key] for key in ("exif", "Raw profile type exif") if key in info}
        try:
            return upright(pixels, carrier.getexif().get(_ORIENTATION))
        except (SyntaxError, ValueError, struct.error):  # viewers, too, ignore a broken EXIF
            return pixels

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

    def ids(self) -> np.ndarray:
        return only_band(self._upright(self._stored()))
