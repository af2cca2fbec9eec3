"""The reference, run as a DALI operator."""

from typing import Any

import numpy as np
from nvidia.dali import fn, types

from .. import _geometry as geometry
from .._arguments import PerSample
from .._calls import Call
from .._formulas import Batch, evaluate


def _with_layout_of(x: Any, y: Any, empty_shape: Any, dtype: Any) -> Any:
    """Python operators lose the layout. Joining `y` to an empty slice of `x` brings it back."""
    empty = fn.reshape(x[: empty_shape[0]], shape=empty_shape)
    return fn.cat(fn.cast(empty, dtype=dtype), y)


def _drop_reduced_axes(y: Any, call: Call) -> Any:
    if "axis_names" in call.options:
        return fn.squeeze(y, axis_names=call.options["axis_names"])
    mask = call.options.get("axis_mask", 0)
    axes = call.options.get("axes", [axis for axis in range(mask.bit_length()) if mask >> axis & 1])
    return fn.squeeze(y, axes=axes) if axes else fn.squeeze(fn.reshape(y, shape=[1]), axes=[0])


def run(x: Any, call: Call, common: dict[str, Any]) -> Any:
    names = list(call.per_sample)
    drops_axes = not call.options.get("keep_dims", True)
    dtype = call.options.get("dtype", types.FLOAT)
    # Axes are dropped afterwards, by an operator that also drops them from the layout.
    computed = Call(
        call.operator, call.operands, call.options | {"dtype": dtype, "keep_dims": True}
    )

    def compute(batch: Batch, layouts: Batch, *operands: Batch) -> tuple[Batch, ...]:
        geometry.check_rank(batch[0].ndim)
        geometry.check_type(batch[0].dtype)
        values = {name: PerSample(v) for name, v in zip(names, operands, strict=True)}
        outputs = evaluate(computed.with_operands(values), batch, layouts[0].tobytes().decode())
        return *outputs, [np.array((0, *y.shape[1:]), dtype=np.int64) for y in outputs[0]]

    *outputs, empty_shape = fn.python_function(
        x,
        fn.get_property(x, key="layout"),
        *call.per_sample.values(),
        function=compute,
        num_outputs=3 if call.operator == "moments" else 2,
        batch_processing=True,
        **common,
    )
    outputs = [_with_layout_of(x, y, empty_shape, dtype) for y in outputs]
    if "output_layout" in call.options:
        return fn.reshape(outputs[0], layout=call.options["output_layout"])
    if call.operator == "moments":
        return tuple(outputs)
    return _drop_reduced_axes(outputs[0], call) if drops_axes else outputs[0]
