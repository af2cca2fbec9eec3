"""Writes the resample kernel's plans."""

import math
from collections.abc import Sequence

import numpy as np
from nvidia.dali import types

from ..._arguments import DATA_TYPES, INTERPOLATIONS
from ..._call import Call
from ..._geometry import Shape
from ..._stretches import fit_resampling
from . import kernels
from .plan import RESAMPLE_PLAN
from .planner import Plans, strides_of, template_for


def _by_name(values: Sequence[int], layout: Sequence[str], absent: int) -> list[int]:
    return [dict(zip(layout, values, strict=True)).get(axis, absent) for axis in "HWC"]


def plan_resampling(
    input_type: types.DALIDataType, layout: str, call: Call, shapes: Sequence[Shape]
) -> Plans:
    plans, output_type = Plans(), call.output_type(input_type)
    for sample, shape in enumerate(shapes):
        fit, plan = fit_resampling(call, sample, shape, layout), np.zeros((), RESAMPLE_PLAN)
        output_shape = tuple(fit.shape[axis] for axis in fit.output_axes)
        plan["input_type"] = list(DATA_TYPES).index(input_type)
        plan["output_type"] = list(DATA_TYPES).index(output_type)
        plan["interpolation"] = INTERPOLATIONS.index(call.options["interpolation"])
        plan["height"], plan["width"], plan["channels"] = _by_name(shape, fit.layout, 1)
        plan["planes"] = shape[0] if fit.layout == "CHW" else 1
        plan["stretches"], plan["fill"] = (fit.rows, fit.columns), call.options["fill"]
        plan["mirrored"], plan["vertical_first"] = fit.mirrored, fit.vertical_first
        plan["means"], plan["stddevs"] = math.prod(fit.mean.shape), math.prod(fit.stddev.shape)
        plan["strides"] = [
            _by_name(strides_of(output_shape), [fit.layout[axis] for axis in fit.output_axes], 0),
            _by_name(strides_of(fit.mean.shape), fit.layout, 0),
            _by_name(strides_of(fit.stddev.shape), fit.layout, 0),
        ]
        item_size = DATA_TYPES[output_type].itemsize
        sizes, words = template_for(plan, kernels.resample_kernel, output_shape, item_size)
        tables = np.concatenate([fit.mean.ravel(), fit.stddev.ravel()]).view(np.int64)
        plans.add((sizes, np.concatenate([words, tables])), {})
    return plans
