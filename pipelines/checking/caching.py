"""Finds out whether a cache changes any batch."""

import contextlib
import functools
from collections.abc import Sequence

import numpy as np
from nvidia.dali.data_node import DataNode

from dali_norm.reference import allowed_error

from ..devices import device_id_for
from ..recipes.caching import cache_for
from ..recipes.graph import Graph
from ..recipes.plan import Plan
from ..recipes.run import Run, to_arrays
from ..sources.fields import IMAGE, MASK
from ..sources.source import Source
from ..stages.operators import OperatorStage
from ..stages.stage import Samples, Tolerances
from .rows import Outputs, Row


def cache_row(
    plan: Plan, source: Source, indices: Sequence[int], batch_size: int, seed: int, size: int
) -> Row:
    """Runs the files twice, once to fill the cache, and each time beside a run with none."""
    names = [name for name in (IMAGE, MASK) if name in plan.outputs for _ in plan.paths()]
    row = Row("cache")
    is_needed = np.isin(np.arange(len(source)), indices)
    cache = cache_for(plan, source, size, is_needed, device_id_for(plan.inputs[IMAGE].device))

    # The GPU orders an operator's sums by the whole batch, and a cached sample came in another.
    may_round = plan.inputs[IMAGE].device == "gpu" and any(
        isinstance(step.stage, OperatorStage) for step in plan.steps[: cache.steps]
    )

    def outputs(graph: Graph) -> list[DataNode]:
        return [*graph.of_field(IMAGE), *graph.of_field(MASK)]

    run = functools.partial(
        Run, plan, source, outputs, indices=indices, batch_size=batch_size, seed=seed
    )
    with contextlib.ExitStack() as stack:
        stack.callback(cache.clear)
        for _ in range(2):
            cached, plain = (
                stack.enter_context(contextlib.closing(run(cache=own))) for own in (cache, None)
            )
            for (files, got), (_, right) in zip(cached, plain, strict=True):
                for name, x, y in zip(names, got.outputs, right.outputs, strict=True):
                    expect = functools.partial(_as_in, to_arrays(y), may_round and name == IMAGE)
                    where = f"in the {name}, " * (name != IMAGE)
                    row.judge(Outputs(files, to_arrays(x), x.layout()), expect, where)
    return row


def _as_in(samples: Samples, may_round: bool, positions: list[int]) -> tuple[Samples, Tolerances]:
    chosen = [samples[position] for position in positions]
    return chosen, [2 * allowed_error(y, y.dtype) if may_round else 0 for y in chosen]
