"""The stored form of the loader's position."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from ..recipes.random_state import generators_in
from ..sources.source import Source
from .position import Position
from .schedule import Schedule

FORMAT_VERSION = 3
_OF_THE_FILES = ("files", "file_names", "weights")

State: TypeAlias = dict[str, int | bool | str | None]


def settings_of(schedule: Schedule, source: Source) -> State:
    """What must be the same for a position to mean the same files."""
    chances = schedule.chances
    names = "files", "batch_size", "world_size", "shuffle", "drop_last", "seed"
    return {name: getattr(schedule, name) for name in names} | {
        "file_names": source.fingerprint(),
        # Sums may differ in their last bits between machines.
        "weights": None
        if chances is None
        else hashlib.sha256(chances.astype("<f4").data).hexdigest(),
    }


def stored(position: Position, passes: int, schedule: Schedule, settings: State) -> State:
    return {
        "format_version": FORMAT_VERSION,
        **settings,
        "position": position.epoch * schedule.steps + position.step,
        "passes": passes,
        "generators": generators_in(position.checkpoint).decode(),
    }


def _migrated(state: Mapping[str, Any]) -> Mapping[str, Any]:
    version = state.get("format_version") if isinstance(state, Mapping) else None
    if version == 1:  # its DALI checkpoint is of a graph that is no longer built
        return {**state, "weights": None, "passes": 0, "generators": ""}
    if version == 2:
        text = state.get("pipeline")
        found = generators_in(base64.b64decode(text)).decode() if isinstance(text, str) else None
        return {**state, "passes": 0, "generators": found}
    if version != FORMAT_VERSION:
        raise ValueError(
            f"The checkpoint has format_version={version!r}; expected the result of state_dict(), "
            f"of version 1 to {FORMAT_VERSION}."
        )
    return state


def restored(
    state: Mapping[str, Any], schedule: Schedule, settings: State, strict: bool
) -> tuple[Position, int]:
    """The position, and how often its epoch had been finished before."""
    state = _migrated(state)
    for name, value in settings.items():
        is_of_files = name in _OF_THE_FILES
        if state.get(name) != value and (strict or not is_of_files):
            remedy = (
                "strict=False resumes at the same step" if is_of_files else "set_epoch() goes on"
            )
            raise ValueError(
                f"The checkpoint has {name}={state.get(name)!r}, but the loader has {value!r}. "
                f"{remedy} in spite of that."
            )
    position, files, passes = numbers = [
        state.get(key, "") for key in ("position", "files", "passes")
    ]
    generators = state.get("generators")
    if not (all(isinstance(n, int) for n in numbers) and isinstance(generators, str)):
        raise ValueError("The checkpoint is incomplete; expected the result of state_dict().")
    steps = replace(schedule, files=files).steps
    if min(position, passes) < 0 or steps < 1:
        raise ValueError(
            f"The checkpoint is damaged: it has position={position}, passes={passes} and "
            f"files={files}."
        )
    epoch, step = divmod(position, steps)
    if step >= schedule.steps:
        epoch, step = epoch + 1, 0
    return Position(epoch, step, generators.encode()), passes
