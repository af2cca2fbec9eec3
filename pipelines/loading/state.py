"""The stored form of the loader's position."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from ..recipes.random_state import generators_in
from ..sources.source import Source
from .position import Position
from .schedule import Carry, Schedule

FORMAT_VERSION = 4
_OF_THE_FILES = ("files", "file_names", "weights")
_OF_THE_STEPS = ("batch_size", "world_size")

State: TypeAlias = dict[str, int | bool | str | None]


def settings_of(schedule: Schedule, source: Source) -> State:
    """What decides which files a position means."""
    chances = schedule.chances
    names = "files", "batch_size", "world_size", "shuffle", "drop_last", "seed", "repeats"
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
        **dict(zip(("shift", "first_world_size"), position.carry or (0, 0), strict=True)),
        "generators": generators_in(position.checkpoint).decode(),
    }


def _migrated(state: Mapping[str, Any]) -> Mapping[str, Any]:
    version = state.get("format_version") if isinstance(state, Mapping) else None
    if version in (1, 2, 3):
        state = {**state, "repeats": 1, "shift": 0, "first_world_size": 0}
    if version == 1:  # its DALI checkpoint is of a graph that is no longer built
        return {**state, "weights": None, "passes": 0, "generators": ""}
    if version == 2:
        text = state.get("pipeline")
        found = generators_in(base64.b64decode(text)).decode() if isinstance(text, str) else None
        return {**state, "passes": 0, "generators": found}
    if version not in (3, FORMAT_VERSION):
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
        if name not in _OF_THE_STEPS and state.get(name) != value and (strict or not is_of_files):
            remedy = (
                "strict=False resumes at the same step" if is_of_files else "set_epoch() goes on"
            )
            raise ValueError(
                f"The checkpoint has {name}={state.get(name)!r}, but the loader has {value!r}. "
                f"{remedy} in spite of that."
            )
    keys = "position", "passes", "files", *_OF_THE_STEPS, "shift", "first_world_size"
    numbers, generators = [state.get(key, "") for key in keys], state.get("generators")
    if not (all(isinstance(n, int) for n in numbers) and isinstance(generators, str)):
        raise ValueError("The checkpoint is incomplete; expected the result of state_dict().")
    position, passes, files, batch_size, world_size, shift, first_world_size = numbers
    old = replace(schedule, files=files, batch_size=batch_size, world_size=world_size)
    carry = Carry(shift, first_world_size) if first_world_size else None
    is_whole = min(position, passes, first_world_size) >= 0 and min(batch_size, world_size) > 0
    is_whole = is_whole and old.steps > 0
    if not (is_whole and 0 <= old.done_before(position % old.steps, carry) < old.length):
        listed = ", ".join(f"{key}={value}" for key, value in zip(keys, numbers, strict=True))
        raise ValueError(f"The checkpoint is damaged: it has {listed}.")
    epoch, step = divmod(position, old.steps)
    has_same_steps = (batch_size, world_size) == (schedule.batch_size, schedule.world_size)
    if not has_same_steps or (carry and files != schedule.files):
        generators = ""
        if done := old.done_before(step, carry):
            step, carry = schedule.after(done, first_world_size or world_size)
    if step >= schedule.steps:
        epoch, step, carry = epoch + 1, 0, None
    return Position(epoch, step, generators.encode(), carry), passes
