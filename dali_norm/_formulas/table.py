"""The table of the operators' formulas: in float64, and written for plainness, not speed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._arguments import DATA_TYPES
from .._call import Call, Implementations
from .._slabs import LARGE

Batch = list[np.ndarray]
# A formula takes its operator's call, a batch and its layout, and gives float64 or
# the output's type.
Formula = Callable[[Any, Batch, str], tuple[Batch, ...]]
FORMULAS = Implementations[Formula]("The reference")


def evaluate(call: Call, batch: Batch, layout: str) -> tuple[Batch, ...]:
    """One batch for each output. They are float64 unless the call names a `dtype`."""
    with np.errstate(all="ignore"):
        outputs = FORMULAS[call](call, batch, layout)
        dtype = output_type(call)
        return tuple(
            [
                y if y.size > LARGE and y.dtype == dtype and y.base is None else converted(y, dtype)
                for y in output
            ]
            for output in outputs
        )


def output_type(call: Call) -> np.dtype:
    return DATA_TYPES.get(call.options.get("dtype"), np.dtype(np.float64))


def converted(y: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind != "f" and y.dtype != dtype:
        y = np.clip(np.rint(np.where(np.isnan(y), 0, y)), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array(y, dtype=dtype, order="C")
