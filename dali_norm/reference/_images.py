"""References for the stages before normalization."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps


def decode(files: Sequence[bytes | np.ndarray]) -> list[np.ndarray]:
    """Encoded files to upright 8-bit RGB images in HWC, by Pillow."""
    images = []
    for encoded in files:
        with Image.open(io.BytesIO(bytes(encoded))) as image:
            upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I;16"):
            # Pillow would clip at 255 instead of scaling.
            upright = Image.fromarray(np.rint(np.asarray(upright) / 257).astype(np.uint8))
        images.append(np.asarray(upright.convert("RGB")))
    return images


def _resampling_matrix(source: int, target: int) -> np.ndarray:
    """Row i holds the weights of output pixel i: a triangle, widened when shrinking."""
    step = source / target
    radius = max(step, 1)
    matrix = np.zeros((target, source))
    for pixel in range(target):
        center = (pixel + 0.5) * step - 0.5
        taps = np.arange(np.ceil(center - radius), np.floor(center + radius) + 1)
        weights = 1 - np.abs(taps - center) / radius
        # DALI repeats the edge pixels, where Pillow drops the taps that fall outside.
        np.add.at(matrix[pixel], np.clip(taps, 0, source - 1).astype(int), weights / weights.sum())
    return matrix


def resize(images: Sequence[np.ndarray], *, size: Sequence[int]) -> list[np.ndarray]:
    """Antialiased linear resize of HWC images to `size` (height, width), as unrounded float64."""
    resized = []
    for image in images:
        result = np.asarray(image, dtype=np.float64)
        for axis, target in enumerate(size):
            matrix = _resampling_matrix(result.shape[axis], target)
            result = np.moveaxis(np.tensordot(matrix, result, axes=(1, axis)), 0, axis)
        resized.append(result)
    return resized
