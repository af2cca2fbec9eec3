"""Inputs on which operators tend to go wrong."""

from typing import Any

import numpy as np

_AIR_AND_LESS = -3024  # the least of a CT's values
_EXTENTS = {
    "ragged": {"H": 48, "W": 64, "other": 4},
    "odd": {"H": 37, "W": 53, "other": 5},
    "one row": {"H": 1, "W": 29, "other": 2},
    "one column": {"H": 31, "W": 1, "other": 3},
    "unit": {"H": 1, "W": 1, "other": 1},
    "large": {"H": 301, "W": 257, "other": 2},
}


def _shape(extents: dict[str, int], layout: str) -> list[int]:
    # In a layout without H and W, the last two axes take their extents.
    rest = [name for name in layout if name != "C"]
    roles = {} if {"H", "W"} & set(rest) else dict(zip(rest[::-1], "WH", strict=False))
    return [3 if a == "C" else extents.get(roles.get(a, a), extents["other"]) for a in layout]


def hard_samples(layout: str, dtype: np.dtype) -> dict[str, np.ndarray]:
    """By name. Each has three channels, if the layout has any."""
    generator, samples = np.random.default_rng(0), {}
    is_float = dtype.kind == "f"
    least, most = (-100, 200) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)

    def add(name: str, extents: str, low: Any, high: Any) -> None:
        shape = _shape(_EXTENTS[extents], layout)
        samples[f"{name} {'x'.join(map(str, shape))}"] = (
            generator.uniform(low, high, shape).astype(dtype)
            if is_float
            else generator.integers(low, high, shape, dtype, endpoint=True)
        )

    # Sums of these floats are not exact.
    levels = (100.1, 0.7) if is_float else (most // 5 * 4, most)
    for extents, level in zip(("large", "odd"), levels, strict=True):
        add("flat", extents, level, level)
    add("zeros", "odd", 0, 0)
    offset = (1e3 if dtype == np.float16 else 1e6) if is_float else most - 3
    add("large offset", "ragged", offset, offset + 3)
    for name in _EXTENTS:
        add(name, name, _AIR_AND_LESS if is_float and name == "ragged" else least, most)
    # As a scan's background is.
    odd = next(x for name, x in samples.items() if name.startswith("odd"))
    odd[generator.random(odd.shape) < 0.4] = 0
    return samples
