"""Wires a call into the pipeline: plan in Python, run the kernel, check that it finished.

Python sees shapes and parameters, never the data. It refuses bad input before a kernel can run,
since DALI would swallow the kernel's own complaint.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from nvidia.dali import fn, types

from ... import _geometry as geometry
from ..._arguments import DATA_TYPES, PerSample, to_float32
from ..._calls import Call
from ..._geometry import NormalizationFit, SampleFit, Shape
from . import kernels, pooling
from .plan import CENTER, OFFSET, PIVOT, REST, SPREAD
from .planner import Planner, Plans

Batch = list[np.ndarray]


def _finished(shapes: Batch) -> Batch:
    for sample, shape in enumerate(shapes):
        if shape[0] == kernels.FAILED:
            raise RuntimeError(
                f"The Numba kernel failed on sample {sample}; its exception is printed above."
            )
    return shapes


class Graph:
    def __init__(self, x: Any, call: Call, dtype: Any, layout: str, common: dict[str, Any]) -> None:
        self.call, self.dtype, self.layout, self.common = call, dtype, layout, common
        self.planner = Planner(call, dtype, layout)
        call.warn_of_unit_scale(DATA_TYPES[dtype])
        flat = fn.reshape(x, shape=[-1])
        self.bytes = fn.reinterpret(flat, dtype=types.UINT8)
        self.description = [x.shape(), fn.get_property(x, key="layout"), flat[:0]]

    def output(self) -> Any:
        if self.call.operator == "lrn":
            return self._lrn()
        return (
            self._statistics()
            if self.call.operator in ("mean", "moments")
            else self._normalization()
        )

    def _check_declaration(self, rank: int, layout: str, dtype: np.dtype) -> None:
        geometry.check_rank(rank)
        geometry.check_type(dtype)
        if (dtype, layout) != (DATA_TYPES[self.dtype], self.layout):
            actual = next(key for key, value in DATA_TYPES.items() if value == dtype)
            raise ValueError(
                f"`x` has type {dtype} and layout {layout!r}; expected "
                f"{DATA_TYPES[self.dtype]} and {self.layout!r}, as declared for Numba. Pass "
                f"backend=NumbaBackend(dtype=types.{actual.name}, layout={layout!r})."
            )

    def _in_python(self, function: Callable[..., Any], *extra: Any, binds: bool = True) -> Any:
        """Runs `function(call, shapes, *extra)`, which returns two batches.

        If it `binds`, the call's per-sample operands are filled in.
        """
        operands = self.call.per_sample if binds else {}
        names = list(operands)

        def on_batch(shapes: Batch, layouts: Batch, empties: Batch, *rest: Batch) -> Any:
            self._check_declaration(len(shapes[0]), layouts[0].tobytes().decode(), empties[0].dtype)
            call = self.call.with_operands(dict(zip(names, map(PerSample, rest), strict=False)))
            with np.errstate(all="ignore"):
                return function(
                    call, [tuple(shape.tolist()) for shape in shapes], *rest[len(names) :]
                )

        inputs = *self.description, *operands.values(), *extra
        return fn.python_function(*inputs, function=on_batch, num_outputs=2, batch_processing=True)

    def _launch(
        self,
        kernel: Any,
        plan: Callable[..., Plans],
        *extra: Any,
        is_main: bool = True,
        **view: Any,
    ) -> Any:
        kernels.compiled(kernel)  # now, rather than during the first run

        def as_outputs(*arguments: Any) -> tuple[Batch, Batch]:
            plans = plan(*arguments)
            return plans.sizes, plans.plans

        sizes, plans = self._in_python(as_outputs, *extra)
        common = {k: v for k, v in self.common.items() if is_main and k != "device"}
        data, shape = kernels.operator()(sizes, plans, self.bytes)
        shape = fn.python_function(shape, function=_finished, batch_processing=True)
        return fn.reinterpret(data, shape=shape, **view, **common)

    def _lrn(self) -> Any:
        if self.layout:
            geometry.window_axes(self.call, self.layout, len(self.layout))
        view = {"dtype": self.planner.output_type, "layout": self.layout}
        return self._launch(kernels.lrn_kernel, self.planner.lrn, **view)

    def _fit(self, call: Call, shapes: list[Shape]) -> NormalizationFit:
        return geometry.fit_normalization(call, shapes, self.layout, len(shapes[0]))

    def _normalization(self) -> Any:
        call = self.call
        if self.layout:
            unbound = call.with_operands(dict.fromkeys(call.per_sample, PerSample([])))
            geometry.fit_normalization(unbound, [], self.layout, len(self.layout))

        def plan_moments(call: Call, shapes: list[Shape]) -> Plans:
            fit = self._fit(call, shapes)
            masks = [
                geometry.cropped_mask(call, i, s, self.layout) for i, s in enumerate(fit.samples)
            ]
            return self.planner.moments(fit.samples, fit.axes, masks)

        def plan(call: Call, shapes: list[Shape], moments: Batch | None = None) -> Plans:
            fit = self._fit(call, shapes)
            pooled = _pooled_tables(call, fit, moments) if moments else {}
            return self.planner.normalization(call, fit, pooled)

        moments = []
        if geometry.pools_batch(call):
            moments = [
                self._launch(
                    kernels.moments_kernel, plan_moments, is_main=False, dtype=types.FLOAT64
                )
            ]
        layout = call.options.get("output_layout", self.layout)
        return self._launch(
            kernels.normalize_kernel, plan, *moments, dtype=self.planner.output_type, layout=layout
        )

    def _statistics(self) -> Any:
        layout, keeps_axes = self.layout, self.call.options.get("keep_dims", True)
        if layout:
            dropped = geometry.statistics_axes(self.call, [], layout, len(layout))
            layout = "".join(
                n for axis, n in enumerate(layout) if keeps_axes or axis not in dropped
            )

        def plan(call: Call, shapes: list[Shape]) -> Plans:
            axes = geometry.statistics_axes(call, shapes, self.layout, len(shapes[0]))
            samples = [SampleFit(shape, (0,) * len(shape), shape, False, {}) for shape in shapes]
            weights = [
                geometry.fitted_weights(call, i, shape, self.layout)
                for i, shape in enumerate(shapes)
            ]
            return self.planner.moments(samples, axes, weights)

        def finish(call: Call, shapes: list[Shape], flat: Batch) -> tuple[Batch, Batch]:
            axes = geometry.statistics_axes(call, shapes, self.layout, len(shapes[0]))
            parts = [moments.reshape(4, moments.size // 4) for moments in flat]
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

        moments = self._launch(kernels.moments_kernel, plan, dtype=types.FLOAT64)
        # Without the weights: DALI drops source_info where the inputs disagree about it.
        outputs = self._in_python(finish, moments, binds=False)
        means, stddevs = (fn.reshape(y, layout=layout) if layout else y for y in outputs)
        return (means, stddevs) if self.call.operator == "moments" else means


def _pooled_tables(call: Call, fit: NormalizationFit, flat: Batch) -> dict[int, np.ndarray]:
    parts = []
    for index, sample in enumerate(fit.samples):
        if sample.empty:
            continue
        part = flat[index].reshape(4, -1)
        if "mean" in fit.names:
            center = to_float32(geometry.value_for(call, "mean", index)).reshape(
                sample.parameters["mean"]
            )
            groups = geometry.reduced_shape(sample.shape, fit.axes)
            part = pooling.about(part, np.broadcast_to(center, groups).ravel())
        parts.append(part)
    if not parts:
        return {}
    if call.operator == "min_max":
        lowest, span = pooling.minimum_and_range(parts)
        return {CENTER: lowest, SPREAD: span * span}
    moments = pooling.merged(parts)
    tables = {} if "mean" in fit.names else {CENTER: moments[PIVOT], OFFSET: moments[REST]}
    if "spread" not in fit.names:
        tables[SPREAD] = pooling.variance(moments, call.options.get("ddof", 0))
    return tables
