"""Follows a scan's affine through a recipe, so that it takes the output's voxels to the world."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from nvidia.dali.data_node import DataNode
from nvidia.dali.tensors import TensorListCPU, TensorListGPU

from dali_norm._formats import UnusableFileError
from dali_norm._formats.format import is_placed

from ..inputs.step import DECODED, decoder_of, grid_at
from ..sources.fields import IMAGE
from ..sources.source import Source
from ..stages.array_decoders import DecodeArray
from ..stages.operators import Mean, Moments, OperatorStage
from ..stages.stage import DataSpec, Stage, inner_stages, is_built_in
from .graph import Graph
from .plan import Plan

AFFINE = "affine"


def _is_traceable(stage: Stage, spec: DataSpec) -> bool:
    if isinstance(stage, OperatorStage) and (
        isinstance(stage, Mean | Moments) or stage.moving_keywords(spec)
    ):
        return False
    is_known = is_built_in(type(stage)) or not stage.moves_pixels
    return is_known and all(_is_traceable(inner, spec) for inner in inner_stages(stage))


def _moves(stage: Stage) -> bool:
    inner = inner_stages(stage)
    return any(map(_moves, inner)) if inner else type(stage).trace is not Stage.trace


class Affines(NamedTuple):
    """`stages` are those that move voxels, by their step. `order` has D, H and W's array axes."""

    source: Source
    decoder: DecodeArray
    stages: Mapping[int, Stage]
    order: list[int]

    def _draws(self, graph: Graph) -> list[tuple[int, str, DataNode]]:
        return [(step, *named) for step in self.stages for named in graph.draws[step].items()]

    def nodes(self, graph: Graph) -> list[DataNode]:
        return [node for *_, node in self._draws(graph)]

    def of(
        self, rows: Sequence[int], graph: Graph, batches: Sequence[TensorListCPU | TensorListGPU]
    ) -> np.ndarray:
        """`batches` are those of `nodes`. It is NaN for an unscanned file that has no place."""
        affines = np.full((len(rows), 4, 4), np.nan)
        for position, row in enumerate(rows):
            drawn: dict[int, dict[str, np.ndarray]] = {step: {} for step in self.stages}
            for (step, name, _), batch in zip(self._draws(graph), batches, strict=True):
                drawn[step][name] = np.asarray(batch[position].as_cpu())
            try:
                grid = grid_at(self.source, self.decoder, row)
            except UnusableFileError:
                continue
            affine, sides = grid.affine[:, [*self.order, 3]], grid.resampling.sides[self.order]
            for step, stage in self.stages.items():
                matrix, sides = stage.trace(sides, **drawn[step])
                affine = affine @ matrix
            affines[position][:, [*self.order, 3]] = affine
        return affines


def affines_for(plan: Plan, source: Source) -> Affines | None:
    """None unless the files have affines, and it is known where each stage takes their voxels."""
    decoder, steps = decoder_of([step.stage for step in plan.steps]), plan.steps[DECODED:]
    axes = plan.outputs[IMAGE].layout.replace("C", "")
    if not isinstance(decoder, DecodeArray) or sorted(axes) != [*"DHW"] or AFFINE in source.fields:
        return None
    if plan.has_views or not all(is_placed(info.affine) for info in source.contents.files):
        return None
    if not all(_is_traceable(step.stage, step.spec) for step in steps):
        return None
    stages = {n: step.stage for n, step in enumerate(steps, DECODED) if _moves(step.stage)}
    return Affines(source, decoder, stages, list(map(axes.index, "DHW")))
