"""Builds a plan into the current pipeline. A stage draws once for all its fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from nvidia.dali.data_node import DataNode

from ..sources.fields import IMAGE, MASK
from ..stages.maps import Extents, GeometricStage, SpatialMap
from ..stages.operators import Normalize
from ..stages.stage import call_with_conditionals
from .plan import Group, Plan, Step

Nodes: TypeAlias = Mapping[str, DataNode]


@dataclass
class Built:
    """A step's nodes: its draws, and all the fields around it, unless only its fusion is built.

    The last step of a fused group has those `before` it, and in `fused` the fields after them all.
    """

    step: Step
    drawn: Nodes
    inputs: Nodes = field(default_factory=dict)
    outputs: Nodes = field(default_factory=dict)
    before: Sequence["Built"] = ()
    fused: Nodes = field(default_factory=dict)


class Graph(NamedTuple):
    steps: Sequence[Built]
    outputs: Nodes


def _alone(step: Step, inputs: Nodes, drawn: Nodes) -> Built:
    outputs = dict(inputs)
    for name, stage in step.stages.items():
        outputs[name] = y = call_with_conditionals(
            stage.apply, inputs[name], step.inputs[name], **drawn
        )
        if not isinstance(y, DataNode):
            raise TypeError(f"Stage {stage.name} returned {type(y).__name__}; expected a DataNode.")
    return Built(step, drawn, inputs, outputs)


def _fused(group: Group, inputs: Nodes) -> tuple[list[Nodes], Nodes]:
    """Each step's draws, and the fields after the one map that the steps compose."""
    x, specs, last = inputs[IMAGE], group.steps[0].inputs, group.steps[-1]
    whole, composed, draws = Extents(x.shape(), specs[IMAGE].layout), SpatialMap(), list[Nodes]()
    for stage in (step.stage for step in group.steps):
        assert isinstance(stage, GeometricStage)
        extents = composed.extents(whole)
        draws.append(stage.draw_for(extents))
        composed = composed.then(stage.spatial_map(extents, **draws[-1]))
    if group.operator == "normalize" and composed.mirror:
        image = last.stage.apply(x, last.spec, mirror=composed.mirror.flags)
    else:
        keywords = isinstance(last.stage, Normalize) and last.stage.resample_keywords(last.spec)
        image = composed.resampled(x, specs[IMAGE], **keywords or {})
    masks = (name for name, spec in specs.items() if spec.role == MASK)
    return draws, {IMAGE: image} | {n: composed.applied_to(inputs[n], specs[n]) for n in masks}


def build(plan: Plan, nodes: Nodes, done: Sequence[DataNode] = (), unfused: bool = False) -> Graph:
    """`done` has the image after each of the first steps, where the input step has made it.

    With `unfused`, a fused group's steps are also built one by one beside it, on the same draws.
    """
    built = list[Built]()
    for step, image in zip(plan.steps, done, strict=False):
        built.append(Built(step, {}, nodes, nodes := {**nodes, IMAGE: image}))
    for group in plan.groups[len(done) :]:
        if group.operator is None:
            (step,) = group.steps
            drawn = call_with_conditionals(step.stage.draw, nodes[IMAGE], step.spec)
            built.append(
                _alone(step, nodes, drawn | {n: nodes[n] for n in step.stage.extra_fields})
            )
            nodes = built[-1].outputs
            continue
        (draws, fused), beside = _fused(group, nodes), nodes
        for step, own in zip(group.steps, draws, strict=True):
            built.append(_alone(step, beside, own) if unfused else Built(step, own))
            beside = built[-1].outputs
        built[-1].before, built[-1].fused = built[-len(draws) : -1], fused
        nodes = {**nodes, **fused}
    return Graph(built, nodes)
