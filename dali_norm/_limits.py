"""What data the operators can hold."""

from collections.abc import Iterator

import numpy as np

from ._slabs import slabs

MAX_RANK = 6
MOST_PERCENTILES = 8
# Of the data's own spread.
_MOST_ROUNDING = 1e-3
# A spread below this share of the values is float64's own rounding, and no detail.
_NOISE = 1e-14


def loses_detail_in_float32(values: np.ndarray, nodata: float = np.nan) -> bool:
    """Whether the values lie so far from zero that float32 blurs their differences."""
    if values.size == 0 or np.can_cast(values.dtype, np.float32):
        return False
    in_order = values.ravel("K")

    def parts() -> Iterator[np.ndarray]:
        for part in map(in_order.__getitem__, slabs(in_order.shape)):
            if (valid := part[np.isfinite(part) & (part != nodata)]).size:
                yield valid

    with np.errstate(all="ignore"):
        if not (extremes := [(part.min(), part.max()) for part in parts()]):
            return False
        low, high = np.min(extremes), np.max(extremes)
        size = max(abs(float(low)), abs(float(high)))
        if values.dtype.kind != "f" and size <= 2**24:
            return False
        if np.isinf(np.float32(size)):
            return True
        if low == high or (values.dtype.kind == "f" and high - low <= _NOISE * size):
            return False
        if np.float32(low) == np.float32(high):
            return True
        wide = (part.astype(np.float64) for part in parts())
        counts, means, variances, roundings = np.transpose(
            [(x.size, x.mean(), x.var(), np.abs(x - x.astype(np.float32)).max()) for x in wide]
        )
        offsets = means - np.average(means, weights=counts)
        spread = np.sqrt(np.average(variances + offsets**2, weights=counts))
        return bool(roundings.max() > _MOST_ROUNDING * spread)
