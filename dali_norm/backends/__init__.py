"""Sends a checked call to the backend that was asked for."""

from typing import Any

import numpy as np
from nvidia.dali import types
from nvidia.dali.data_node import DataNode

from .._call import Call
from .._limits import loses_detail_in_float32
from .._varying import PerSample, device_of, is_dynamic
from . import plugin, python
from .numba import NumbaBackend

__all__ = ["BACKENDS", "CHECK_ONLY", "Backend", "NumbaBackend", "dispatch"]

Backend = str | NumbaBackend
BACKENDS = ("plugin", "numba", "python")
# As a `backend`, makes an operator return its checked call. The reference starts from that.
CHECK_ONLY = object()
_COMMON_KEYWORDS = ("name", "device", "preserve", "bytes_per_sample_hint")
_HOST_OPERANDS = ("roi_start", "roi_shape", "mirror", "size", "window_start", "window_shape")


def _check_devices(x: Any, call: Call, backend: Any, asked: Any) -> None:
    on_gpu = device_of(x) == "gpu"
    if backend != "plugin" and (on_gpu or asked not in (None, "cpu")):
        what = "`x` is on the GPU" if on_gpu else f"`device` is {asked!r}"
        raise ValueError(
            f"{what}, but backend {backend!r} runs on the CPU; expected CPU data, "
            "or backend='plugin'."
        )
    for name, operand in call.per_sample.items():
        if isinstance(operand, PerSample):
            raise TypeError(
                f"`{name}` is a PerSample, which is for the reference; expected a DataNode."
            )
        if device_of(operand) == "gpu" and (name in _HOST_OPERANDS or not on_gpu):
            raise ValueError(f"`{name}` is on the GPU; expected it on the CPU.")


def _constant(x: np.ndarray, device: str) -> DataNode:
    """DALI narrows 64-bit arrays to 32 bits, and says nothing."""
    if x.dtype.kind in "iu" and x.itemsize == 8 and (x != x.astype(f"{x.dtype.kind}4")).any():
        raise ValueError(f"`x` has type {x.dtype}; expected values that 32 bits hold.")
    if x.dtype.kind == "f" and loses_detail_in_float32(x):
        raise ValueError(
            f"`x` has type {x.dtype}, and loses detail as float32. Subtract its offset first."
        )
    return types.Constant(x, device=device)


def dispatch(x: Any, call: Call, backend: Any, common: dict[str, Any]) -> Any:
    if backend is CHECK_ONLY:
        return call
    for keyword in common:
        if keyword not in _COMMON_KEYWORDS:
            raise TypeError(f"{call.operator}() got an unexpected keyword argument {keyword!r}")
    if not isinstance(backend, NumbaBackend) and backend not in BACKENDS:
        raise ValueError(
            f"`backend` is {backend!r}; expected 'plugin', 'numba', 'python' or a NumbaBackend."
        )
    common = {keyword: value for keyword, value in common.items() if value is not None}
    if isinstance(x, list) and x and all(isinstance(item, DataNode) for item in x):
        # DALI's multiple input sets.
        return [dispatch(item, call, backend, common) for item in x]
    if isinstance(x, np.ndarray):
        x = _constant(x, common.get("device", "cpu"))
    if not isinstance(x, DataNode) and not is_dynamic(x):
        raise TypeError(
            f"`x` is a {type(x).__name__}; expected a DataNode or a dynamic-mode batch."
        )
    if backend == "plugin" and common.get("device") == "gpu" and device_of(x) == "cpu":
        x = x.gpu()
    _check_devices(x, call, backend, common.get("device"))
    call = call.with_finite_mask(x)
    if backend == "plugin":
        return plugin.run(x, call, common)
    if is_dynamic(x):
        raise ValueError(f"`backend` is {backend!r}; expected 'plugin' for a dynamic-mode batch.")
    if backend == "python":
        return python.run(x, call, common)
    return (NumbaBackend() if backend == "numba" else backend).run(x, call, common)
