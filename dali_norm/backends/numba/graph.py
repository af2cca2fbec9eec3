"""Wires a call into the pipeline: plan in Python, run the kernel, check that it finished.

Python sees shapes and parameters, never the data. It refuses bad input before a kernel can run,
since DALI would swallow the kernel's own complaint.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from nvidia.dali import fn, types

from ... import _geometry as geometry
from ..._arguments import DATA_TYPES
from ..._call import Call
from ..._varying import PerSample
from . import kernels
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

    def in_python(
        self, function: Callable[..., Any], *extra: Any, binds: bool = True, outputs: int = 2
    ) -> Any:
        """Runs `function(call, shapes, *extra)`, which returns `outputs` batches.

        If it `binds`, the call's per-sample operands are filled in.
        """
        operands = self.call.per_sample if binds else {}
        names = list(operands)

        def on_batch(shapes: Batch, layouts: Batch, empties: Batch, *rest: Batch) -> Any:
            self._check_declaration(len(shapes[0]), layouts[0].tobytes().decode(), empties[0].dtype)
            if binds:
                their_layouts = [own[0] for own in rest[len(names) : 2 * len(names)]]
                geometry.check_not_per_frame(self.call, their_layouts, len(shapes[0]))
            call = self.call.with_operands(dict(zip(names, map(PerSample, rest), strict=False)))
            with np.errstate(all="ignore"):
                sides = [tuple(shape.tolist()) for shape in shapes]
                results = function(call, sides, *rest[2 * len(names) :])
            return results[0] if outputs == 1 else results

        layouts = [fn.get_property(operand, key="layout") for operand in operands.values()]
        inputs = *self.description, *operands.values(), *layouts, *extra
        nodes = fn.python_function(
            *inputs, function=on_batch, num_outputs=outputs, batch_processing=True
        )
        return [nodes] if outputs == 1 else nodes

    def launch(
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

        sizes, plans = self.in_python(as_outputs, *extra)
        common = {k: v for k, v in self.common.items() if is_main and k != "device"}
        data, shape = kernels.operator()(sizes, plans, self.bytes)
        shape = fn.python_function(shape, function=_finished, batch_processing=True)
        return fn.reinterpret(data, shape=shape, **view, **common)
