"""Work and values shared among ranks through the process group's store.

Collectives would hang when one rank alone opens a data set. Here a rank waits only for work that
another has begun.
"""

import hashlib
import os
import pickle
import random
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from .ranks import group_rank, process_group
from .terminal import printable

_Value = TypeVar("_Value")
_PIECE_BYTES = 4 << 20  # the store refuses values of 8 MB
_PULSE_SECONDS = 0.25
# How long a rank may give no sign of life: the group's timeout, within these bounds.
_LEAST_PATIENCE, _MOST_PATIENCE = 3, 120


class Board:
    """The part of the store that belongs to one topic."""

    def __init__(self, *topic: object) -> None:
        self._store = process_group().distributed_c10d._get_default_store()  # noqa: SLF001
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

    def has(self, key: str) -> bool:
        return self._store.check([f"{self._prefix}/{key}"])

    def count(self, counter: str) -> int:
        return self._store.add(f"{self._prefix}/{counter}", 0)

    @property
    def patience(self) -> float:
        return min(max(self._store.timeout.total_seconds(), _LEAST_PATIENCE), _MOST_PATIENCE)

    def get(self, key: str) -> Any:
        """Waits until some rank has put it."""
        count = int(self._store.get(f"{self._prefix}/{key}"))
        pieces = (self._store.get(f"{self._prefix}/{key}/{index}") for index in range(count))
        return pickle.loads(zlib.decompress(b"".join(pieces)))


@contextmanager
def _pulsing(board: Board) -> Iterator[None]:
    """Shows the ranks that wait that work goes on, however long it takes."""
    is_done = threading.Event()

    def pulse() -> None:
        with suppress(RuntimeError):  # the store is gone, which the work will find out
            while not is_done.wait(_PULSE_SECONDS):
                board.ticket("pulse")

    thread = threading.Thread(target=pulse, name="dali_norm pulse", daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_done.set()
        thread.join()


def _awaited(board: Board, key: str, what: str) -> Any:
    pulse, since, pause = None, time.monotonic(), 0.001
    try:
        while not board.has(key):
            if (latest := board.count("pulse")) != pulse:
                pulse, since = latest, time.monotonic()
            if time.monotonic() - since > board.patience:
                raise TimeoutError(f"It has given no sign of life for {board.patience:.0f} s")
            time.sleep(pause := min(2 * pause, _PULSE_SECONDS))
        return board.get(key)
    except (TimeoutError, RuntimeError) as error:
        cause = error if isinstance(error, TimeoutError) else "The process group's store is gone"
        raise RuntimeError(
            f"Rank {group_rank()[0]} waited for another rank's part of {printable(what)}. {cause}; "
            "look in the ranks' logs for one that was killed."
        ) from error


def shared_work(
    what: str, topic: object, tasks: int, work: Callable[[int], _Value], distributed: bool
) -> list[_Value]:
    """The result of every task, each done by whichever rank comes to it first.

    `topic` tells the work from any other, and `what` names it in a message.
    """
    rank, world_size = group_rank()
    if world_size == 1 or not distributed:
        # In any order, processes that scan the same files find each other's work in the cache.
        done = {task: work(task) for task in random.SystemRandom().sample(range(tasks), tasks)}
        return [done[task] for task in range(tasks)]
    # The files may have changed since an earlier call on this topic.
    board = Board(topic, Board(topic).ticket(f"calls of rank {rank}"))
    with _pulsing(board):
        while (task := board.ticket("tasks")) < tasks:
            try:
                board.put(str(task), work(task))
            except Exception as error:
                board.put(str(task), error)
                raise
    results = []
    for task in range(tasks):
        results.append(_awaited(board, str(task), what))
        if isinstance(results[-1], Exception):
            raise results[-1]
    return results
