"""Processes that read a user's data set, since its code may be slow and hold the GIL."""

import contextlib
import os
import pickle
import select
import sys
import threading
import traceback
import weakref
from collections.abc import Sequence
from typing import Any

import cloudpickle

from .items import Items
from .workers import start_worker

_IDLE_SECONDS = 120


def _stop(workers: list[Any], creator: int) -> None:
    while workers and os.getpid() == creator:
        with workers.pop() as worker:
            worker.kill()


class ItemWorkers:
    """Up to `count` start as they are needed, and end when idle, or with this object or process."""

    def __init__(self, items: Items, count: int) -> None:
        self._items, self.count, self._process = items, count, os.getpid()
        self._turns, self._idle = threading.Semaphore(max(count, 1)), list[Any]()
        weakref.finalize(self, _stop, self._idle, self._process)

    def __reduce__(self) -> tuple[type, tuple[Items, int]]:
        return ItemWorkers, (self._items, self.count)

    def _pickled(self) -> bytes:
        """With the classes and functions of the user's script, so that it need not run again."""
        try:
            return cloudpickle.dumps(vars(self._items))  # a class of ours would import DALI there
        except Exception as error:
            raise TypeError(
                f"The data set cannot be handed to worker processes ({error}). Open its files in "
                "__getitem__, or give workers=0."
            ) from error

    def _exchange(self, worker: Any, *messages: bytes) -> Any:
        """None if it has ended."""
        try:
            for message in messages:
                pickle.dump(message, worker.stdin)
            worker.stdin.flush()
            answer = pickle.load(worker.stdout)
        except BaseException as error:
            with contextlib.suppress(BrokenPipeError):
                _stop([worker], os.getpid())
            if isinstance(error, EOFError | BrokenPipeError | pickle.UnpicklingError):
                return None
            raise
        self._idle.append(worker)
        return answer

    def ask(self, methods: Sequence[str], rows: Sequence[int]) -> list[Any]:
        """`Items.answer` for each row. Any number of threads may call it."""
        if self._process != os.getpid():  # a fork shares its parent's pipes
            self.__init__(self._items, self.count)  # type: ignore[misc]
        with self._turns:
            if not self.count:
                return [self._items.answer(methods, row) for row in rows]
            request, answer = pickle.dumps((methods, rows)), None
            with contextlib.suppress(IndexError):
                answer = self._exchange(self._idle.pop(), request)
            # An old one may have left for being idle.
            if answer is None:
                items = self._pickled()
                worker = start_worker("item_workers", shows_errors=True)
                answer = self._exchange(worker, items, request)
        if answer is None and len(rows) > 1:
            return [own for row in rows for own in self.ask(methods, [row])]
        if answer is None:
            raise RuntimeError(
                f"The process that read sample {rows[0]} ended with status {worker.returncode}."
            )
        if isinstance(answer, tuple):
            raise RuntimeError(answer[0]) from RuntimeError(f"In a worker process:\n{answer[1]}")
        return answer


def _leave_with(parent: int) -> None:
    """Even from the middle of a slow item."""
    while os.getppid() == parent:
        threading.Event().wait(0.5)
    os._exit(0)


def serve() -> None:
    """Takes the items from standard input, and then requests."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the user's code may print
    del sys.modules["dali_norm"]  # the stand-in, for that code may import the package itself
    threading.Thread(target=_leave_with, args=[os.getppid()], daemon=True).start()
    with contextlib.suppress(EOFError, BrokenPipeError):
        items = pickle.load(requests)
        while True:
            methods, rows = pickle.loads(pickle.load(requests))
            try:
                items = Items(**pickle.loads(items)) if isinstance(items, bytes) else items
                answer = cloudpickle.dumps([items.answer(methods, row) for row in rows])
            except Exception as error:
                answer = pickle.dumps((str(error), traceback.format_exc()))
            answers.write(answer)
            answers.flush()
            if not select.select([requests], [], [], _IDLE_SECONDS)[0]:
                break
    sys.stdout.flush()
    os._exit(0)
