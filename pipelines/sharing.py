"""Work and values shared among ranks through the process group's store.

Collectives would hang when one rank alone opens a data set. Here a rank waits only for work that
another has begun.
"""

import hashlib
import os
import pickle
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

from .ranks import group_rank, process_group

_Value = TypeVar("_Value")
_PIECE_BYTES = 4 << 20  # the store refuses values of 8 MB


class Board:
    """The part of the store that belongs to one topic."""

    def __init__(self, *topic: object) -> None:
        self._store = process_group().distributed_c10d._get_default_store()
        # torchrun keeps its store when it restarts the ranks.
        name = ascii((os.environ.get("TORCHELASTIC_RESTART_COUNT"), topic))
        self._prefix = f"dali_norm/{hashlib.sha256(name.encode()).hexdigest()}"

    def ticket(self, counter: str) -> int:
        """0 for the first caller, 1 for the second, and so on."""
        return self._store.add(f"{self._prefix}/{counter}", 1) - 1

    def put(self, key: str, value: Any) -> None:
        data = zlib.compress(pickle.dumps(value), 1)
        starts = range(0, len(data), _PIECE_BYTES)
        for index, start in enumerate(starts):
            self._store.set(f"{self._prefix}/{key}/{index}", data[start : start + _PIECE_BYTES])
        self._store.set(f"{self._prefix}/{key}", str(len(starts)))

    def get(self, key: str) -> Any:
        """Waits until some rank has put it."""
        count = int(self._store.get(f"{self._prefix}/{key}"))
        pieces = (self._store.get(f"{self._prefix}/{key}/{index}") for index in range(count))
        return pickle.loads(zlib.decompress(b"".join(pieces)))


def shared_work(topic: object, tasks: int, work: Callable[[int], _Value]) -> list[_Value]:
    """The result of every task, each done by whichever rank comes to it first."""
    rank, world_size = group_rank()
    if world_size == 1:
        return [work(task) for task in range(tasks)]
    # The files may have changed since an earlier call on this topic.
    board = Board(topic, Board(topic).ticket(f"calls of rank {rank}"))
    while (task := board.ticket("tasks")) < tasks:
        try:
            board.put(str(task), work(task))
        except Exception as error:
            board.put(str(task), error)
            raise
    results = []
    for task in range(tasks):
        results.append(board.get(str(task)))
        if isinstance(results[-1], Exception):
            raise results[-1]
    return results
