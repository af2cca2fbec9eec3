"""Stages that hold a sequence of others, or several sequences side by side."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
from nvidia.dali.data_node import DataNode

from dali_norm.reference import absolute_error

from ..sources.fields import IMAGE, MASK
from ..terminal import described
from .stage import (
    IS_PADDING,
    DataSpec,
    Identity,
    Samples,
    Stage,
    Tolerances,
    Trace,
    call_with_conditionals,
    draws_of,
    follower_of,
    output_of,
)

_Value = TypeVar("_Value")


def draws_of_inner(drawn: dict[str, _Value], index: int) -> dict[str, _Value]:
    prefix = f"{index}."
    own = (name for name in drawn if name.startswith(prefix) or name == IS_PADDING)
    return {name.removeprefix(prefix): drawn[name] for name in own}


class _Holder(Stage):
    def __init__(self, *stages: Stage) -> None:
        for stage in stages:
            if not isinstance(stage, Stage):
                raise TypeError(
                    f"{type(self).__name__} was given {described(stage)}; expected instances of "
                    "Stage, as arguments of their own."
                )
        self.stages = stages

    def _arguments(self) -> tuple[Sequence[object], Mapping[str, object]]:
        return self.stages, {}


class Compose(_Holder):
    """Several stages as one, for a choice or a view.

    Example:
        ``RandomApply(Compose(RandomAffine(10), GaussianBlur()), 0.3)``
    """

    def _steps(self, spec: DataSpec) -> Iterator[tuple[int, Stage, DataSpec]]:
        for index, stage in enumerate(self.stages or [Identity()]):
            yield index, stage, spec
            spec = output_of(stage, spec)

    def output(self, spec: DataSpec) -> DataSpec:
        *_, (_, last, before) = self._steps(spec)
        return output_of(last, before)

    def runs_its_reference(self, spec: DataSpec) -> bool:
        return any(stage.runs_its_reference(own) for _, stage, own in self._steps(spec))

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        own = [follower_of(stage, field, spec) for _, stage, spec in self._steps(image)]
        return Compose(*(stage or Identity() for stage in own)) if any(own) else None

    def draw(
        self, x: DataNode, spec: DataSpec, foreground: DataNode | None = None
    ) -> dict[str, DataNode]:
        """With each later stage's input, so that it is not blamed for what an earlier one may."""
        drawn, has_moved = dict[str, DataNode](), False
        for index, stage, own_spec in self._steps(spec):
            if foreground is not None and has_moved and stage.needs_foreground:
                raise ValueError(
                    f"Stage {stage.name} needs the mask's foreground, but in a choice a stage "
                    "before it moves the mask; expected it first there."
                )
            own = draws_of(stage, x, own_spec, foreground)
            drawn |= {f"{index}.{name}": node for name, node in own.items()}
            drawn |= {f"input {index}": x} if index else {}
            x = call_with_conditionals(stage.apply, x, own_spec, **own)
            has_moved |= foreground is not None and bool(follower_of(stage, MASK, own_spec))
        return drawn

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        for index, stage, own in self._steps(spec):
            x = call_with_conditionals(stage.apply, x, own, **draws_of_inner(drawn, index))
        return x

    def trace(self, sides: np.ndarray, **drawn: np.ndarray) -> Trace:
        matrix = np.eye(4)
        for index, stage in enumerate(self.stages):
            own, sides = stage.trace(sides, **draws_of_inner(drawn, index))
            matrix = matrix @ own
        return Trace(matrix, sides)

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        return self.expectation(samples, spec, **drawn)[0]

    def expectation(
        self, samples: Samples, spec: DataSpec, **drawn: Samples
    ) -> tuple[Samples, Tolerances]:
        allowed: Tolerances = [0] * len(samples)
        for index, stage, own in self._steps(spec):
            if spec.role == IMAGE and (inputs := drawn.get(f"input {index}")):
                samples = list(map(_if_right, inputs, samples, allowed))
            samples, allowed = stage.expectation(samples, own, **draws_of_inner(drawn, index))
        return samples, allowed


def _if_right(x: np.ndarray, expected: np.ndarray, allowed: float | np.ndarray) -> np.ndarray:
    """Else what it should have been, so that the fault shows at the end."""
    if x.shape == expected.shape and (absolute_error(x, expected) <= np.nan_to_num(allowed)).all():
        return x
    is_rounded = x.dtype.kind != "f" and expected.dtype.kind == "f"
    return (np.rint(expected) if is_rounded else expected).astype(x.dtype)


def flattened(stages: Iterable[Stage]) -> Iterator[Stage]:
    """Outside a choice the stages of a `Compose` stand alone, to be fused, cached and checked."""
    for stage in stages:
        is_plain = type(stage) is Compose and vars(stage).keys() == {"stages"}
        yield from flattened(vars(stage)["stages"]) if is_plain else [stage]


class Views(_Holder):
    """Ends a recipe in branches. Each starts from the same image, and has draws of its own.

    A batch's `images`, and its `masks`, are then lists in this order.

    Example:
        ``Recipe(Decode(), Views(*[Compose(RandomResizedCrop(224), Normalize("imagenet"))] * 2))``
    """

    def __init__(self, *stages: Stage) -> None:
        super().__init__(*stages)
        if not stages:
            raise ValueError("Views was given no stage; expected one for each view.")
        if self.extra_fields:
            raise ValueError("A view has a mixer, but all views share one label; expected none.")

    def output(self, spec: DataSpec) -> DataSpec:
        """A plan never asks the one that ends its recipe."""
        raise ValueError("Views is followed by a stage, or lies within one; expected it last.")
