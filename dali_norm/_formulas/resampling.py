"""The formula of `resample`. Pillow does the resizing, one channel and one axis at a time."""

import numpy as np
from PIL import Image

from .._call import Call
from .._stretches import ResampleFit, Stretch, fit_resampling
from .table import FORMULAS, Batch, converted


def _resized(plane: np.ndarray, axis: int, stretch: Stretch, interpolation: str) -> np.ndarray:
    """Resizes one axis, and keeps the closest pixel for each place in the window."""
    height, width = (stretch.target, plane.shape[1]) if axis == 0 else (len(plane), stretch.target)
    image = Image.fromarray(np.ascontiguousarray(plane))
    resized = np.asarray(image.resize((width, height), Image.Resampling[interpolation.upper()]))
    return resized.take(stretch.start + np.arange(stretch.length), axis, mode="clip")


def _window(plane: np.ndarray, fit: ResampleFit, interpolation: str, fill: float) -> np.ndarray:
    stretches = fit.rows, fit.columns
    region = plane[tuple(slice(s.first, s.first + s.source) for s in stretches)]
    selects = interpolation == "nearest" or all(s.source == s.target for s in stretches)
    has_a_mode = plane.dtype in (np.uint8, np.uint16)
    if has_a_mode:
        pixels = region
    elif selects:
        # Float32 would round large integers, so Pillow selects among the pixels' numbers.
        pixels = np.arange(region.size, dtype=np.int32).reshape(region.shape)
    else:
        pixels = region.astype(np.float32)
    for axis in (0, 1) if fit.vertical_first else (1, 0):
        pixels = _resized(pixels, axis, stretches[axis], interpolation)
    if not has_a_mode:
        pixels = region.flat[pixels] if selects else converted(pixels.astype(float), plane.dtype)
    rows, columns = (s.start + np.arange(s.length) for s in stretches)
    is_inside = np.outer(
        (rows >= 0) & (rows < fit.rows.target), (columns >= 0) & (columns < fit.columns.target)
    )
    return np.where(is_inside, pixels, converted(np.array([fill]), plane.dtype))


def _planes(x: np.ndarray, layout: str) -> np.ndarray:
    return x[None] if layout == "HW" else np.moveaxis(x, layout.index("C"), 0)


@FORMULAS.of("resample")
def resample(call: Call, batch: Batch, layout: str) -> tuple[Batch]:
    results = []
    for sample, x in enumerate(batch):
        fit = fit_resampling(call, sample, x.shape, layout)
        y = np.empty(fit.shape)
        if y.size:
            for plane, target in zip(_planes(x, fit.layout), _planes(y, fit.layout), strict=True):
                window = _window(plane, fit, call.options["interpolation"], call.options["fill"])
                target[:] = window[:, ::-1] if fit.mirrored else window
        y -= fit.mean
        y /= np.where(fit.stddev == 0, np.inf, np.abs(fit.stddev))
        results.append(y.transpose(fit.output_axes))
    return (results,)
