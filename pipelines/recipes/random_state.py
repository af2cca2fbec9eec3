"""Carries the random operators' state from one of DALI's checkpoints into another pipeline.

DALI restores only into the very same graph, since it goes by the numbered names of all operators.
But the loader's graph changes with its cache. A checkpoint is a protocol buffer that lists each
operator's name and state.
"""

import re
from collections.abc import Iterator

from nvidia.dali import Pipeline

_OPERATOR, _NAME, _STATE = 0x0A, 0x0A, 0x12  # the fields' tags


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    place = 0
    while place < len(message):
        tag, length, shift = message[place], 0, 0
        while shift == 0 or message[place] & 0x80:
            place += 1
            length, shift = length | (message[place] & 0x7F) << shift, shift + 7
        yield tag, message[place + 1 : place + 1 + length]
        place += 1 + length


def _field(tag: int, value: bytes) -> bytes:
    length = len(value)
    digits = [length >> shift & 0x7F for shift in range(0, length.bit_length() or 1, 7)]
    return bytes([tag, *(digit | 0x80 for digit in digits[:-1]), digits[-1]]) + value


def _states(checkpoint: bytes) -> dict[bytes, bytes]:
    """Of the operators that have one, by name, in the order that they were made."""
    operators = [dict(_fields(value)) for tag, value in _fields(checkpoint) if tag == _OPERATOR]
    states = {fields[_NAME]: fields[_STATE] for fields in operators if fields.get(_STATE)}
    return dict(sorted(states.items(), key=lambda item: _number_and_kind(item[0])))


def _number_and_kind(name: bytes) -> tuple[int, bytes]:
    found = re.fullmatch(rb"(__.*)_(\d+)", name)
    return (int(found[2]), found[1]) if found else (-1, name)


def _kinds(states: dict[bytes, bytes]) -> list[bytes]:
    return [_number_and_kind(name)[1] for name in states]


def carry_over(checkpoint: bytes, pipeline: Pipeline) -> None:
    """`pipeline` is built but has not run. If its random operators are others, it keeps its own."""
    own = pipeline.checkpoint()
    try:
        saved, names = _states(checkpoint), _states(own)
    except LookupError as error:
        raise ValueError("The checkpoint is damaged: its random state cannot be read.") from error
    if _kinds(saved) != _kinds(names):
        return
    states, parts = dict(zip(names, saved.values(), strict=True)), []
    for tag, value in _fields(own):
        if tag == _OPERATOR and (name := dict(_fields(value))[_NAME]) in states:
            value = _field(_NAME, name) + _field(_STATE, states[name])
        parts.append(_field(tag, value))
    pipeline._pipe.RestoreFromSerializedCheckpoint(b"".join(parts))
