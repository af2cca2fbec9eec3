"""What data the operators can hold."""

import numpy as np

MAX_RANK = 6
MOST_PERCENTILES = 8
# Of the data's own spread.
_MOST_ROUNDING = 1e-3


def loses_detail_in_float32(values: np.ndarray) -> bool:
    """Whether 64-bit values lie so far from zero that float32 blurs their differences."""
    if values.itemsize < 8 or values.size == 0:
        return False
    with np.errstate(all="ignore"):
        finite = values[np.isfinite(values)].astype(np.float64)
        rounding = np.abs(finite - finite.astype(np.float32)).max(initial=0)
        is_flat = finite.size == 0 or finite.min() == finite.max()
        return bool(
            np.isinf(rounding) or (not is_flat and rounding > _MOST_ROUNDING * finite.std())
        )
