"""What data the operators can hold."""

import numpy as np

MAX_RANK = 6
MOST_PERCENTILES = 8
# Of the data's own spread.
_MOST_ROUNDING = 1e-3
# A spread below this share of the values is float64's own rounding, and no detail.
_NOISE = 1e-14


def loses_detail_in_float32(values: np.ndarray) -> bool:
    """Whether the values lie so far from zero that float32 blurs their differences."""
    if values.size == 0 or np.can_cast(values.dtype, np.float32):
        return False
    with np.errstate(all="ignore"):
        if values.dtype.kind == "f":
            values = values[np.isfinite(values)]
        if values.size == 0:
            return False
        low, high = values.min(), values.max()
        size = max(abs(float(low)), abs(float(high)))
        if values.dtype.kind != "f" and size <= 2**24:
            return False
        if np.isinf(np.float32(size)):
            return True
        if low == high or (values.dtype.kind == "f" and high - low <= _NOISE * size):
            return False
        if np.float32(low) == np.float32(high):
            return True
        wide = values.astype(np.float64, copy=False)
        return bool(np.abs(wide - wide.astype(np.float32)).max() > _MOST_ROUNDING * wide.std())
