"""The recipe that a command's options ask for."""

import inspect
import re
from collections.abc import Sequence

import typer

from ..models.pretrained import pretrained
from ..recipes.finding import find_recipe
from ..recipes.ready import READY, patches
from ..recipes.recipe import Recipe
from ..stages.composing import Compose, Views, flattened
from ..stages.operators import Normalize
from ..stages.stage import Identity, Stage


def _of_size(pipeline: str, size: str) -> Recipe:
    make = READY.get(pipeline.replace("-", "_"))
    if make is None or "size" not in inspect.signature(make).parameters:
        find_recipe(pipeline)  # a wrong name is the likelier mistake
        raise ValueError(f"--size needs a ready pipeline that resizes, not {pipeline}.")
    rank = 3 if make is patches else 2
    sides = size.split("x")
    if len(sides) not in (1, rank) or not all(re.fullmatch(r"\d+", side) for side in sides):
        form = (
            "a depth, height and width as 64x96x96" if rank == 3 else "a height and width as 96x128"
        )
        raise ValueError(f"--size is {size!r}; expected a side, or {form}.")
    return make(tuple(map(int, sides * (rank // len(sides)))))


def _restated(stages: Sequence[Stage], statistics: str) -> list[Stage]:
    """With those in the last normalization: of each view, if there are views."""
    *first, last = stages
    if isinstance(last, Views):
        views = (
            Compose(*_restated([*flattened([own])] or [Identity()], statistics))
            for own in last.stages
        )
        return [*first, Views(*views)]
    positions = [position for position, stage in enumerate(stages) if type(stage) is Normalize]
    if not positions:
        names = ", ".join(stage.name for stage in stages)
        raise ValueError(f"--statistics needs a pipeline with a normalize stage, not {names}.")
    old = stages[at := positions[-1]]
    assert isinstance(old, Normalize)
    new = Normalize(statistics, flip_probability=old.flip_probability, **old.keywords)
    return [*stages[:at], new, *stages[at + 1 :]]


def is_given(context: typer.Context, option: str) -> bool:
    return getattr(context.get_parameter_source(option), "name", None) != "DEFAULT"


def chosen_recipe(
    context: typer.Context,
    pipeline: str,
    statistics: str | None,
    model: str | None,
    size: str | None,
) -> Recipe:
    if model is not None:
        for name in "pipeline", "statistics", "size":
            if is_given(context, name):
                raise ValueError(f"--model and --{name} were both given; expected only one.")
        return pretrained(model)
    recipe = find_recipe(pipeline) if size is None else _of_size(pipeline, size)
    return recipe if statistics is None else Recipe(*_restated(recipe.stages, statistics))
