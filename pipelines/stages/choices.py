"""Stages that choose whether to run another, or which."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from nvidia.dali import fn
from nvidia.dali.data_node import DataNode

from dali_norm import _dali

from ..arguments import require_probability, shares_of
from ..terminal import described
from .colours import RGB, Grayscale
from .compiled import PerSampleStage
from .composing import Compose, draws_of_inner, flattened
from .decoders import Decoding, Read
from .mixing import Mixing
from .operation_lists import OperationList
from .stage import (
    DataSpec,
    Identity,
    Samples,
    Stage,
    Tolerances,
    Trace,
    applies_as,
    call_with_conditionals,
    draws_of,
    follower_of,
    is_built_in,
    is_unchanged,
    output_of,
)


def _runs_on_a_part(stage: Stage, spec: DataSpec) -> bool:
    return isinstance(stage, PerSampleStage) and is_unchanged(stage) and spec.backend == "plugin"


def _can_skip(stage: Stage, spec: DataSpec) -> bool:
    return isinstance(stage, OperationList) and is_unchanged(stage) and spec.backend == "plugin"


class _OneOf(Stage):
    """Each sample keeps one option's result. An option sees the whole batch, if that may matter."""

    def __init__(self, options: Sequence[Stage], chances: Sequence[float]) -> None:
        self.options, self.chances = options, chances

    def output(self, spec: DataSpec) -> DataSpec:
        first, *others = (output_of(stage, spec) for stage in self.options)
        if any(other != first for other in others):
            names = ", ".join(s.name for s in self.options if s.output(spec) != spec)
            raise ValueError(
                f"A choice with {names} would give the samples of a batch different types, layouts "
                "or scales; expected the same from every option."
            )
        is_known = all(other.channels == first.channels for other in others)
        has_nodata = any(own.has_nodata for own in (first, *others))
        return replace(first, channels=first.channels if is_known else None, has_nodata=has_nodata)

    def runs_its_reference(self, spec: DataSpec) -> bool:
        return any(stage.runs_its_reference(spec) for stage in self.options)

    def draw(
        self, x: DataNode, spec: DataSpec, foreground: DataNode | None = None
    ) -> dict[str, DataNode]:
        count = len(self.options)
        drawn = {"choice": fn.random.choice(count, p=list(self.chances))} if count > 1 else {}
        for index, stage in enumerate(self.options):
            own = draws_of(stage, x, spec, foreground)
            drawn |= {f"{index}.{name}": node for name, node in own.items()}
        return drawn

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        *others, last = self.options
        if len(others) == 1 and type(last) is Identity and _can_skip(others[0], spec):
            return others[0].apply(x, spec, **draws_of_inner(drawn, 0), skips=drawn["choice"])
        result = call_with_conditionals(last.apply, x, spec, **draws_of_inner(drawn, len(others)))
        for index, stage in enumerate(others):
            is_chosen, own = drawn["choice"] == index, draws_of_inner(drawn, index)
            if _runs_on_a_part(stage, spec):
                draws = _dali.split(own["draws"], is_chosen)[0]
                chosen = stage.apply(_dali.split(x, is_chosen)[0], spec, draws=draws)
            else:
                output = call_with_conditionals(stage.apply, x, spec, **own)
                chosen = _dali.split(output, is_chosen)[0]
            result = _dali.merge(chosen, _dali.split(result, is_chosen)[1], is_chosen)
        return result

    def trace(self, sides: np.ndarray, **drawn: np.ndarray) -> Trace:
        index = int(drawn.get("choice", 0))
        return self.options[index].trace(sides, **draws_of_inner(drawn, index))

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        return self.expectation(samples, spec, **drawn)[0]

    def expectation(
        self, samples: Samples, spec: DataSpec, **drawn: Samples
    ) -> tuple[Samples, Tolerances]:
        indices = np.ravel(drawn.get("choice", [0] * len(samples)))
        of_options = {
            index: list(
                zip(*stage.expectation(samples, spec, **draws_of_inner(drawn, index)), strict=True)
            )
            for index, stage in enumerate(self.options)
            if index in indices or not _runs_on_a_part(stage, spec)
        }
        chosen = [of_options[index][position] for position, index in enumerate(indices)]
        return [y for y, _ in chosen], [allowed for _, allowed in chosen]

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        own = [follower_of(stage, field, image) for stage in self.options]
        return _OneOf([s or Identity() for s in own], self.chances) if any(own) else None


def _gives_one_channel(stage: Stage) -> bool:
    if isinstance(stage, _OneOf):
        pairs = zip(stage.options, stage.chances, strict=True)
        return any(chance and _gives_one_channel(option) for option, chance in pairs)
    if isinstance(stage, Compose):
        setting = [
            x for x in stage.stages if isinstance(x, Grayscale | RGB) or _gives_one_channel(x)
        ]
        return bool(setting) and _gives_one_channel(setting[-1])
    return isinstance(stage, Grayscale) and stage.channels == 1


def _options(stages: Sequence[Stage], chances: list[float]) -> tuple[Sequence[Stage], list[float]]:
    """Mixers become one option, which chooses among their ways for each batch."""
    for stage in flattened(stages):
        if not isinstance(stage, Stage) or isinstance(stage, Read | Decoding):
            raise TypeError(
                f"A choice was given {described(stage)}; expected a Stage for decoded data."
            )
    known = (
        s for s, chance in zip(stages, chances, strict=True) if chance and is_built_in(type(s))
    )
    if len(set(map(_gives_one_channel, known))) > 1:
        raise ValueError(
            "A choice with Grayscale() would give some images one channel and others three; "
            "expected Grayscale(3), which repeats the grey."
        )
    inner = [s.options[0] if isinstance(s, _OneOf) and s.extra_fields else s for s in stages]
    if any(isinstance(stage, Compose) and stage.extra_fields for stage in stages):
        raise ValueError("A choice has a mixer within Compose; expected the mixer alone there.")
    if not any(isinstance(stage, Mixing) for stage in inner):
        return stages, chances
    ways = []
    for stage, chance in zip(inner, chances, strict=True):
        # Only a mixer's `ways` are taken, so one with an `apply` of its own cannot be.
        if isinstance(stage, Mixing) and applies_as(stage, Mixing):
            ways += [way._replace(chance=chance * way.chance) for way in stage.ways]
        elif type(stage) is not Identity:
            raise ValueError(
                f"A choice has stage {stage.name} beside a mixer, which works on whole batches; "
                "expected only MixUp and CutMix there."
            )
    manner, *others = {stage.manner for stage in inner if isinstance(stage, Mixing)}
    if others:
        raise ValueError(
            "The mixers of a choice differ in `classes`, `smoothing` or `like`; expected the same."
        )
    return [Mixing(ways, manner)], [1]


class RandomApply(_OneOf):
    """Runs `stage` on some samples, or a mixer on some batches.

    Example:
        ``Recipe(Decode(), RandomApply(ColorJitter(0.4, 0.4, 0.2, 0.1), 0.8))``
    """

    def __init__(self, stage: Stage, probability: float = 0.5) -> None:
        require_probability("probability", probability)
        self.stage, self.probability = stage, float(probability)
        super().__init__(*_options([stage, Identity()], [self.probability, 1 - self.probability]))

    def _arguments(self) -> tuple[Sequence[object], Mapping[str, object]]:
        return [self.stage], {"probability": self.probability}


class RandomChoice(_OneOf):
    """Runs one of `stages` on each sample, or one of the mixers on each batch.

    They are equally likely, unless there are `weights`.

    Example:
        ``Recipe(*train().stages, RandomChoice(MixUp(0.2), CutMix(1.0)))``
    """

    def __init__(self, *stages: Stage, weights: Sequence[float] | None = None) -> None:
        if not stages:
            raise ValueError("RandomChoice was given no stage; expected at least one.")
        self.stages, self.weights = stages, weights
        super().__init__(*_options(stages, shares_of(weights, len(stages))))

    def _arguments(self) -> tuple[Sequence[object], Mapping[str, object]]:
        return self.stages, {} if self.weights is None else {"weights": self.weights}
