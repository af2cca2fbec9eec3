"""The Numba backend's table: which kernels each operator launches, with which plans."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from ... import _geometry as geometry
from ..._arguments import to_float32
from ..._call import Call, Implementations, MinMax, Normalization
from ..._geometry import NormalizationFit, SampleFit, Shape
from ..._varying import PerSample
from . import kernels, pooling
from .graph import Batch, Graph
from .plan import CENTER, OFFSET, PIVOT, REST, SPREAD
from .planner import Plans
from .resample_planner import plan_resampling

OPERATORS = Implementations[Callable[[Graph, Any], Any]]("The Numba backend")
Tables = dict[int, np.ndarray]
Parts = dict[int, np.ndarray]  # a kernel's flat outputs, by sample


class Beforehand(NamedTuple):
    """Statistics that a launch of their own finds, and how they become each sample's tables."""

    kernel: Any
    tables: Callable[[Call, NormalizationFit, Parts], dict[int, Tables]]


@OPERATORS.of("lrn")
def lrn(graph: Graph, call: Call) -> DataNode:
    if graph.layout:
        geometry.window_axes(call, graph.layout, len(graph.layout))
    view = {"dtype": graph.planner.output_type, "layout": graph.layout}
    return graph.launch(kernels.lrn_kernel, graph.planner.lrn, **view)


@OPERATORS.of("resample")
def resample(graph: Graph, call: Call) -> DataNode:
    plan = functools.partial(plan_resampling, graph.dtype, graph.layout)
    layout = call.options.get("output_layout", graph.layout)
    return graph.launch(
        kernels.resample_kernel, plan, dtype=graph.planner.output_type, layout=layout
    )


@OPERATORS.of("normalize", "instance_norm", "batch_norm")
def standardize(graph: Graph, call: Normalization) -> DataNode:
    pooled = Beforehand(kernels.moments_kernel, _pooled_moments)
    return _normalization(graph, call, pooled if call.pools_batch else None)


@OPERATORS.of("min_max")
def min_max(graph: Graph, call: MinMax) -> DataNode:
    graph.planner.use_extrema(call.options["low"], call.options["high"], call.bounds)
    if call.fractions:
        return _normalization(graph, call, Beforehand(_selecting_kernel(call), _percentile_ranges))
    pooled = Beforehand(kernels.moments_kernel, _pooled_extrema)
    return _normalization(graph, call, pooled if call.pools_batch else None)


@OPERATORS.of("mean")
def mean(graph: Graph, call: Call) -> DataNode:
    return moments(graph, call)[0]


@OPERATORS.of("moments")
def moments(graph: Graph, call: Call) -> tuple[DataNode, ...]:
    layout, keeps_axes = graph.layout, call.options.get("keep_dims", True)
    if layout:
        dropped = geometry.statistics_axes(call, [], layout, len(layout))
        layout = "".join(n for axis, n in enumerate(layout) if keeps_axes or axis not in dropped)

    def finish(call: Call, shapes: list[Shape], flat: Batch) -> tuple[Batch, Batch]:
        axes = geometry.statistics_axes(call, shapes, graph.layout, len(shapes[0]))
        parts = [rows.reshape(4, rows.size // 4) for rows in flat]
        if call.options["batch"]:
            parts = [pooling.merged(parts)] * len(parts)
        means, stddevs = [], []
        for part, shape in zip(parts, shapes, strict=True):
            kept = [n for axis, n in enumerate(shape) if axis not in axes]
            result = geometry.reduced_shape(shape, axes) if keeps_axes else kept
            means.append(to_float32(pooling.mean(part)).reshape(result))
            variance = pooling.variance(part, call.options.get("ddof", 0))
            stddevs.append(to_float32(np.sqrt(variance)).reshape(result))
        return means, stddevs

    return _statistics(graph, kernels.moments_kernel, finish, 2, layout)


@OPERATORS.of("percentile")
def percentile(graph: Graph, call: Call) -> DataNode | tuple[DataNode, ...]:
    if graph.layout:
        geometry.statistics_axes(call, [], graph.layout, len(graph.layout))

    def finish(call: Call, shapes: list[Shape], flat: Batch) -> tuple[Batch, ...]:
        axes = geometry.statistics_axes(call, shapes, graph.layout, len(shapes[0]))
        found = _percentiles(call, shapes, axes, dict(enumerate(flat)))
        return tuple(
            [to_float32(rows[which]).reshape(geometry.reduced_shape(shapes[i], axes))
             for i, rows in found.items()]
            for which in range(call.outputs)
        )  # fmt: skip

    return call.result(
        _statistics(graph, _selecting_kernel(call), finish, call.outputs, graph.layout)
    )


def _statistics(
    graph: Graph, kernel: Any, finish: Callable[..., Any], outputs: int, layout: str
) -> tuple[DataNode, ...]:
    def plan(call: Call, shapes: list[Shape]) -> Plans:
        axes = geometry.statistics_axes(call, shapes, graph.layout, len(shapes[0]))
        samples = [SampleFit(shape, (0,) * len(shape), shape, False, {}) for shape in shapes]
        name = "mask" if "mask" in call.operands else "weights"
        weights = [
            geometry.fitted_weights(call, i, shape, graph.layout, name)
            for i, shape in enumerate(shapes)
        ]
        return graph.planner.reduction(kernel, samples, axes, weights)

    flat = graph.launch(kernel, plan, dtype=types.FLOAT64)
    # Without the weights: DALI drops source_info where the inputs disagree about it.
    results = graph.in_python(finish, flat, binds=False, outputs=outputs)
    return tuple(fn.reshape(y, layout=layout) if layout else y for y in results)


def _normalization(graph: Graph, call: Normalization, beforehand: Beforehand | None) -> DataNode:
    layout, planner = graph.layout, graph.planner
    if layout:
        unbound = call.with_operands(dict.fromkeys(call.per_sample, PerSample([])))
        geometry.fit_normalization(unbound, [], layout, len(layout))

    def plan_reduction(kernel: Any, call: Normalization, shapes: list[Shape]) -> Plans:
        fit = geometry.fit_normalization(call, shapes, layout, len(shapes[0]))
        masks = [geometry.cropped_mask(call, i, s, layout) for i, s in enumerate(fit.samples)]
        return planner.reduction(kernel, fit.samples, fit.axes, masks)

    def plan(call: Normalization, shapes: list[Shape], flat: Batch | None = None) -> Plans:
        fit = geometry.fit_normalization(call, shapes, layout, len(shapes[0]))
        parts = {i: part for i, part in enumerate(flat or []) if not fit.samples[i].empty}
        computed = beforehand.tables(call, fit, parts) if beforehand and parts else {}
        return planner.normalization(call, fit, computed)

    flat = []
    if beforehand:
        reduction = functools.partial(plan_reduction, beforehand.kernel)
        flat = [graph.launch(beforehand.kernel, reduction, is_main=False, dtype=types.FLOAT64)]
    view = {"dtype": planner.output_type, "layout": call.options.get("output_layout", layout)}
    return graph.launch(kernels.normalize_kernel, plan, *flat, **view)


def _selecting_kernel(call: Call) -> Any:
    return kernels.collect_kernel if call.options["batch"] else kernels.percentiles_kernel


def _percentiles(call: Call, shapes: list[Shape], axes: Shape, parts: Parts) -> Parts:
    """Each sample's percentiles, in rows, from the outputs of `_selecting_kernel`."""
    count = len(call.fractions)
    if not call.options["batch"]:
        return {i: part.reshape(count, part.size // count) for i, part in parts.items()}
    collected = [
        part.reshape(-1, 1 + math.prod(shapes[i][axis] for axis in axes))
        for i, part in parts.items()
    ]
    interpolates = call.options.get("method") != "inverted_cdf"
    return dict.fromkeys(parts, pooling.percentiles(collected, call.fractions, interpolates))


def _range_tables(lower: np.ndarray, upper: np.ndarray) -> Tables:
    # The kernel may subtract the center in float32.
    center, span = to_float32(lower), upper - lower
    spread = np.where(np.isfinite(span), span * span, np.nan)
    return {CENTER: center, OFFSET: lower - center, SPREAD: spread}


def _percentile_ranges(call: Call, fit: NormalizationFit, parts: Parts) -> dict[int, Tables]:
    found = _percentiles(call, [sample.shape for sample in fit.samples], fit.axes, parts)
    return {i: _range_tables(*rows) for i, rows in found.items()}


def _pooled_extrema(call: Call, fit: NormalizationFit, parts: Parts) -> dict[int, Tables]:
    extremes = pooling.extremes([part.reshape(4, -1) for part in parts.values()])
    return dict.fromkeys(parts, _range_tables(*extremes))


def _pooled_moments(call: Call, fit: NormalizationFit, parts: Parts) -> dict[int, Tables]:
    parts = {i: part.reshape(4, -1) for i, part in parts.items()}

    def about_supplied_mean(index: int) -> np.ndarray:
        sample = fit.samples[index]
        center = to_float32(geometry.value_for(call, "mean", index))
        groups = geometry.reduced_shape(sample.shape, fit.axes)
        center = np.broadcast_to(center.reshape(sample.parameters["mean"]), groups)
        return pooling.about(parts[index], center.ravel())

    has_mean = "mean" in fit.names
    merged = pooling.merged([about_supplied_mean(i) if has_mean else parts[i] for i in parts])
    tables = {} if has_mean else {CENTER: merged[PIVOT], OFFSET: merged[REST]}
    if "spread" not in fit.names:
        tables[SPREAD] = pooling.variance(merged, call.options.get("ddof", 0))
    return dict.fromkeys(parts, tables)
