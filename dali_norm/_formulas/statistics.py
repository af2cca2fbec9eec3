"""The formulas that return statistics."""

from collections.abc import Iterator

import numpy as np

from .. import _geometry as geometry
from .._call import Call
from .pools import Pool, Term, pools
from .table import FORMULAS, Batch


def _centered(call: Call, batch: Batch, layout: str) -> Iterator[tuple[Pool, np.ndarray, Term]]:
    """Each pool in turn, with its mean and its samples' deviations."""
    axes = geometry.statistics_axes(call, [x.shape for x in batch], layout, batch[0].ndim)
    weights = [geometry.fitted_weights(call, i, x.shape, layout) for i, x in enumerate(batch)]
    for members in pools(range(len(batch)), call.options["batch"]):
        pool = Pool([batch[i] for i in members], [weights[i] for i in members], axes)
        center, deviations = pool.centered()
        yield pool, np.where(pool.weight == 0, np.nan, center), deviations


@FORMULAS.of("mean")
def mean(call: Call, batch: Batch, layout: str) -> tuple[Batch]:
    means = []
    for pool, center, _ in _centered(call, batch, layout):
        means += [center if call.options["keep_dims"] else center.squeeze(pool.axes)] * len(
            pool.samples
        )
    return (means,)


@FORMULAS.of("moments")
def moments(call: Call, batch: Batch, layout: str) -> tuple[Batch, Batch]:
    means, stddevs = [], []
    for pool, center, deviations in _centered(call, batch, layout):
        means += [center] * len(pool.samples)
        stddevs += [np.sqrt(pool.variance(deviations, call.options["ddof"]))] * len(pool.samples)
    return means, stddevs


@FORMULAS.of("percentile")
def percentile(call: Call, batch: Batch, layout: str) -> tuple[Batch, ...]:
    axes = geometry.statistics_axes(call, [x.shape for x in batch], layout, batch[0].ndim)

    def selection(index: int) -> np.ndarray | None:
        if call.options.get("nonzero"):
            return batch[index] != 0
        mask = geometry.fitted_weights(call, index, batch[index].shape, layout, "mask")
        return None if mask is None else mask != 0

    by_sample = []
    for members in pools(range(len(batch)), call.options["batch"]):
        pool = Pool([batch[i] for i in members], list(map(selection, members)), axes)
        by_sample += [pool.percentiles(call.fractions, call.options["method"])] * len(members)
    return tuple(map(list, zip(*by_sample, strict=True)))
