"""torchvision's colour operations and warps in NumPy, as the reference of the stages that use them.

They round as torchvision does on uint8 tensors, since an operation may magnify a level's
difference in the one before it. Images are HWC.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

_Matrix = list[list[float]]
LARGEST_SIGMA = 4


def multiply_add(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> np.ndarray:
    """`a * b + c` of float32 values, rounded once."""
    product, addend = np.multiply(a, b, dtype=np.float64), np.asarray(c, np.float64)
    total = product + addend
    taken = total - product
    lost = (product - (total - taken)) + (addend - taken)
    # An inexact sum is made odd, so that it cannot pass for a tie between two float32 values.
    is_moved = (lost != 0) & (total.view(np.int64) % 2 == 0)
    return np.where(is_moved, np.nextafter(total, np.copysign(np.inf, lost)), total).astype("f4")


def _warped(x: np.ndarray, matrix: _Matrix, fill: int) -> np.ndarray:
    """`matrix` takes a pixel's (x, y, 1) from the middle to its source's."""
    sides = x.shape[1::-1]
    across, down = np.meshgrid(*(np.arange(n, dtype="f4") - (n - 1) / 2 for n in sides))
    positions = []
    for terms, side in zip(np.array(matrix, "f4"), sides, strict=True):
        a, b, c = terms / np.float32(side / 2)
        position = multiply_add(multiply_add(down, b, across * a) + c + 1, side / 2, -0.5)
        positions.append(np.rint(position).clip(-1, side).astype(int) + 1)
    framed = np.pad(x, [(1, 1), (1, 1), (0, 0)], constant_values=fill)
    return framed[positions[1], positions[0]]


def _rotation(degrees: float, height: int, width: int) -> _Matrix:
    angle = math.radians(degrees % 360)
    return [[math.cos(angle), -math.sin(angle), 0], [math.sin(angle), math.cos(angle), 0]]


def _levels(values: np.ndarray) -> np.ndarray:
    return values.clip(0, 255).astype(np.uint8)


def _grey(x: np.ndarray) -> np.ndarray:
    if x.shape[2] == 1:
        return x
    red, green, blue = np.split(x, 3, axis=2)
    grey = multiply_add(green, np.float32(0.587), red * np.float32(0.2989))
    return np.floor(multiply_add(blue, np.float32(0.114), grey))


def _blend(x: np.ndarray, other: ArrayLike, factor: float) -> np.ndarray:
    return _levels(multiply_add(other, np.float32(1 - factor), x * np.float32(factor)))


def _contrast(x: np.ndarray, factor: float) -> np.ndarray:
    return _blend(x, np.float32(_grey(x).mean(dtype=np.float64)), factor)


def _saturation(x: np.ndarray, factor: float) -> np.ndarray:
    return x if x.shape[2] == 1 else _blend(x, _grey(x), factor)


def _sharpness(x: np.ndarray, factor: float) -> np.ndarray:
    if min(x.shape[:2]) < 3:
        return x
    result, inner = x.copy(), x[1:-1, 1:-1]
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (0, 1))
    blurred = np.rint(np.einsum("...ij,ij", windows, [[1, 1, 1], [1, 5, 1], [1, 1, 1]]) / 13)
    result[1:-1, 1:-1] = _levels(multiply_add(blurred - inner, np.float32(1 - factor), inner))
    return result


def _auto_contrast(x: np.ndarray, _: float) -> np.ndarray:
    least, span = x.min((0, 1)), np.ptp(x, (0, 1))
    stretched = _levels((x - least) / (np.maximum(span, 1) * np.float32(1 / 255)))
    return np.where(span > 0, stretched, x)


def _equalize(x: np.ndarray, _: float) -> np.ndarray:
    result = x.copy()
    for plane in np.moveaxis(result, 2, 0):
        counts = np.bincount(plane.ravel())
        if step := counts[:-1].sum() // 255:
            plane[:] = _levels((counts.cumsum() - counts + step // 2) // step)[plane]
    return result


def _hue(x: np.ndarray, turns: float) -> np.ndarray:
    if x.shape[2] == 1:
        return x
    rgb = x / 255
    value, chroma = rgb.max(2, keepdims=True), np.ptp(rgb, 2, keepdims=True)
    leans = (np.roll(rgb, -1, 2) - np.roll(rgb, 1, 2)) / np.maximum(chroma, 1 / 255)
    sixths = np.take_along_axis(leans + np.arange(0, 6, 2), rgb.argmax(2, keepdims=True), 2)
    phases = (sixths + 6 * turns + np.array([5, 3, 1])) % 6
    return _levels(255.999 * (value - chroma * np.minimum(phases, 4 - phases).clip(0, 1)))


def _luma(x: np.ndarray, _: float) -> np.ndarray:
    return x if x.shape[2] == 1 else np.array(Image.fromarray(x).convert("L").convert("RGB"))


def _blurred(x: np.ndarray, sigma: float, axis: int) -> np.ndarray:
    """The weights have 15 bits, and the middle one takes what the others leave."""
    radius = min(int(4 * abs(sigma) + 0.5), 4 * LARGEST_SIGMA)
    heights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(abs(sigma), 1e-9)) ** 2)
    weights = np.rint(heights / heights.sum() * 2**15).astype(np.int32)
    weights[radius] += 2**15 - weights.sum()
    padded = np.pad(x, [(radius * (own == axis),) * 2 for own in range(3)], "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, len(weights), axis)
    return _levels((np.einsum("...i,i", windows, weights) + 2**14) >> 15)


# From the amount, the height and the width to the matrix.
_WARPS: dict[str, Callable[[float, int, int], _Matrix]] = {
    "shear_x": lambda slope, height, width: [[1, slope, slope * height / 2], [0, 1, 0]],
    "shear_y": lambda slope, height, width: [[1, 0, 0], [slope, 1, slope * width / 2]],
    "translate_x": lambda pixels, height, width: [[1, 0, -int(pixels)], [0, 1, 0]],
    "translate_y": lambda pixels, height, width: [[1, 0, 0], [0, 1, -int(pixels)]],
    "rotate": _rotation,
}
_COLOURS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "brightness": lambda x, factor: _blend(x, 0, factor),
    "saturation": _saturation,
    "contrast": _contrast,
    "sharpness": _sharpness,
    "posterize": lambda x, bits: x & 256 - 2 ** (8 - int(min(max(bits, 0), 8))),
    "solarize": lambda x, threshold: np.where(x < threshold, x, 255 - x),
    "auto_contrast": _auto_contrast,
    "equalize": _equalize,
    "hue": _hue,
    "invert": lambda x, _: 255 - x,
    "solarize_add": lambda x, added: np.where(x < 128, _levels(x + np.float32(added)), x),
    "grey": _luma,
    "blur_x": lambda x, sigma: _blurred(x, sigma, 1),
    "blur_y": lambda x, sigma: _blurred(x, sigma, 0),
}
# From the amount and the side to the distance at which Pillow finds a pixel's source.
_SHIFTS: dict[str, Callable[[float, int], float]] = {
    "shift_x": lambda pixels, side: pixels,
    "shift_y": lambda pixels, side: pixels,
    "shift_x_share": lambda share, side: share * side,
    "shift_y_share": lambda share, side: share * side,
    "translate_x_share": lambda share, side: -int(share * side),
    "translate_y_share": lambda share, side: -int(share * side),
}
# An operation's number, here and in the plugin, is its place.
OPERATIONS = ("identity", *_WARPS, *_COLOURS, *_SHIFTS)


def is_warp(operation: str) -> bool:
    return operation in _WARPS or operation in _SHIFTS


def moved(x: np.ndarray, operation: str, amount: float, fill: int) -> np.ndarray:
    """After the operation if that is a warp, which is all that happens to a mask."""
    return _warped(x, _WARPS[operation](amount, *x.shape[:2]), fill) if operation in _WARPS else x


def moved_by_pillow(
    x: np.ndarray, operation: str, amount: float, interpolation: str, fills: Sequence[int]
) -> np.ndarray:
    """`x` is uint8, or a mask."""
    matrix, axis = np.eye(2, 3), int("_y" in operation)
    if operation.startswith("shear"):
        matrix[axis, 1 - axis] = amount
    elif operation != "rotate":
        distance = _SHIFTS.get(operation, lambda pixels, side: -int(pixels))
        matrix[axis, 2] = distance(amount, x.shape[1 - axis])

    def warped(values: np.ndarray, fill: int) -> Image.Image:
        plane = Image.fromarray(values if values.dtype == np.uint8 else values.astype(np.int32))
        resample = Image.Resampling[interpolation.upper()]
        if operation == "rotate":
            return plane.rotate(amount, resample, fillcolor=fill)
        terms = matrix.ravel().tolist()
        return plane.transform(plane.size, Image.Transform.AFFINE, terms, resample, fillcolor=fill)

    planes = map(warped, np.moveaxis(x, 2, 0), np.resize(fills, x.shape[2]).tolist())
    return np.dstack(list(map(np.asarray, planes))).astype(x.dtype)


def retouched(x: np.ndarray, operation: str, amount: float) -> np.ndarray:
    if x.shape[2] not in (1, 3):
        raise ValueError(f"The image has shape {x.shape}; expected 1 or 3 channels.")
    if operation in _COLOURS:
        return _COLOURS[operation](x, amount)
    return moved(x, operation, amount, 0)
