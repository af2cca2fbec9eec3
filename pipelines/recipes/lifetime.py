"""Shuts pipelines down where that is safe.

The garbage collector may run on any thread. On one of DALI's own, shutting down aborts or hangs,
and so it does in a forked child, which lacks those threads.
"""

import contextlib
import ctypes
import os
import threading
import weakref

from nvidia.dali import Pipeline

_open: set[Pipeline] = set()  # keeps them from the collector
_abandoned: list[Pipeline] = []


def shut_down_abandoned() -> None:
    """Call it from a thread of the user's."""
    with contextlib.suppress(IndexError):
        while True:
            pipeline = _abandoned.pop()
            pipeline._shutdown()
            _open.discard(pipeline)


def _abandon(pipeline: Pipeline, creator: int) -> None:
    _abandoned.append(pipeline)
    if threading.get_ident() in (creator, threading.main_thread().ident):
        shut_down_abandoned()


def tie(pipeline: Pipeline, owner: object) -> weakref.finalize:
    """The pipeline ends with its owner, or when the result is called."""
    _open.add(pipeline)
    return weakref.finalize(owner, _abandon, pipeline, threading.get_ident())


def _leak_inherited() -> None:
    for pipeline in _open:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(pipeline._pipe))
        pipeline._pipe = None


os.register_at_fork(after_in_child=_leak_inherited)
