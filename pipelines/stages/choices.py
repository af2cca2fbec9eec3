"""Stages that choose whether to run another, or which."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from nvidia.dali import fn
from nvidia.dali.data_node import DataNode

from ..terminal import described
from .arguments import require_probability
from .colours import Grayscale
from .conditionals import call_with_conditionals
from .inputs import Decoding, Read
from .mixing import Mixing
from .stage import (
    DataSpec,
    ExactStage,
    Samples,
    Stage,
    Tolerances,
    follower_of,
    is_built_in,
    output_of,
)

_Value = TypeVar("_Value")


class _Keep(ExactStage):
    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        return x

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        return samples


def _part_of(drawn: dict[str, _Value], index: int) -> dict[str, _Value]:
    prefix = f"{index}."
    return {k.removeprefix(prefix): value for k, value in drawn.items() if k.startswith(prefix)}


class _ForEachSample(Stage):
    """Every stage runs on the whole batch, as it would alone, and each sample keeps one result."""

    def __init__(self, stages: Sequence[Stage], chances: Sequence[float]) -> None:
        self._stages, self._chances = stages, chances

    def output(self, spec: DataSpec) -> DataSpec:
        first, *others = (output_of(stage, spec) for stage in self._stages)
        if any(other != first for other in others):
            names = ", ".join(s.name for s in self._stages if s.output(spec) != spec)
            raise ValueError(
                f"A choice with {names} would give the samples of a batch different types, layouts "
                "or scales; expected the same from every option."
            )
        is_known = all(other.channels == first.channels for other in others)
        return first if is_known else replace(first, channels=None)

    def runs_its_reference(self, spec: DataSpec) -> bool:
        return any(stage.runs_its_reference(spec) for stage in self._stages)

    def draw(self, x: DataNode, spec: DataSpec) -> dict[str, DataNode]:
        drawn = {"choice": fn.random.choice(len(self._stages), p=list(self._chances))}
        for index, stage in enumerate(self._stages):
            own = call_with_conditionals(stage.draw, x, spec)
            drawn |= {f"{index}.{name}": node for name, node in own.items()}
        return drawn

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        *others, result = (
            call_with_conditionals(stage.apply, x, spec, **_part_of(drawn, index))
            for index, stage in enumerate(self._stages)
        )
        for index, output in enumerate(others):
            is_chosen = drawn["choice"] == index
            chosen, _ = fn._conditional.split(output, predicate=is_chosen)
            _, rest = fn._conditional.split(result, predicate=is_chosen)
            result = fn._conditional.merge(chosen, rest, predicate=is_chosen)
        return result

    def expectation(
        self, samples: Samples, spec: DataSpec, **drawn: Samples
    ) -> tuple[Samples, Tolerances]:
        of_stages = [
            list(zip(*stage.expectation(samples, spec, **_part_of(drawn, index)), strict=True))
            for index, stage in enumerate(self._stages)
        ]
        chosen = [of_stages[index][place] for place, index in enumerate(np.ravel(drawn["choice"]))]
        return [y for y, _ in chosen], [allowed for _, allowed in chosen]

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        own = [follower_of(stage, field, image) for stage in self._stages]
        return _ForEachSample([s or _Keep() for s in own], self._chances) if any(own) else None


def _refuse_mixed_channels(stages: Sequence[Stage]) -> None:
    """Of the options whose channels are known. A nested choice has passed this itself."""

    def gives_one(stage: Stage) -> bool:
        if isinstance(stage, _Choice):
            return any(map(gives_one, stage.options))
        return isinstance(stage, Grayscale) and stage.channels == 1

    if len({gives_one(stage) for stage in stages if is_built_in(type(stage))}) > 1:
        raise ValueError(
            "A choice with Grayscale() would give some images one channel and others three; "
            "expected Grayscale(3), which repeats the grey."
        )


def _combined(stages: Sequence[Stage], chances: Sequence[float]) -> Stage:
    """The mixers choose for each batch, and all others for each sample."""
    for stage in stages:
        if not isinstance(stage, Stage) or isinstance(stage, Read | Decoding):
            raise TypeError(
                f"A choice was given {described(stage)}; expected a Stage for decoded data."
            )
    inner = [stage._combined if isinstance(stage, _Choice) else stage for stage in stages]
    if not any(isinstance(stage, Mixing) for stage in inner):
        return _ForEachSample(stages, chances)
    ways = []
    for stage, chance in zip(inner, chances, strict=True):
        # Only a mixer's `ways` are taken, so one with an `apply` of its own cannot be.
        if isinstance(stage, Mixing) and getattr(stage.apply, "__func__", None) is Mixing.apply:
            ways += [way._replace(chance=chance * way.chance) for way in stage.ways]
        elif not isinstance(stage, _Keep):
            raise ValueError(
                f"A choice has stage {stage.name} beside a mixer, which works on whole batches; "
                "expected only MixUp and CutMix there."
            )
    return Mixing(*ways)


class _Choice(Stage):
    def __init__(self, stages: Sequence[Stage], chances: Sequence[float]) -> None:
        self._combined = _combined(stages, chances)
        self.options = [stage for stage, chance in zip(stages, chances, strict=True) if chance]
        _refuse_mixed_channels(self.options)

    def output(self, spec: DataSpec) -> DataSpec:
        return self._combined.output(spec)

    def runs_its_reference(self, spec: DataSpec) -> bool:
        return self._combined.runs_its_reference(spec)

    def draw(self, x: DataNode, spec: DataSpec) -> dict[str, DataNode]:
        return self._combined.draw(x, spec)

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        return self._combined.apply(x, spec, **drawn)

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        return self.expectation(samples, spec, **drawn)[0]

    def expectation(
        self, samples: Samples, spec: DataSpec, **drawn: Samples
    ) -> tuple[Samples, Tolerances]:
        return self._combined.expectation(samples, spec, **drawn)

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        return self._combined.for_field(field, image)


class RandomApply(_Choice):
    """Runs `stage` on some samples, or a mixer on some batches.

    Example:
        ``Recipe(Decode(), RandomApply(ColorJitter(0.4, 0.4, 0.2, 0.1), 0.8))``
    """

    def __init__(self, stage: Stage, probability: float = 0.5) -> None:
        require_probability("probability", probability)
        super().__init__([stage, _Keep()], [float(probability), 1 - float(probability)])


class RandomChoice(_Choice):
    """Runs one of `stages`, equally likely, on each sample, or one of the mixers on each batch.

    Example:
        ``Recipe(*train().stages, RandomChoice(MixUp(0.2), CutMix(1.0)))``
    """

    def __init__(self, *stages: Stage) -> None:
        if not stages:
            raise ValueError("RandomChoice was given no stage; expected at least one.")
        super().__init__(stages, [1 / len(stages)] * len(stages))
