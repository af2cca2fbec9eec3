"""Chooses the samples to hold out."""

import numbers

import numpy as np

from ..runtime import fixed_generator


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
    places = np.arange(len(labels)) - np.repeat(sizes.cumsum() - sizes, sizes)
    flags = np.empty(len(labels), bool)
    flags[by_class] = places < np.repeat(shares, sizes)
    return flags
