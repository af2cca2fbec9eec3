"""The kinds of value that differ from sample to sample."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

DYNAMIC_MODULE = "nvidia.dali.experimental.dynamic"


class PerSample:
    """One value for each sample of a batch: the reference's counterpart of a ``DataNode``."""

    def __init__(self, values: Iterable[ArrayLike]) -> None:
        self.values = [np.asarray(value) for value in values]


def is_dynamic(value: Any) -> bool:
    dynamic = sys.modules.get(DYNAMIC_MODULE)
    return dynamic is not None and isinstance(value, dynamic.Batch | dynamic.Tensor)


def is_per_sample(value: Any) -> bool:
    return isinstance(value, DataNode | PerSample) or is_dynamic(value)


def device_of(value: Any) -> str:
    return getattr(value.device, "device_type", value.device)


def finite_flags(x: Any) -> Any:
    if isinstance(x, PerSample):
        return PerSample(map(np.isfinite, x.values))
    # DALI has no arithmetic in float16.
    x = (sys.modules[DYNAMIC_MODULE] if is_dynamic(x) else fn).cast(x, dtype=types.FLOAT)
    return x - x == 0


def _joined_for_the_reference(name: str, items: Sequence[Any]) -> PerSample:
    own = [item for item in items if is_per_sample(item)]
    size = next(len(item.values) for item in own if isinstance(item, PerSample))
    if not all(isinstance(item, PerSample) and len(item.values) == size for item in own):
        raise ValueError(f"`{name}` has per-sample items of different kinds or lengths.")
    columns = [item.values if is_per_sample(item) else [item] * size for item in items]
    return PerSample(np.concatenate(row, axis=None) for row in zip(*columns, strict=True))


def joined(name: str, items: Sequence[Any]) -> Any:
    """One per-sample value from a list of such values and arrays. float64 holds them all."""
    if any(isinstance(item, PerSample) for item in items):
        return _joined_for_the_reference(name, items)
    dynamic = sys.modules[DYNAMIC_MODULE] if any(map(is_dynamic, items)) else None
    operators = dynamic or fn
    on_gpu = any(is_per_sample(item) and device_of(item) == "gpu" for item in items)

    def flat(item: Any) -> Any:
        if not is_per_sample(item):
            # As bytes, since DALI narrows a 64-bit constant.
            as_bytes = np.array(item, np.float64).reshape(-1).view(np.uint8)
            constant = dynamic.tensor(as_bytes) if dynamic else types.Constant(as_bytes)
            item = operators.reinterpret(constant, dtype=types.FLOAT64)
        item = operators.cast(item.gpu() if on_gpu else item, dtype=types.FLOAT64)
        return operators.reshape(item, shape=[-1], layout="")

    return operators.cat(*map(flat, items))
