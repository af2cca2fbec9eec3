"""Arranges a batch that has several copies of each sample, so that mixers pair different ones."""

import functools

import numpy as np

from ..sources.sampling import fixed_generator

_TRIES = 2000


def _clashes(samples: np.ndarray) -> np.ndarray:
    """A mixer takes from the one before, or as timm does from the opposite one."""
    is_middle = 2 * np.arange(len(samples)) == len(samples) - 1
    return np.flatnonzero(
        (samples == np.roll(samples, 1)) | (samples == samples[::-1]) & ~is_middle
    )


@functools.lru_cache(256)
def apart(count: int, skipped: int, repeats: int) -> np.ndarray:
    """An order of that many places. The first sample had `skipped` copies in the batch before."""
    samples, copies = np.divmod(skipped + np.arange(count), repeats)
    order, generator = np.argsort(copies, kind="stable"), fixed_generator(0)
    # With too few different samples some clash must remain.
    for _ in range(_TRIES):
        if not len(clashes := _clashes(samples[order])):
            break
        pair, other = [generator.choice(clashes), generator.randint(count)], order.copy()
        other[pair] = order[pair[::-1]]
        order = other if len(_clashes(samples[other])) <= len(clashes) else order
    return order
