"""Builds a plan into the current pipeline. A stage draws once for all its fields."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nvidia.dali import fn
from nvidia.dali.data_node import DataNode

from ..inputs.step import DECODED, InputStep, Nodes
from ..sources.fields import IMAGE, MASK
from ..stages.maps import RESAMPLE_LAYOUTS, Extents, GeometricStage, SpatialMap
from ..stages.operators import Normalize
from ..stages.stage import call_with_conditionals, is_unchanged
from .plan import Group, Plan, Step, cut, with_window_read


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
    if MASK not in specs:
        return draws, {IMAGE: image}
    is_moved = composed.mirror or composed.size is not None or composed.region or composed.window
    can_resample = (
        group.operator == "resample" and is_moved and specs[MASK].layout in RESAMPLE_LAYOUTS
    )
    move = composed.resampled if can_resample else composed.applied_to
    return draws, {IMAGE: image, MASK: move(inputs[MASK], specs[MASK])}


def _window(step: Step, nodes: Nodes, inputs: InputStep) -> tuple[list[Nodes], Nodes]:
    """As `_fused`, for a crop that the input step makes."""
    assert isinstance(step.stage, GeometricStage)
    drawn = step.stage.draw_for(extents := inputs.extents())
    moved = step.stage.spatial_map(extents, **drawn)
    box = moved.region or moved.window
    assert box is not None
    return [drawn], inputs.windows(box, {n: nodes[n] for n in (IMAGE, MASK) if n in nodes})


def build(
    groups: Sequence[Group], nodes: Nodes, inputs: InputStep | None = None, unfused: bool = False
) -> Graph:
    """With `unfused`, a fused group's steps are also built one by one, on the same draws."""
    built = list[Built]()
    for group in groups:
        if group.operator is None:
            (step,) = group.steps
            drawn = call_with_conditionals(step.stage.draw, nodes[IMAGE], step.spec)
            built.append(
                _alone(step, nodes, drawn | {n: nodes[n] for n in step.stage.extra_fields})
            )
            nodes = built[-1].outputs
            continue
        if group.operator == "read" and inputs is not None:
            draws, fused = _window(group.steps[0], nodes, inputs)
        else:
            draws, fused = _fused(group, nodes)
        beside = nodes
        for step, own in zip(group.steps, draws, strict=True):
            built.append(_alone(step, beside, own) if unfused else Built(step, own))
            beside = built[-1].outputs
        built[-1].before, built[-1].fused = built[len(built) - len(draws) : -1], fused
        nodes = {**nodes, **fused}
    return Graph(built, nodes)


def build_on(inputs: InputStep, plan: Plan, unfused: bool) -> Graph:
    """The input step does the first steps. Those that its cache covers are left out of `steps`."""
    windowed = with_window_read(plan.groups[DECODED:]) if inputs.reads_windows else None
    nodes, done = inputs.build(with_windows=windowed is not None)
    built, groups = list[Built](), windowed or plan.groups[len(done) :]
    for step, image in zip(plan.steps, done, strict=False):
        built.append(Built(step, {}, nodes, nodes := {**nodes, IMAGE: image}))
    if inputs.cache is not None:
        first, groups = cut(groups, inputs.cache.steps - DECODED)
        decoded = {name: nodes[name] for name in inputs.cache.specs}
        kept = inputs.cached(decoded, lambda: build(first, decoded, inputs).outputs)
        # A user's Python function may write to its input.
        is_safe = all(is_unchanged(step.stage) for step in plan.steps[inputs.cache.steps :])
        nodes = {**nodes, **{name: x if is_safe else fn.copy(x) for name, x in kept.items()}}
    rest = build(groups, nodes, inputs, unfused)
    return Graph([*built, *rest.steps], rest.outputs)
