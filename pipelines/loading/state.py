"""The stored form of the loader's place."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

from ..sources.source import Source
from .cursor import Place
from .schedule import Schedule

FORMAT_VERSION = 2
_OF_THE_FILES = ("files", "file_names", "weights")

State: TypeAlias = dict[str, int | bool | str | list[int | str] | None]


def settings_of(schedule: Schedule, source: Source) -> State:
    """What must be the same for a place to mean the same files."""
    chances = schedule.chances
    names = "files", "batch_size", "world_size", "shuffle", "drop_last", "seed"
    return {name: getattr(schedule, name) for name in names} | {
        "file_names": source.fingerprint(),
        # Sums may differ in their last bits between machines.
        "weights": None
        if chances is None
        else hashlib.sha256(chances.astype("<f4").data).hexdigest(),
    }


def stored(place: Place, schedule: Schedule, settings: State, graph: list[int | str]) -> State:
    return {
        "format_version": FORMAT_VERSION,
        **settings,
        "position": place.epoch * schedule.steps + place.step,
        "graph": graph,
        "pipeline": base64.b64encode(place.checkpoint or b"").decode(),
    }


def _migrated(state: Mapping[str, object]) -> Mapping[str, object]:
    version = state.get("format_version") if isinstance(state, Mapping) else None
    if version == 1:  # its DALI checkpoint is of a graph that is no longer built
        return {**state, "weights": None, "pipeline": ""}
    if version != FORMAT_VERSION:
        raise ValueError(
            f"The checkpoint has format_version={version!r}; expected the result of state_dict(), "
            f"of version 1 to {FORMAT_VERSION}."
        )
    return state


def restored(
    state: Mapping[str, object],
    schedule: Schedule,
    settings: State,
    graph: list[int | str],
    strict: bool,
) -> Place:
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
    position, files, pipeline = (state.get(name) for name in ("position", "files", "pipeline"))
    if not (isinstance(position, int) and isinstance(files, int) and isinstance(pipeline, str)):
        raise ValueError("The checkpoint is incomplete; expected the result of state_dict().")
    steps = replace(schedule, files=files).steps
    if position < 0 or steps < 1:
        raise ValueError(
            f"The checkpoint is damaged: it has position={position} and files={files}."
        )
    epoch, step = divmod(position, steps)
    checkpoint = base64.b64decode(pipeline) if state.get("graph") == graph else None
    if step >= schedule.steps:
        epoch, step = epoch + 1, 0
    return Place(epoch, step, checkpoint or None)
