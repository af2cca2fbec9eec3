"""References for the stages before normalization."""

import io
from collections.abc import Sequence

import numpy as np

from .._formats import open_format
from .._formats.format import rescaled


def _decode(encoded: bytes, dtype: np.dtype) -> np.ndarray:
    pixels = open_format(io.BytesIO(encoded)).image()
    return np.require(rescaled(pixels, np.iinfo(pixels.dtype).max, dtype), requirements=["C", "W"])


def decode(files: Sequence[bytes | np.ndarray], *, bits: int = 8) -> list[np.ndarray]:
    """Encoded files to upright RGB images in HWC, by Pillow or tifffile, in 8 or 16 `bits`."""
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
