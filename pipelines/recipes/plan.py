"""What each stage does to each field, and which are fused: plain values, made before any graph."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from nvidia.dali import types

from ..inputs.specs import source_specs
from ..sources.fields import IMAGE, LABEL, MASK
from ..sources.source import Source
from ..stages.affine import RandomAffine
from ..stages.choices import RandomApply
from ..stages.composing import Views, flattened
from ..stages.crops import Crop
from ..stages.decoders import Decoding, Read
from ..stages.flips import RandomFlip
from ..stages.maps import RESAMPLE_LAYOUTS, GeometricStage, Move, joined
from ..stages.operators import Normalize
from ..stages.stage import (
    DataSpec,
    Identity,
    Stage,
    follower_of,
    is_built_in,
    is_unchanged,
    output_of,
)


class Step(NamedTuple):
    """One stage of a recipe. Each mapping is by field; `stages` has those that it changes.

    `view` counts from 1, and is 0 for a step that all views share.
    """

    stages: Mapping[str, Stage]
    inputs: Mapping[str, DataSpec]
    outputs: Mapping[str, DataSpec]
    view: int = 0

    @property
    def stage(self) -> Stage:
        return self.stages[IMAGE]

    @property
    def spec(self) -> DataSpec:
        return self.inputs[IMAGE]


class Group(NamedTuple):
    """One step, or several whose maps are composed, and that one operator does to the image."""

    steps: Sequence[Step]
    operator: Literal["resample", "normalize", "warp", "read"] | None = None


def needs_foreground(group: Group) -> bool:
    return any(step.stage.needs_foreground for step in group.steps)


def moves_mask(group: Group) -> bool:
    return any(MASK in step.stages for step in group.steps)


class Plan(NamedTuple):
    """The shared steps, and then each view's. `outputs` are those of the last."""

    steps: Sequence[Step]
    groups: Sequence[Group]
    inputs: Mapping[str, DataSpec]
    outputs: Mapping[str, DataSpec]

    @property
    def has_views(self) -> bool:
        return self.steps[-1].view > 0

    def paths(self) -> list[list[int]]:
        """For each view, or for the one output, the steps that lead to it."""
        views = range(self.has_views, self.steps[-1].view + 1)
        return [[n for n, step in enumerate(self.steps) if step.view in (0, own)] for own in views]


def _step(stage: Stage, specs: Mapping[str, DataSpec], is_encoded: bool) -> Step:
    image = specs[IMAGE]
    if is_built_in(type(stage)) and is_encoded and not isinstance(stage, Read | Decoding):
        raise ValueError(
            f"Stage {stage.name} is given the bytes of a file; expected Decode, DecodeBands or "
            "DecodeArray before it." + " Recipe.apply takes encoded files." * (LABEL not in specs)
        )
    if isinstance(stage, Decoding) and image.layout:
        raise ValueError(f"Stage {stage.name} is given decoded data; expected only one decoder.")
    if not specs.keys() >= stage.extra_fields:
        raise ValueError(
            f"Stage {stage.name} mixes labels too, and Recipe.apply has none, nor has a call; "
            "expected a Loader."
        )
    stages, outputs = {IMAGE: stage}, {**specs, IMAGE: output_of(stage, image)}
    for name, spec in specs.items():
        # A mask has nothing to follow until its image is decoded.
        may_follow = spec.role == LABEL or (spec.role == MASK and image.layout)
        if may_follow and (follower := follower_of(stage, spec.role, image)):
            stages[name], outputs[name] = follower, follower.output(spec)
    return Step(stages, specs, outputs)


def warp_in(stage: Stage) -> RandomAffine | None:
    inner = stage.stage if isinstance(stage, RandomApply) else stage
    if isinstance(inner, RandomAffine) and inner.keeps_sides and is_unchanged(stage):
        return inner
    return None


def _is_cropped_warp(steps: Sequence[Step]) -> bool:
    crop, spec = steps[-1].stage, steps[0].spec
    is_crop = isinstance(crop, Crop) and is_unchanged(crop) and crop.fits_a_warp(spec)
    return is_crop and spec.backend == "plugin" and warp_in(steps[0].stage) is not None


def _first_group(steps: Sequence[Step]) -> Group:
    if _is_cropped_warp(steps[:2]):
        return Group(steps[:2], "warp")
    moves, length = list[Move](), 0
    for stage, spec in ((step.stage, step.spec) for step in steps):
        own = stage.moves(spec) if isinstance(stage, GeometricStage) and is_unchanged(stage) else []
        if not (longer := joined(moves, own)):
            break
        moves, length = longer, length + 1
    first, spec = steps[0].stage, steps[0].spec
    # With nothing to resize, DALI's slice and `normalize` are faster for all types but one.
    crops = Move.REGION in moves or Move.WINDOW in moves
    is_worth_it = Move.RESIZE in moves or (crops and spec.dtype == types.UINT8)
    if length > 1 and spec.layout in RESAMPLE_LAYOUTS and is_worth_it:
        return Group(steps[:length], "resample")
    second = steps[1].stage if len(steps) > 1 else None
    is_flip = isinstance(first, RandomFlip) and length > 0
    if is_flip and isinstance(second, Normalize) and is_unchanged(second):
        return Group(steps[:2], "normalize") if second.can_mirror(spec) else Group(steps[:1])
    return Group(steps[:1])


def _extend(
    steps: list[Step], stages: Iterable[Stage], specs: Mapping[str, DataSpec], view: int
) -> Mapping[str, DataSpec]:
    for stage in stages:
        is_encoded = all(isinstance(step.stage, Read) for step in steps)
        steps.append(_step(stage, specs, is_encoded)._replace(view=view))
        specs = steps[-1].outputs
    return specs


def make_plan(stages: Sequence[Stage], inputs: Mapping[str, DataSpec]) -> Plan:
    steps, groups = list[Step](), list[Group]()
    views = stages[-1].stages if stages and isinstance(stages[-1], Views) else ()
    shared = outputs = _extend(steps, stages[: -1 if views else None], inputs, 0)
    if views and not shared[IMAGE].layout:
        raise ValueError("Views is given the bytes of a file; expected a decoder before it.")
    for number, view in enumerate(views, 1):
        outputs = _extend(steps, list(flattened([view])) or [Identity()], shared, number)
    while rest := steps[sum(len(group.steps) for group in groups) :]:
        groups.append(_first_group([step for step in rest if step.view == rest[0].view]))
    return Plan(steps, groups, inputs, outputs)


def plan_for(source: Source, stages: Sequence[Stage], device: str, backend: str) -> Plan:
    specs = source_specs(source, stages, device, backend)
    plan = make_plan(stages, specs)
    if all(is_unchanged(step.stages[MASK]) for step in plan.steps if MASK in step.stages):
        return plan
    # A user's stage may write any id, and use an operator that the GPU lacks.
    return make_plan(stages, {**specs, MASK: replace(specs[MASK], dtype=types.INT32, device="cpu")})


def cut(groups: Sequence[Group], steps: int) -> tuple[list[Group], list[Group]]:
    """Those of the first steps, and the rest. A group's parts keep its operator's rounding."""
    before, after = list[Group](), list[Group]()
    for group in groups:
        for side, part in (before, group.steps[:steps]), (after, group.steps[steps:]):
            side += [group._replace(steps=part)] if part else []
        steps = max(steps - len(group.steps), 0)
    return before, after


def with_window_read(groups: Sequence[Group]) -> list[Group] | None:
    """If the first step only crops, with that step left to whatever reads the files."""
    first, rest = cut(groups, 1)
    stage = first[0].steps[0].stage if first and not first[0].steps[0].view else None
    if not (
        isinstance(stage, Crop) and is_unchanged(stage) and stage.moves(first[0].steps[0].spec)
    ):
        return None
    return [first[0]._replace(operator="read"), *rest]
