"""Finds the worst element of one sample."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from dali_norm._slabs import LARGE
from dali_norm.reference import absolute_error

from ..stages.stage import DataSpec
from .report import StageResult

_ELEMENTS_AT_ONCE = 1 << 20  # the comparison makes several float64 copies
_SIDE_KEPT = 96


def _form_mismatch(
    declared: DataSpec | None, layout: str, output: np.ndarray, expected: np.ndarray
) -> str | None:
    if output.shape != expected.shape:
        return f"the shape is {output.shape}; expected {expected.shape}"
    if declared and (output.dtype, layout) != (declared.numpy_dtype, declared.layout):
        return (
            f"the output is {output.dtype} in layout {layout!r}; the stage's output() declares "
            f"{declared.numpy_dtype} in {declared.layout!r}"
        )
    return None


def _worst(output: np.ndarray, expected: np.ndarray, allowed: np.ndarray) -> tuple[float, int]:
    """The largest error, among the wrong elements if there are any, and its flat index."""
    worst, first = (False, -1.0, 0), 0
    for values, right, limits in np.nditer(
        [output, expected, allowed],
        ["external_loop", "buffered"],
        order="C",
        buffersize=_ELEMENTS_AT_ONCE,
    ):
        errors = absolute_error(values, right)
        wrong = errors > np.nan_to_num(limits)
        at = int(np.argmax(np.where(wrong, errors, 0) if wrong.any() else errors))
        worst = max(worst, (bool(wrong[at]), float(errors[at]), -(first + at)))
        first += len(values)
    return worst[1], -worst[2]


def compare(
    name: str,
    declared: DataSpec | None,
    layout: str,
    path: str,
    output: np.ndarray,
    expected: np.ndarray,
    allowed: ArrayLike,
) -> StageResult:
    def result(error: float, limit: float, at: tuple[int, ...] | None, detail: str) -> StageResult:
        return StageResult(
            name, error <= limit, error, limit, path, at, detail, layout, output, expected
        )

    if mismatch := _form_mismatch(declared, layout, output, expected):
        return result(math.inf, 0, None, mismatch)
    if output.size == 0:
        return result(0, 0, None, "the output is empty")
    limits = np.broadcast_to(allowed, output.shape)
    error, flat_index = _worst(output, expected, limits)
    at = tuple(map(int, np.unravel_index(flat_index, output.shape)))
    limit = float(np.nan_to_num(limits[at]))
    detail = f"element {at} is {output[at]:.8g}; expected {expected[at]:.8g} within {limit:.3g}"
    return result(error, limit, at, detail)


def to_keep(result: StageResult, mask: np.ndarray | None) -> StageResult:
    """With its mask, if that has the output's shape but for C. A large volume is cut down."""
    x, layout = result.output, result.layout
    if not {*"DHW"} <= {*layout} or x.shape != result.reference.shape:
        return result
    spatial = tuple(n for axis, n in zip(layout, x.shape, strict=True) if axis != "C")
    mask = mask if mask is not None and mask.shape == spatial else None
    if x.size <= LARGE:
        is_same = result.max_error == 0 and x.dtype == result.reference.dtype
        return replace(result, mask=mask, reference=x if is_same else result.reference)
    centre = result.element if result.element and not result.ok else np.array(x.shape) // 2
    corner = np.clip(
        np.subtract(centre, _SIDE_KEPT // 2), 0, np.maximum(np.subtract(x.shape, _SIDE_KEPT), 0)
    )
    block = [slice(first, first + _SIDE_KEPT) for first in corner]
    of_mask = (cut for axis, cut in zip(layout, block, strict=True) if axis != "C")
    return replace(
        result,
        output=x[tuple(block)].copy(),
        reference=result.reference[tuple(block)].copy(),
        mask=None if mask is None else mask[tuple(of_mask)].copy(),
        corner=tuple(corner.tolist()),
    )
