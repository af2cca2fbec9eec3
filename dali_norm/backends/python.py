"""The reference, run as a DALI operator. Its table is the reference's."""

import functools
from typing import Any

import numpy as np
from nvidia.dali import fn, types

from .. import _geometry as geometry
from .._call import Call
from .._formulas import FORMULAS, Batch, evaluate
from .._varying import PerSample


def _with_layout_of(x: Any, y: Any, shape: Any) -> Any:
    """Python operators lose the layout. Joining `y` to an empty slice of `x` brings it back."""
    empty_shape = fn.cat(shape[:1] * 0, shape[1:])
    empty = fn.reshape(x[: empty_shape[0]], shape=empty_shape)
    # `cat` forgets the extents of an empty sample.
    return fn.reshape(fn.cat(fn.cast_like(empty, y), y), shape=shape)


def _drop_reduced_axes(y: Any, call: Call) -> Any:
    """A sum of one element each, since `fn.squeeze` ignores negative axes."""
    axes = {name: call.options[name] for name in ("axes", "axis_names") if name in call.options}
    if mask := call.options.get("axis_mask"):
        axes["axes"] = [axis for axis in range(mask.bit_length()) if mask >> axis & 1]
    return fn.reductions.sum(y, **axes)


def run(x: Any, call: Call, common: dict[str, Any]) -> Any:
    FORMULAS[call]  # a missing one is an error now, not during the run
    names = list(call.per_sample)
    warn_once = functools.cache(call.warn_of_unit_scale)
    drops_axes = not call.options.get("keep_dims", True)

    def compute(batch: Batch, layouts: Batch, *rest: Batch) -> tuple[Batch, ...]:
        operands, their_layouts = rest[: len(names)], [own[0] for own in rest[len(names) :]]
        geometry.check_not_per_frame(call, their_layouts, batch[0].ndim)
        geometry.check_rank(batch[0].ndim)
        geometry.check_type(batch[0].dtype)
        warn_once(batch[0].dtype)
        dtype = call.output_type(types.to_dali_type(batch[0].dtype))
        # Axes are dropped afterwards, by an operator that also drops them from the layout.
        computed = call.with_options(dtype=dtype, keep_dims=True)
        values = {name: PerSample(v) for name, v in zip(names, operands, strict=True)}
        outputs = evaluate(computed.with_operands(values), batch, layouts[0].tobytes().decode())
        return *outputs, [np.array(y.shape, dtype=np.int64) for y in outputs[0]]

    *outputs, shape = fn.python_function(
        x,
        fn.get_property(x, key="layout"),
        *call.per_sample.values(),
        *(fn.get_property(operand, key="layout") for operand in call.per_sample.values()),
        function=compute,
        num_outputs=call.outputs + 1,
        batch_processing=True,
        **common,
    )
    outputs = [_with_layout_of(x, y, shape) for y in outputs]
    if "output_layout" in call.options:
        outputs = [fn.reshape(y, layout=call.options["output_layout"]) for y in outputs]
    return call.result([_drop_reduced_axes(y, call) for y in outputs] if drops_axes else outputs)
