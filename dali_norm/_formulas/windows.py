"""The formulas over a window that slides."""

import numpy as np

from .. import _geometry as geometry
from .._call import Call
from .table import FORMULAS, Batch


def _window_sum(values: np.ndarray, axis: int, back: int, ahead: int) -> np.ndarray:
    lines = np.moveaxis(values, axis, 0)
    sums = np.empty_like(lines)
    for index in range(len(lines)):
        sums[index] = lines[max(index - back, 0) : index + ahead + 1].sum(axis=0)
    return np.moveaxis(sums, 0, axis)


@FORMULAS.of("lrn")
def lrn(call: Call, batch: Batch, layout: str) -> tuple[Batch]:
    options, axes = call.options, geometry.window_axes(call, layout, batch[0].ndim)
    c = options["alpha"] / (options["size"] ** len(axes) if options["scaled"] else 1)
    results = []
    for x in (sample.astype(np.float64) for sample in batch):
        sums = x**2
        for axis in axes:
            sums = _window_sum(sums, axis, *geometry.window_reach(call))
        denominator = (options["k"] + c * sums) ** options["beta"]
        results.append(np.where((x == 0) & (denominator == 0), 0, x / denominator))
    return (results,)
