"""Writes the plans for a batch. Runs in Python, so like samples share one plan."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ... import _geometry as geometry
from ..._arguments import DATA_TYPES, MAX_RANK, to_float32
from ..._call import ROLES, Call
from ..._geometry import NormalizationFit, SampleFit, Shape
from . import kernels
from .plan import AXES, CENTER, GROUP, OFFSET, PLAN, ROWS, SCALE, SHIFT, SPREAD, WEIGHTS

_ROW_OF = {"mean": CENTER, "spread": SPREAD, "scale": SCALE, "shift": SHIFT}
_CACHE_BYTES = 32 << 20
_TABLES_WORD = PLAN.fields["tables"][1] // 8  # type: ignore[index]


@dataclass
class Plans:
    sizes: list[np.ndarray] = field(default_factory=list)
    plans: list[np.ndarray] = field(default_factory=list)

    def add(self, template: tuple[np.ndarray, np.ndarray], tables: dict[int, np.ndarray]) -> None:
        """Appends a plan, with the tables that are this sample's own packed behind it."""
        sizes, words = template
        if tables:
            values = [
                np.ravel(t).astype(np.float64, copy=False).view(np.int64) for t in tables.values()
            ]
            end, words = words.size, np.concatenate([words, *values])
            for row, table in zip(tables, values, strict=True):
                words[_TABLES_WORD + row] = -8 * end
                end += table.size
        self.sizes.append(sizes)
        self.plans.append(words)


def template_for(
    plan: Any, kernel: Any, shape: Shape, item_size: int
) -> tuple[np.ndarray, np.ndarray]:
    size = math.prod(shape) * item_size
    plan["kernel"] = kernels.compiled(kernel).address if size else 0
    plan["output_shape"] = shape + (1,) * (MAX_RANK - len(shape))
    return np.empty((0, size, len(shape)), np.uint8), plan.reshape(1).view(np.int64)


def strides_of(shape: Shape) -> list[int]:
    return [0 if extent == 1 else math.prod(shape[axis + 1 :]) for axis, extent in enumerate(shape)]


def _joined(axes: list[list[int]]) -> list[list[int]]:
    """Drops axes `[extent, *strides]` of extent 1, and joins those that no stride tells apart."""
    joined: list[list[int]] = []
    for extent, *strides in axes:
        if joined and joined[-1][1:] == [stride * extent for stride in strides]:
            joined[-1] = [joined[-1][0] * extent, *strides]
        elif extent != 1:
            joined.append([extent, *strides])
    return joined


def _lay_out(
    plan: Any,
    sample: SampleFit,
    tables: dict[int, Shape],
    order: Sequence[int],
    flipped: int | None,
) -> None:
    """Fills in the view and the walk, which go along the input's axes in `order`."""
    strides = [strides_of(tables.get(row, (1,) * len(order))) for row in range(GROUP, ROWS)]
    strides.insert(0, strides_of(sample.whole))
    offsets = [0] * ROWS
    offsets[0] = sum(a * b for a, b in zip(sample.start, strides[0], strict=True))
    if flipped is not None:
        for row, along in enumerate(strides):
            offsets[row] += (sample.shape[flipped] - 1) * along[flipped]
            along[flipped] *= -1
    view = _joined([[sample.shape[axis], strides[0][axis]] for axis in order])
    view = [[1, 1]] * (MAX_RANK - len(view)) + view
    plan["view_extents"], plan["view_strides"] = zip(*view, strict=True)
    plan["view_offset"], plan["table_offsets"] = offsets[0], offsets

    walk = _joined([[sample.shape[axis], *(row[axis] for row in strides[1:])] for axis in order])
    unit = [1] + [0] * (ROWS - 1)
    if not walk or not any(walk[-1][GROUP:WEIGHTS]):
        walk.append(unit)
    if len(walk) < 2 or any(walk[-2][GROUP:WEIGHTS]):
        walk.insert(-1, unit)
    plan["walk"] = list(zip(*[unit] * (AXES - len(walk)), *walk, strict=True))
    plan["size"] = math.prod(sample.shape)
    plan["groups"] = math.prod(tables[GROUP])


class Planner:
    def __init__(self, call: Call, input_type: Any, layout: str) -> None:
        self.layout = layout
        self.output_type = call.output_type(input_type)
        self.blank = np.zeros((), PLAN)
        self.blank["input_type"] = list(DATA_TYPES).index(input_type)
        self.blank["output_type"] = list(DATA_TYPES).index(self.output_type)
        self.blank["low"], self.blank["high"] = call.options.get("clip", (-np.inf, np.inf))
        for name in "epsilon", "ddof", "min_stddev", "nonzero":
            self.blank[name] = call.options.get(name, 0)
        self.blank["percentiles"] = len(call.fractions)
        self.blank["fractions"][: len(call.fractions)] = call.fractions
        self.blank["interpolates"] = call.options.get("method") != "inverted_cdf"
        # Plans hold the addresses of these, so they live as long as the pipeline.
        defaults = {OFFSET: 0, SCALE: 1, SHIFT: 0}
        self.constants = {row: np.full(1, float(value)) for row, value in defaults.items()} | {
            _ROW_OF[ROLES[name]]: value.astype(np.float64)
            for name, value in call.operands.items()
            if name in ROLES and name not in call.per_sample
        }
        for row, table in self.constants.items():
            self.blank["tables"][row] = table.ctypes.data

    def use_extrema(self, low: float, high: float, bounds: tuple[float, float]) -> None:
        """Makes the plans map each group's minimum to `low` and its maximum to `high`."""
        self.blank["extrema"] = True
        self.blank["low"], self.blank["high"] = bounds
        self.constants[SCALE][0], self.constants[SHIFT][0] = high - low, low

    def reduction(
        self, kernel: Any, samples: Sequence[SampleFit], axes: Shape, weights: Sequence[Any]
    ) -> Plans:
        """Each output is flat float64, with the groups in input order."""
        plans, templates = Plans(), {}
        for sample, own in zip(samples, weights, strict=True):
            key = (sample.whole, sample.start, sample.shape, None if own is None else own.shape)
            if key not in templates:
                plan, tables = (
                    self.blank.copy(),
                    {GROUP: geometry.reduced_shape(sample.shape, axes)},
                )
                if own is not None:
                    tables[WEIGHTS] = own.shape
                _lay_out(plan, sample, tables, range(len(sample.shape)), None)
                per_group = {
                    kernels.moments_kernel: 4,
                    kernels.percentiles_kernel: int(plan["percentiles"]),
                    kernels.collect_kernel: 1 + math.prod(sample.shape[axis] for axis in axes),
                }[kernel]
                templates[key] = template_for(plan, kernel, (per_group * int(plan["groups"]),), 8)
            plans.add(templates[key], {} if own is None else {WEIGHTS: own})
        return plans

    def normalization(
        self, call: Call, fit: NormalizationFit, computed: dict[int, dict[int, np.ndarray]]
    ) -> Plans:
        """`computed` has each sample's tables, if the statistics were found beforehand."""
        blank, computed_rows = self.blank.copy(), next(iter(computed.values()), {})
        blank["computes_mean"] = "mean" not in fit.names and not computed
        blank["computes_spread"] = "spread" not in fit.names and not computed
        blank["spread_is_variance"] = fit.names.get("spread") != "stddev"
        item_size = DATA_TYPES[self.output_type].itemsize
        blank["streams"] = sum(math.prod(s.shape) for s in fit.samples) * item_size > _CACHE_BYTES
        computes = blank["computes_mean"] or blank["computes_spread"]
        rows = {name: _ROW_OF[role] for role, name in fit.names.items()}
        own = {rows[name]: value.values for name, value in call.per_sample.items() if name in rows}

        @functools.cache
        def template(sample: SampleFit, mask: Shape | None) -> tuple[np.ndarray, np.ndarray]:
            plan, groups = blank.copy(), geometry.reduced_shape(sample.shape, fit.axes)
            tables = {rows[name]: shape for name, shape in sample.parameters.items()}
            if mask is not None:
                tables[WEIGHTS] = mask
            tables |= dict.fromkeys(computed_rows, groups) | {
                GROUP: groups if computes else (1,) * len(groups)
            }
            _lay_out(
                plan, sample, tables, fit.output_axes, fit.mirror_axis if sample.mirrored else None
            )
            shape = tuple(sample.shape[axis] for axis in fit.output_axes)
            return template_for(plan, kernels.normalize_kernel, shape, item_size)

        plans = Plans()
        for index, sample in enumerate(fit.samples):
            tables = {row: to_float32(values[index]) for row, values in own.items()}
            tables |= computed.get(index, {})
            mask = geometry.cropped_mask(call, index, sample, self.layout)
            if mask is not None:
                tables[WEIGHTS] = mask
            plans.add(template(sample, None if mask is None else mask.shape), tables)
        return plans

    def lrn(self, call: Call, shapes: Sequence[Shape]) -> Plans:
        options, axes = call.options, geometry.window_axes(call, self.layout, len(shapes[0]))
        blank = self.blank.copy()
        blank["window_axes"] = sum(1 << axis for axis in axes)
        blank["back"], blank["ahead"] = geometry.window_reach(call)
        blank["k"], blank["beta"] = options["k"], options["beta"]
        blank["c"] = options["alpha"] / (options["size"] ** len(axes) if options["scaled"] else 1)
        plans = Plans()
        for shape in shapes:
            plan = blank.copy()
            plan["size"] = math.prod(shape)
            plans.add(
                template_for(
                    plan, kernels.lrn_kernel, shape, DATA_TYPES[self.output_type].itemsize
                ),
                {},
            )
        return plans
