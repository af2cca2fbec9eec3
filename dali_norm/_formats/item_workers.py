"""Processes that read a user's data set, since its code may be slow and hold the GIL."""

import contextlib
import os
import pickle
import select
import socket
import struct
import sys
import threading
import traceback
import weakref
from collections.abc import Sequence
from typing import Any, TypeAlias

import cloudpickle
import numpy as np

from .bundles import Bundle
from .items import Items
from .workers import start_worker

_IDLE_SECONDS = 120
_SIZES = struct.Struct("2q")  # of a reply's pickle, and of the bytes that follow it
Reply: TypeAlias = tuple[Any, np.ndarray]


class _Worker:
    """It replies on a socket. From a pipe, each 64 kB would have to wait for the GIL."""

    def __init__(self) -> None:
        self._replies, theirs = socket.socketpair()
        with theirs:
            for end in self._replies, theirs:
                end.setblocking(True)  # whatever the user's default timeout
            self.process: Any = start_worker("item_workers", theirs.fileno(), shows_errors=True)

    def _received(self, size: int) -> np.ndarray:
        rest = (data := np.empty(size, np.uint8)).data
        while rest:
            if not (count := self._replies.recv_into(rest, 0, socket.MSG_WAITALL)):
                raise EOFError
            rest = rest[count:]
        return data

    def exchange(self, *messages: bytes) -> Reply:
        for message in messages:
            pickle.dump(message, self.process.stdin)
        self.process.stdin.flush()
        head, tail = _SIZES.unpack(self._received(_SIZES.size).data)
        data = self._received(head + tail)
        return pickle.loads(data[:head].data), data[head:]

    def stop(self) -> None:
        with contextlib.suppress(BrokenPipeError), self._replies, self.process:
            self.process.kill()


def _stop(workers: list[_Worker], creator: int) -> None:
    while workers and os.getpid() == creator:
        workers.pop().stop()


class ItemWorkers:
    """Up to `count` start as they are needed, and end when idle, or with this object or process."""

    def __init__(self, items: Items, count: int) -> None:
        self._items, self.count, self._process = items, count, os.getpid()
        self._turns, self._idle = threading.Semaphore(max(count, 1)), list[_Worker]()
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

    def _exchange(self, worker: _Worker, *messages: bytes) -> Reply | None:
        """None if it has ended."""
        try:
            reply = worker.exchange(*messages)
        except BaseException as error:
            worker.stop()
            if isinstance(error, EOFError | BrokenPipeError):
                return None
            raise
        self._idle.append(worker)
        return reply

    def _turn(self) -> threading.Semaphore:
        if self._process != os.getpid():  # a fork shares its parent's workers
            self.__init__(self._items, self.count)  # type: ignore[misc]
        return self._turns

    def _reply(self, methods: Sequence[str] | None, rows: Sequence[int]) -> Reply | None:
        """None if one of several rows ends the worker."""
        request, reply = pickle.dumps((methods, rows)), None
        with self._turn():
            with contextlib.suppress(IndexError):
                reply = self._exchange(self._idle.pop(), request)
            # An old one may have left for being idle.
            if reply is None:
                items = self._pickled()
                reply = self._exchange(worker := _Worker(), items, request)
        if reply is None and len(rows) == 1:
            status = worker.process.returncode
            raise RuntimeError(
                f"The process that read sample {rows[0]} ended with status {status}."
            )
        if reply and isinstance(reply[0], tuple):
            message, trace = reply[0]
            raise RuntimeError(message) from RuntimeError(f"In a worker process:\n{trace}")
        return reply

    def ask(self, methods: Sequence[str], rows: Sequence[int]) -> list[Any]:
        """`Items.answer` for each row. Any number of threads may call it."""
        if not self.count:
            with self._turn():
                return [self._items.answer(methods, row) for row in rows]
        if reply := self._reply(methods, rows):
            return reply[0]
        return [own for row in rows for own in self.ask(methods, [row])]

    def bundle(self, rows: Sequence[int]) -> Bundle | None:
        """`Items.bundle`, if a worker gives it."""
        reply = self._reply(None, rows) if self.count else None
        return reply and Bundle(reply[1], *reply[0])


def _leave_with(parent: int) -> None:
    """Even from the middle of a slow item."""
    while os.getppid() == parent:
        threading.Event().wait(0.5)
    os._exit(0)


def _answer(items: Items, methods: Sequence[str] | None, rows: Sequence[int]) -> tuple[bytes, Any]:
    if methods is not None:
        return cloudpickle.dumps([items.answer(methods, row) for row in rows]), b""
    data, *rest = items.bundle(rows)
    return pickle.dumps(rest), data


def serve() -> None:
    """Takes the items from standard input, and then requests."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the user's code may print
    del sys.modules["dali_norm"]  # the stand-in, for that code may import the package itself
    threading.Thread(target=_leave_with, args=[os.getppid()], daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        items = pickle.load(requests)
        while True:
            request = pickle.loads(pickle.load(requests))
            try:
                items = Items(**pickle.loads(items)) if isinstance(items, bytes) else items
                head, tail = _answer(items, *request)
            except Exception as error:
                head, tail = pickle.dumps((str(error), traceback.format_exc())), b""
            replies.writelines([_SIZES.pack(len(head), len(tail)), head, tail])
            replies.flush()
            if not select.select([requests], [], [], _IDLE_SECONDS)[0]:
                break
    sys.stdout.flush()
    os._exit(0)
