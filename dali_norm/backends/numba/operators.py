"""The Numba backend's table: which kernels each operator launches, with which plans."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from ... import _geometry as geometry
from ..._arguments import PerSample, to_float32
from ..._call import Call, Implementations, Normalization
from ..._geometry import NormalizationFit, SampleFit, Shape
from . import kernels, pooling
from .graph import Batch, Graph
from .plan import CENTER, OFFSET, PIVOT, REST, SPREAD
from .planner import Plans
from .resample_planner import plan_resampling

OPERATORS = Implementations[Callable[[Graph, Any], Any]]("The Numba backend")
Tables = dict[int, np.ndarray]
# Makes the tables of a whole batch from its samples' moments, which are given by index.
Pooler = Callable[[Call, NormalizationFit, dict[int, np.ndarray]], Tables]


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
    return _normalization(graph, call, _pooled_moments)


@OPERATORS.of("min_max")
def min_max(graph: Graph, call: Normalization) -> DataNode:
    graph.planner.use_extrema(call.options["low"], call.options["high"])
    return _normalization(graph, call, _pooled_extrema)


@OPERATORS.of("mean")
def mean(graph: Graph, call: Call) -> DataNode:
    return moments(graph, call)[0]


@OPERATORS.of("moments")
def moments(graph: Graph, call: Call) -> tuple[DataNode, ...]:
    layout, keeps_axes = graph.layout, call.options.get("keep_dims", True)
    if layout:
        dropped = geometry.statistics_axes(call, [], layout, len(layout))
        layout = "".join(n for axis, n in enumerate(layout) if keeps_axes or axis not in dropped)

    def plan(call: Call, shapes: list[Shape]) -> Plans:
        axes = geometry.statistics_axes(call, shapes, graph.layout, len(shapes[0]))
        samples = [SampleFit(shape, (0,) * len(shape), shape, False, {}) for shape in shapes]
        weights = [
            geometry.fitted_weights(call, i, shape, graph.layout) for i, shape in enumerate(shapes)
        ]
        return graph.planner.moments(samples, axes, weights)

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

    flat = graph.launch(kernels.moments_kernel, plan, dtype=types.FLOAT64)
    # Without the weights: DALI drops source_info where the inputs disagree about it.
    outputs = graph.in_python(finish, flat, binds=False)
    return tuple(fn.reshape(y, layout=layout) if layout else y for y in outputs)


def _normalization(graph: Graph, call: Normalization, pooler: Pooler) -> DataNode:
    layout, planner = graph.layout, graph.planner
    if layout:
        unbound = call.with_operands(dict.fromkeys(call.per_sample, PerSample([])))
        geometry.fit_normalization(unbound, [], layout, len(layout))

    def plan_moments(call: Normalization, shapes: list[Shape]) -> Plans:
        fit = geometry.fit_normalization(call, shapes, layout, len(shapes[0]))
        masks = [geometry.cropped_mask(call, i, s, layout) for i, s in enumerate(fit.samples)]
        return planner.moments(fit.samples, fit.axes, masks)

    def plan(call: Normalization, shapes: list[Shape], flat: Batch | None = None) -> Plans:
        fit = geometry.fit_normalization(call, shapes, layout, len(shapes[0]))
        parts = {
            i: rows.reshape(4, -1) for i, rows in enumerate(flat or []) if not fit.samples[i].empty
        }
        return planner.normalization(call, fit, pooler(call, fit, parts) if parts else {})

    flat = []
    if call.pools_batch:
        flat = [
            graph.launch(kernels.moments_kernel, plan_moments, is_main=False, dtype=types.FLOAT64)
        ]
    view = {"dtype": planner.output_type, "layout": call.options.get("output_layout", layout)}
    return graph.launch(kernels.normalize_kernel, plan, *flat, **view)


def _pooled_extrema(call: Call, fit: NormalizationFit, parts: dict[int, np.ndarray]) -> Tables:
    lowest, span = pooling.minimum_and_range(list(parts.values()))
    return {CENTER: lowest, SPREAD: span * span}


def _pooled_moments(call: Call, fit: NormalizationFit, parts: dict[int, np.ndarray]) -> Tables:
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
    return tables
