"""The formulas that move and scale each group by its statistics."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _geometry as geometry
from .._arguments import to_float32
from .._call import MinMax, Normalization
from .pools import Pool, pools
from .table import FORMULAS, Batch, in_float64

# Gives each of a pool's samples as a numerator and a divisor. It also takes their indices.
Fraction = Callable[[Pool, Sequence[int]], tuple[Batch, Batch]]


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

    def mapped(self, fraction: Fraction, low: float = 0, high: float = 1) -> Batch:
        """Maps a fraction of 0 to `low` and one of 1 to `high`, or by the call's parameters."""
        fit, results = self.fit, list(self.samples)
        for members in pools([i for i, x in enumerate(self.samples) if x.size], fit.pooled):
            selections = [self.selection(i) for i in members]
            parts = fraction(
                Pool([self.samples[i] for i in members], selections, fit.axes), members
            )
            for i, selected, deviation, divisor in zip(members, selections, *parts, strict=True):
                standard = np.where(divisor == 0, deviation * 0, deviation / divisor)
                shift = self.parameter("shift", i, low)
                y = self.parameter("scale", i, high - low) * standard + shift
                y = y if selected is None else np.where(selected, y, shift)
                y = np.clip(y, *self.call.options.get("clip", (-np.inf, np.inf)))
                results[i] = np.flip(y, fit.mirror_axis) if fit.samples[i].mirrored else y
        return [y.transpose(fit.output_axes) for y in results]


@FORMULAS.of("normalize", "instance_norm", "batch_norm")
@in_float64
def standardize(call: Normalization, batch: Batch, layout: str) -> tuple[Batch]:
    crops = _Crops(call, batch, layout)
    names, options = crops.fit.names, call.options

    def fraction(pool: Pool, members: Sequence[int]) -> tuple[Batch, Batch]:
        if "mean" in names:
            deviations = [crops.samples[i] - crops.parameter("mean", i) for i in members]
        else:
            _, deviations = pool.centered()
        if "spread" in names:
            power = 2 if names["spread"] == "stddev" else 1
            variances = [crops.parameter("spread", i) ** power for i in members]
        else:
            variances = [pool.variance(deviations, options.get("ddof", 0))] * len(members)
        least = options.get("min_stddev", 0)
        return deviations, [np.maximum(np.sqrt(v + options["epsilon"]), least) for v in variances]

    return (crops.mapped(fraction),)


@FORMULAS.of("min_max")
@in_float64
def min_max(call: MinMax, batch: Batch, layout: str) -> tuple[Batch]:
    def fraction(pool: Pool, members: Sequence[int]) -> tuple[Batch, Batch]:
        lower, upper = pool.percentiles(call.fractions) if call.fractions else pool.extremes()
        span = np.where(np.isfinite(upper - lower), upper - lower, np.nan)
        return [x - lower for x in pool.samples], [span] * len(members)

    crops = _Crops(call.with_options(clip=call.bounds), batch, layout)
    return (crops.mapped(fraction, call.options["low"], call.options["high"]),)
