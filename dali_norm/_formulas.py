"""The operators' formulas in float64, written for plainness rather than speed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _geometry as geometry
from ._arguments import DATA_TYPES, to_float32
from ._calls import Call
from ._geometry import Shape

Batch = list[np.ndarray]


def evaluate(call: Call, batch: Batch, layout: str) -> tuple[Batch, ...]:
    """One batch for each output. They are float64 unless the call names a `dtype`."""
    formula = {"lrn": _lrn, "mean": _statistics, "moments": _statistics}.get(
        call.operator, _normalize
    )
    with np.errstate(all="ignore"):
        outputs = formula(call, [x.astype(np.float64) for x in batch], layout)
        dtype = DATA_TYPES.get(call.options.get("dtype"), np.dtype(np.float64))
        return tuple([_convert(y, dtype) for y in output] for output in outputs)


def _convert(y: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind != "f":
        y = np.clip(np.rint(np.where(np.isnan(y), 0, y)), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array(y, dtype=dtype, order="C")


def _sum(x: np.ndarray, axes: Shape) -> np.ndarray:
    # NumPy sums pairwise only along a contiguous last axis; along others its error grows with N.
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    count = int(np.prod([x.shape[axis] for axis in axes]))
    rows = np.ascontiguousarray(x.transpose(*kept, *axes))
    rows = rows.reshape(*rows.shape[: len(kept)], count)
    return np.reshape(rows.sum(axis=-1), geometry.reduced_shape(x.shape, axes))


class _Pool:
    """Samples that share their statistics."""

    def __init__(self, samples: Batch, weights: Sequence[np.ndarray | None], axes: Shape) -> None:
        self.samples, self.weights, self.axes = samples, weights, axes
        self.weight = self.total([np.ones_like(x) for x in samples])

    def total(self, terms: Batch) -> Any:
        weighted = (
            term if w is None else np.where(w == 0, 0, w * term)
            for term, w in zip(terms, self.weights, strict=True)
        )
        return sum(_sum(term, self.axes) for term in weighted)

    def centered(self) -> tuple[np.ndarray, Batch]:
        """The mean, and each sample less it.

        The mean of what a rough mean leaves is taken off too: float64 alone cannot hold the mean
        of int32 values near 2**31 finely enough. The rough one has few bits, so that a flat group
        leaves exactly zero.
        """
        rough = self.total(self.samples) / self.weight
        rough = np.where(np.isfinite(rough), _round_to_bits(rough, 32), 0)
        residuals = [x - rough for x in self.samples]
        rest = self.total(residuals) / self.weight
        return rough + rest, [residual - rest for residual in residuals]

    def above_minimum(self) -> tuple[Batch, Batch]:
        """Each sample less the minimum, and the range."""
        lows, highs = [], []
        for x, selected in zip(self.samples, self.weights, strict=True):
            where = True if selected is None else selected
            lows.append(x.min(self.axes, keepdims=True, where=where, initial=np.inf))
            highs.append(x.max(self.axes, keepdims=True, where=where, initial=-np.inf))
        lowest = np.min(lows, axis=0)
        span = np.max(highs, axis=0) - lowest
        span = np.where(np.isfinite(span), span, np.nan)
        return [x - lowest for x in self.samples], [span] * len(self.samples)

    def variance(self, deviations: Batch, ddof: int) -> np.ndarray:
        squares = self.total([deviation**2 for deviation in deviations])
        variance = np.where(self.weight <= ddof, 0, squares / (self.weight - ddof))
        return np.where(np.isfinite(squares) & (self.weight != 0), variance, np.nan)


def _round_to_bits(values: np.ndarray, bits: int) -> np.ndarray:
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.rint(np.ldexp(mantissa, bits)), exponent - bits)


def _pools(indices: Sequence[int], pooled: bool) -> list[Sequence[int]]:
    return [indices] if pooled and indices else [[index] for index in indices]


def _normalize(call: Call, batch: Batch, layout: str) -> tuple[Batch]:
    fit = geometry.fit_normalization(call, [x.shape for x in batch], layout, batch[0].ndim)
    crops = [
        x[tuple(slice(a, a + n) for a, n in zip(sample.start, sample.shape, strict=True))]
        for x, sample in zip(batch, fit.samples, strict=True)
    ]

    def parameter(role: str, index: int, default: float = 0) -> Any:
        if role not in fit.names:
            return default
        value = to_float32(geometry.value_for(call, fit.names[role], index))
        return value.astype(np.float64).reshape(fit.samples[index].parameters[fit.names[role]])

    def selection(index: int) -> np.ndarray | None:
        if call.options.get("nonzero"):
            return crops[index] != 0
        return geometry.cropped_mask(call, index, fit.samples[index], layout)

    def standardized(pool: _Pool, members: Sequence[int]) -> tuple[Batch, Batch]:
        if "mean" in fit.names:
            deviations = [crops[i] - parameter("mean", i) for i in members]
        else:
            _, deviations = pool.centered()
        if "spread" in fit.names:
            power = 2 if fit.names["spread"] == "stddev" else 1
            variances = [parameter("spread", i) ** power for i in members]
        else:
            variances = [pool.variance(deviations, options.get("ddof", 0))] * len(members)
        least = options.get("min_stddev", 0)
        return deviations, [np.maximum(np.sqrt(v + options["epsilon"]), least) for v in variances]

    options, results = call.options, list(crops)
    low, high = options.get("low", 0), options.get("high", 1)
    for members in _pools([i for i, x in enumerate(crops) if x.size], fit.pooled):
        pool = _Pool([crops[i] for i in members], [selection(i) for i in members], fit.axes)
        parts = pool.above_minimum() if call.operator == "min_max" else standardized(pool, members)
        for i, selected, deviation, divisor in zip(members, pool.weights, *parts, strict=True):
            standard = np.where(divisor == 0, deviation * 0, deviation / divisor)
            shift = parameter("shift", i, low)
            y = parameter("scale", i, high - low) * standard + shift
            y = y if selected is None else np.where(selected, y, shift)
            y = np.clip(y, *options.get("clip", (-np.inf, np.inf)))
            results[i] = np.flip(y, fit.mirror_axis) if fit.samples[i].mirrored else y
    return ([y.transpose(fit.output_axes) for y in results],)


def _statistics(call: Call, batch: Batch, layout: str) -> tuple[Batch, ...]:
    axes = geometry.statistics_axes(call, [x.shape for x in batch], layout, batch[0].ndim)
    weights = [geometry.fitted_weights(call, i, x.shape, layout) for i, x in enumerate(batch)]
    means, stddevs = [], []
    for members in _pools(range(len(batch)), call.options["batch"]):
        pool = _Pool([batch[i] for i in members], [weights[i] for i in members], axes)
        mean, deviations = pool.centered()
        means += [np.where(pool.weight == 0, np.nan, mean)] * len(members)
        if call.operator == "moments":
            stddevs += [np.sqrt(pool.variance(deviations, call.options["ddof"]))] * len(members)
    if call.operator == "moments":
        return means, stddevs
    return (means if call.options["keep_dims"] else [mean.squeeze(axes) for mean in means],)


def _window_sum(values: np.ndarray, axis: int, back: int, ahead: int) -> np.ndarray:
    lines = np.moveaxis(values, axis, 0)
    sums = np.empty_like(lines)
    for index in range(len(lines)):
        sums[index] = lines[max(index - back, 0) : index + ahead + 1].sum(axis=0)
    return np.moveaxis(sums, 0, axis)


def _lrn(call: Call, batch: Batch, layout: str) -> tuple[Batch]:
    options, axes = call.options, geometry.window_axes(call, layout, batch[0].ndim)
    c = options["alpha"] / (options["size"] ** len(axes) if options["scaled"] else 1)
    results = []
    for x in batch:
        sums = x**2
        for axis in axes:
            sums = _window_sum(sums, axis, *geometry.window_reach(call))
        denominator = (options["k"] + c * sums) ** options["beta"]
        results.append(np.where((x == 0) & (denominator == 0), 0, x / denominator))
    return (results,)
