"""The formulas that move and scale each group by its statistics."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _geometry as geometry
from .._arguments import to_float32
from .._call import MinMax, Normalization
from .._slabs import Slab, part_of, slabs
from .pools import Pool, Term, pools
from .table import FORMULAS, Batch, converted, output_type

# Gives a pool's numerators, and a divisor for each of its samples. It also takes their indices.
Fraction = Callable[[Pool, Sequence[int]], tuple[Term, Batch]]


class _Crops:
    """A batch cut to the call's regions, and the steps that the formulas share."""

    def __init__(self, call: Normalization, batch: Batch, layout: str) -> None:
        self.call, self.layout = call, layout
        self.fit = geometry.fit_normalization(call, [x.shape for x in batch], layout, batch[0].ndim)
        self.samples = [
            x[tuple(slice(a, a + n) for a, n in zip(sample.start, sample.shape, strict=True))]
            for x, sample in zip(batch, self.fit.samples, strict=True)
        ]

    def parameter(self, role: str, index: int, default: float = 0) -> Any:
        name = self.fit.names.get(role)
        if name is None:
            return default
        value = to_float32(geometry.value_for(self.call, name, index))
        return value.astype(np.float64).reshape(self.fit.samples[index].parameters[name])

    def selection(self, index: int) -> np.ndarray | None:
        if self.call.options.get("nonzero"):
            return self.samples[index] != 0
        return geometry.cropped_mask(self.call, index, self.fit.samples[index], self.layout)

    def _write(
        self,
        index: int,
        selected: Any,
        standard: Callable[[Slab], np.ndarray],
        low: float,
        high: float,
    ) -> np.ndarray:
        fit, shape = self.fit, self.samples[index].shape
        result = np.empty([shape[axis] for axis in fit.output_axes], output_type(self.call))
        target = result.transpose(np.argsort(fit.output_axes))
        target = np.flip(target, fit.mirror_axis) if fit.samples[index].mirrored else target
        scale, shift = (
            self.parameter("scale", index, high - low),
            self.parameter("shift", index, low),
        )
        for slab in slabs(shape, fit.axes):
            y = part_of(scale, slab) * standard(slab) + part_of(shift, slab)
            y = (
                y
                if selected is None
                else np.where(part_of(selected, slab), y, part_of(shift, slab))
            )
            y = np.clip(y, *self.call.options.get("clip", (-np.inf, np.inf)))
            target[slab] = converted(y, result.dtype)
        return result

    def mapped(self, fraction: Fraction, low: float = 0, high: float = 1) -> Batch:
        """Maps a fraction of 0 to `low` and one of 1 to `high`, or by the call's parameters."""
        fit, results = self.fit, [x.transpose(self.fit.output_axes) for x in self.samples]
        for members in pools([i for i, x in enumerate(self.samples) if x.size], fit.pooled):
            pool = Pool(
                [self.samples[i] for i in members], list(map(self.selection, members)), fit.axes
            )
            deviations, divisors = fraction(pool, members)
            for member, i in enumerate(members):
                standard = functools.partial(
                    _quotient, self.samples[i], member, deviations, divisors[member]
                )
                results[i] = self._write(i, pool.weights[member], standard, low, high)
        return results


def _quotient(
    x: np.ndarray, member: int, deviations: Term, divisors: np.ndarray, slab: Slab
) -> np.ndarray:
    deviation, divisor = (
        deviations(x[slab].astype(np.float64), member, slab),
        part_of(divisors, slab),
    )
    return np.where(divisor == 0, deviation * 0, deviation / divisor)


@FORMULAS.of("normalize", "instance_norm", "batch_norm")
def standardize(call: Normalization, batch: Batch, layout: str) -> tuple[Batch]:
    crops = _Crops(call, batch, layout)
    names, options = crops.fit.names, call.options

    def fraction(pool: Pool, members: Sequence[int]) -> tuple[Term, Batch]:
        means = [crops.parameter("mean", i) for i in members]

        def from_supplied(x: np.ndarray, member: int, slab: Slab) -> np.ndarray:
            return x - part_of(means[member], slab)

        deviations = from_supplied if "mean" in names else pool.centered()[1]
        if "spread" in names:
            power = 2 if names["spread"] == "stddev" else 1
            variances = [crops.parameter("spread", i) ** power for i in members]
        else:
            variances = [pool.variance(deviations, options.get("ddof", 0))] * len(members)
        least = options.get("min_stddev", 0)
        return deviations, [np.maximum(np.sqrt(v + options["epsilon"]), least) for v in variances]

    return (crops.mapped(fraction),)


@FORMULAS.of("min_max")
def min_max(call: MinMax, batch: Batch, layout: str) -> tuple[Batch]:
    def fraction(pool: Pool, members: Sequence[int]) -> tuple[Term, Batch]:
        lower, upper = pool.percentiles(call.fractions) if call.fractions else pool.extremes()
        span = np.where(np.isfinite(upper - lower), upper - lower, np.nan)
        return lambda x, *_: x - lower, [span] * len(members)

    crops = _Crops(call.with_options(clip=call.bounds), batch, layout)
    return (crops.mapped(fraction, call.options["low"], call.options["high"]),)
