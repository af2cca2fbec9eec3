"""Chooses samples: to hold out, or to stand for all."""

import numbers

import numpy as np

from ..arguments import integer


def fixed_generator(seed: int, *more: int) -> np.random.RandomState:
    """NumPy keeps this generator's stream fixed, so that orders and splits outlive an upgrade."""
    return np.random.RandomState([seed % 2**32, seed >> 32, *more])


def spread(count: int, limit: int | None) -> list[int]:
    """At most `limit` of `count` indices, evenly spaced."""
    taken = count if limit is None else min(integer("limit", limit, 1), count)
    return [n * count // taken for n in range(taken)]


def held_out(labels: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """A flag for each sample. Floats have no classes, and are split as one."""
    if not isinstance(fraction, numbers.Real) or not 0 < fraction < 1:
        raise ValueError(f"`fraction` is {fraction!r}; expected a number between 0 and 1.")
    total = round(len(labels) * fraction)
    if not 0 < total < len(labels):
        raise ValueError(f"A `fraction` of {fraction} of {len(labels)} files leaves a part empty.")
    groups = labels if labels.dtype.kind == "i" else np.zeros(len(labels), int)
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    generator = fixed_generator(seed)
    shares, remainders = np.divmod(sizes * total, len(labels))
    # What rounding leaves goes to the classes that it cost most, but last to one that would then
    # have nothing left in the first part.
    claims = np.lexsort((generator.random_sample(len(sizes)), -remainders, shares + 1 >= sizes))
    claims = claims[remainders[claims] > 0]
    shares[claims[: total - shares.sum()]] += 1
    by_class = np.lexsort((generator.random_sample(len(labels)), groups))
    positions = np.arange(len(labels)) - np.repeat(sizes.cumsum() - sizes, sizes)
    flags = np.empty(len(labels), bool)
    flags[by_class] = positions < np.repeat(shares, sizes)
    return flags
