"""The kernels' entry points, and the one DALI operator that calls them.

DALI compiles each `NumbaFunction` for seconds and cannot cache it, and it swallows exceptions. So
a process makes a single one, which calls the cached kernel whose address is in the plan. A kernel
returns 1; one that raised returns 0, and that is reported instead of its output.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import carray
from nvidia.dali import types
from nvidia.dali.plugin.numba import NumbaFunction

from .apply import apply
from .blocks import arranged
from .memory import OPTIONS, call_kernel, pointer, versioned
from .plan import PLAN, RESAMPLE_PLAN
from .reduce import reduce
from .resample import resample
from .select import collect, select
from .window import lrn

FAILED = -1
_RESAMPLE_PLAN_BYTES = RESAMPLE_PLAN.itemsize


def normalize_kernel(base: int, source: int, output: int) -> int:
    plan = carray(pointer(base), 1, PLAN)[0]
    data = arranged(plan, source)
    computes = plan.computes_mean or plan.computes_spread
    moments = np.empty((4, plan.groups if computes else 0))
    if computes:
        reduce(plan, base, data, moments)
    apply(plan, base, data, moments, output)
    return 1


def moments_kernel(base: int, source: int, output: int) -> int:
    plan = carray(pointer(base), 1, PLAN)[0]
    moments = carray(pointer(output), (4, plan.groups), np.float64)
    if plan.size == 0:
        moments[:] = 0
    else:
        reduce(plan, base, arranged(plan, source), moments)
    return 1


def collect_kernel(base: int, source: int, output: int) -> int:
    plan = carray(pointer(base), 1, PLAN)[0]
    rows = carray(pointer(output), (plan.groups, 1 + plan.size // plan.groups), np.float64)
    collect(plan, base, source, rows)
    return 1


def percentiles_kernel(base: int, source: int, output: int) -> int:
    plan = carray(pointer(base), 1, PLAN)[0]
    rows = np.empty((plan.groups, 1 + plan.size // plan.groups))
    collect(plan, base, source, rows)
    results = carray(pointer(output), (plan.percentiles, plan.groups), np.float64)
    select(rows, plan.fractions, plan.interpolates != 0, results)
    return 1


def lrn_kernel(base: int, source: int, output: int) -> int:
    lrn(carray(pointer(base), 1, PLAN)[0], source, output)
    return 1


def resample_kernel(base: int, source: int, output: int) -> int:
    plan = carray(pointer(base), 1, RESAMPLE_PLAN)[0]
    resample(plan, base + _RESAMPLE_PLAN_BYTES, source, output)
    return 1


@functools.cache
def compiled(kernel: Callable[[int, int, int], int]) -> Any:
    return numba.cfunc("int64(int64, int64, int64)", **OPTIONS)(versioned(kernel))


def _setup(outputs: Any, inputs: Any) -> None:
    # Only shapes are visible here, so the first input is empty, of shape (0, bytes, rank).
    for sample in range(len(inputs[0])):
        outputs[0][sample][0] = inputs[0][sample][1]
        outputs[1][sample][0] = inputs[0][sample][2]


def _run(output: Any, shape: Any, sizes: Any, plan: Any, source: Any) -> None:
    done = (
        plan[0] == 0
        or call_kernel(plan[0], plan.ctypes.data, source.ctypes.data, output.ctypes.data) == 1
    )
    for axis in range(shape.size):
        shape[axis] = plan[1 + axis] if done else FAILED


@functools.cache
def operator() -> Any:
    """Maps (sizes, plan, input bytes) to the output's bytes, and its shape or FAILED."""
    return NumbaFunction(
        run_fn=_run,
        setup_fn=_setup,
        in_types=[types.UINT8, types.INT64, types.UINT8],
        ins_ndim=[3, 1, 1],
        out_types=[types.UINT8, types.INT64],
        outs_ndim=[1, 1],
    )
