"""Builds a plan into the current pipeline. A stage draws once for all its fields."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nvidia.dali import fn
from nvidia.dali.data_node import DataNode

from ..inputs.step import DECODED, InputStep, Nodes
from ..sources.fields import IMAGE, MASK
from ..stages.composing import draws_of_inner
from ..stages.foreground import foreground_of
from ..stages.maps import RESAMPLE_LAYOUTS, Extents, GeometricStage, SpatialMap
from ..stages.operators import Normalize
from ..stages.stage import FOREGROUND, call_with_conditionals, draws_of, is_unchanged
from .caching import finding
from .plan import Group, Plan, Step, cut, moves_mask, needs_foreground, warp_in, with_window_read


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
    """`draws` has those of every step of the plan, cached or not. `outputs` are the last view's."""

    steps: Sequence[Built]
    outputs: Nodes
    draws: Sequence[Nodes]
    views: Sequence[Nodes] = ()

    def of_field(self, name: str) -> list[DataNode]:
        """One output for each view, or the only one. Nothing, if the data has no such field."""
        return [nodes[name] for nodes in self.views or [self.outputs] if name in nodes]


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


def _warped(group: Group, inputs: Nodes, foreground: DataNode | None) -> tuple[list[Nodes], Nodes]:
    """As `_fused`, for a warp and a crop. A warp that is not chosen is the identity."""
    (first, second), x = group.steps, inputs[IMAGE]
    affine, crop, extents = (
        warp_in(first.stage),
        second.stage,
        Extents(x.shape(), first.spec.layout),
    )
    assert affine is not None and isinstance(crop, GeometricStage)
    drawn, sides = first.stage.draw(x, first.spec), extents.of(first.spec.spatial_axes)
    if affine is first.stage:
        matrix = affine.matrix(first.spec, drawn["draws"], sides)
    else:
        matrix = affine.matrix(
            first.spec, draws_of_inner(drawn, 0)["draws"], sides, drawn["choice"] == 0
        )
    if foreground is not None:
        foreground = fn.plugin.norm_stages.warp_voxels(foreground, matrix, sides)
    corner = crop.draw_for(extents._replace(foreground=foreground))
    box = crop.spatial_map(extents, **corner).box
    moved = {
        n: affine.warp.window_of(inputs[n], first.inputs[n], matrix, box) for n in first.stages
    }
    return [drawn, corner], moved


def _window(step: Step, nodes: Nodes, inputs: InputStep) -> tuple[list[Nodes], Nodes]:
    """As `_fused`, for a crop that the input step makes."""
    assert isinstance(step.stage, GeometricStage)
    drawn = step.stage.draw_for(extents := inputs.extents())
    box = step.stage.spatial_map(extents, **drawn).box
    return [drawn], inputs.windows(box, {n: nodes[n] for n in (IMAGE, MASK) if n in nodes})


def _chain(groups: Sequence[Group], nodes: Nodes, inputs: InputStep | None, unfused: bool) -> Graph:
    built = list[Built]()
    foreground = nodes.get(FOREGROUND)
    nodes = {name: x for name, x in nodes.items() if name != FOREGROUND}
    for group in groups:
        if foreground is None and MASK in nodes and needs_foreground(group):
            foreground = foreground_of(nodes[MASK], group.steps[0].inputs[MASK])
        own_foreground = foreground if needs_foreground(group) else None
        foreground = None if moves_mask(group) else foreground
        if group.operator is None:
            (step,) = group.steps
            drawn = draws_of(step.stage, nodes[IMAGE], step.spec, own_foreground)
            built.append(
                _alone(step, nodes, drawn | {n: nodes[n] for n in step.stage.extra_fields})
            )
            nodes = built[-1].outputs
            continue
        if group.operator == "read" and inputs is not None:
            draws, fused = _window(group.steps[0], nodes, inputs)
        elif group.operator == "warp":
            draws, fused = _warped(group, nodes, own_foreground)
        else:
            draws, fused = _fused(group, nodes)
        beside: Nodes = nodes
        for step, own in zip(group.steps, draws, strict=True):
            built.append(_alone(step, beside, own) if unfused else Built(step, own))
            beside = built[-1].outputs
        built[-1].before, built[-1].fused = built[len(built) - len(draws) : -1], fused
        nodes = {**nodes, **fused}
    return Graph(built, nodes, [step.drawn for step in built])


def _safe_from(steps: Iterable[Step], nodes: Nodes) -> Nodes:
    """A user's Python function may write to its input."""
    is_safe = all(is_unchanged(step.stage) for step in steps)
    return {name: x if is_safe else fn.copy(x) for name, x in nodes.items()}


def build(
    groups: Sequence[Group], nodes: Nodes, inputs: InputStep | None = None, unfused: bool = False
) -> Graph:
    """With `unfused`, a fused group's steps are also built one by one, on the same draws."""
    shared = _chain([g for g in groups if not g.steps[0].view], nodes, inputs, unfused)
    steps, views = list(shared.steps), list[Nodes]()
    for view in sorted({group.steps[0].view for group in groups} - {0}):
        own = [group for group in groups if group.steps[0].view == view]
        start = _safe_from((step for group in own for step in group.steps), shared.outputs)
        branch = _chain(own, start if shared.steps else {**nodes, **start}, inputs, unfused)
        steps += branch.steps
        views.append(branch.outputs)
    return Graph(steps, [shared.outputs, *views][-1], [step.drawn for step in steps], views)


def _to_cache(groups: Sequence[Group], decoded: Nodes, inputs: InputStep) -> Nodes:
    assert inputs.cache is not None
    graph, specs = build(groups, decoded, inputs), inputs.cache.specs
    nodes = dict(graph.outputs)
    for number, drawn in enumerate(graph.draws, DECODED):
        nodes |= {finding(number, name): node for name, node in drawn.items()}
    if FOREGROUND in specs:
        nodes[FOREGROUND] = foreground_of(nodes[MASK], specs[MASK])
    small = (name for name in specs if name not in decoded)
    return nodes | {name: fn.reshape(nodes[name], layout=specs[name].layout) for name in small}


def build_on(inputs: InputStep, plan: Plan, unfused: bool) -> Graph:
    """The input step does the first steps. Those that its cache covers are left out of `steps`."""
    windowed = with_window_read(plan.groups[DECODED:]) if inputs.reads_windows else None
    nodes, done = inputs.build(with_windows=windowed is not None)
    built, groups = list[Built](), windowed or plan.groups[len(done) :]
    for step, image, drawn in zip(plan.steps, done, ({}, inputs.other_files()), strict=False):
        built.append(Built(step, drawn, nodes, nodes := {**nodes, IMAGE: image}))
    draws: list[Nodes] = [{}] * len(built)
    if inputs.cache is not None:
        first, groups = cut(groups, inputs.cache.steps - DECODED)
        decoded = {name: nodes[name] for name in (IMAGE, MASK) if name in nodes}
        kept = dict(inputs.cached(decoded, lambda: _to_cache(first, decoded, inputs)))
        for number, step in enumerate(plan.steps[DECODED : inputs.cache.steps], DECODED):
            draws.append({name: kept.pop(finding(number, name)) for name in step.stage.findings()})
        nodes = {**nodes, **_safe_from(plan.steps[inputs.cache.steps :], kept)}
    rest = build(groups, nodes, inputs, unfused)
    return Graph([*built, *rest.steps], rest.outputs, [*draws, *rest.draws], rest.views)
