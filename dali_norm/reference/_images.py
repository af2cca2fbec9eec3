"""References for the stages before normalization."""

import io
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

_LOW_BYTES = {"16B": "16L", "16L": "16B", "16N": "16B" if sys.byteorder == "little" else "16L"}


def bits_per_channel(image: Any, encoded: bytes) -> int:
    """The depth in the header of a file that Pillow has opened. Its mode hides that for colour."""
    if image.format == "PNG":
        return encoded[24]
    if image.format == "TIFF":
        return max(image.tag_v2.get(258, (1,)))
    if image.format == "JPEG2000":
        return (encoded[encoded.index(b"\xff\x4f\xff\x51") + 42] & 0x7F) + 1
    if image.format == "PPM" and image.mode != "1":
        decoder, _, _, arguments = image.tile[0]
        if decoder != "raw":
            return int(arguments[-1]).bit_length()
        return 16 if image.mode.startswith("I") else 8
    return 8


def _upright_rgb(image: Any) -> np.ndarray:
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I"):
        return np.asarray(upright).astype(np.uint16)[..., None].repeat(3, axis=-1)
    return np.asarray(upright.convert("RGBA"))[..., :3]


def _low_bytes(encoded: bytes) -> np.ndarray:
    """Pillow keeps the high byte of 16-bit colour. Told the other byte order, it keeps the low."""
    image: Any = Image.open(io.BytesIO(encoded))
    for index, tile in enumerate(image.tile):
        arguments = (tile[3],) if isinstance(tile[3], str) else tile[3]
        channels, _, order = str(arguments[0]).partition(";")
        if order not in _LOW_BYTES:
            raise ValueError(f"The reference cannot read 16-bit colour from {image.format} files.")
        # In RGBA order, 16-bit grey and alpha put the grey's low byte in the second channel.
        raw_mode = "RGBA" if channels == "LA" else f"{channels};{_LOW_BYTES[order]}"
        swapped = raw_mode if isinstance(tile[3], str) else (raw_mode, *arguments[1:])
        image.tile[index] = tile._replace(args=swapped)
    low = _upright_rgb(image)
    return low[..., 1:2] if channels == "LA" else low


def _decode(encoded: bytes, dtype: np.dtype) -> np.ndarray:
    with Image.open(io.BytesIO(encoded)) as image:
        is_deep = bits_per_channel(image, encoded) > 8
        pixels = _upright_rgb(image)
    if is_deep and pixels.dtype == np.uint8:
        pixels = pixels.astype(np.uint16) << 8 | _low_bytes(encoded)
    if pixels.dtype == dtype:
        return np.ascontiguousarray(pixels)
    return np.rint(pixels * (np.iinfo(dtype).max / np.iinfo(pixels.dtype).max)).astype(dtype)


def decode(files: Sequence[bytes | np.ndarray], *, bits: int = 8) -> list[np.ndarray]:
    """Encoded files to upright RGB images in HWC, by Pillow, scaled to 8 or 16 `bits`."""
    if bits not in (8, 16):
        raise ValueError(f"`bits` is {bits!r}; expected 8 or 16.")
    return [_decode(bytes(encoded), np.dtype(f"uint{bits}")) for encoded in files]


def _resize_first_axis(lines: np.ndarray, target: int) -> np.ndarray:
    """Weighs the input with a triangle, widened when shrinking."""
    step = len(lines) / target
    radius = max(step, 1)
    result = np.empty((target, *lines.shape[1:]))
    for pixel in range(target):
        center = (pixel + 0.5) * step - 0.5
        taps = np.arange(np.ceil(center - radius), np.floor(center + radius) + 1)
        weights = 1 - np.abs(taps - center) / radius
        # DALI repeats the edge pixels, where Pillow drops the taps that fall outside.
        window = lines[np.clip(taps, 0, len(lines) - 1).astype(int)]
        result[pixel] = np.einsum("i,i...->...", weights / weights.sum(), window)
    return result


def resize(images: Sequence[np.ndarray], *, size: int | Sequence[int]) -> list[np.ndarray]:
    """Antialiased linear resize of HWC images, as unrounded float64.

    `size` is (height, width), or the length of the shorter side. The longer is then rounded down.
    """
    resized = []
    for image in images:
        sides = image.shape[:2]
        height, width = [n * size // min(sides) for n in sides] if isinstance(size, int) else size
        columns = _resize_first_axis(image, height).swapaxes(0, 1)
        resized.append(_resize_first_axis(columns, width).swapaxes(0, 1))
    return resized
