"""Shuts pipelines down where that is safe.

The garbage collector may run on any thread. On one of DALI's own, shutting down aborts or hangs,
and so it does in a forked child, which lacks those threads.
"""

import os
import threading
import weakref

from nvidia.dali import Pipeline

from dali_norm import _dali

# Keeps them from the collector. Each leaves only once it is shut down, in case of Ctrl-C.
_open: set[Pipeline] = set()
_abandoned: set[Pipeline] = set()
_lock = threading.RLock()


def shut_down(*pipelines: Pipeline) -> None:
    """Those, and any that have lost their owner. Call it from a thread of the user's."""
    with _lock:
        for pipeline in *pipelines, *_abandoned.copy():
            _dali.shut_down(pipeline)
            _open.discard(pipeline)
            _abandoned.discard(pipeline)


def _abandon(weak: "weakref.ref[Pipeline]", creator: int) -> None:
    if (pipeline := weak()) in _open:
        _abandoned.add(pipeline)
        if threading.get_ident() in (creator, threading.main_thread().ident):
            shut_down()


def tie(pipeline: Pipeline, owner: object) -> None:
    """The pipeline ends with its owner, at the latest."""
    weakref.finalize(owner, _abandon, weakref.ref(pipeline), threading.get_ident())
    _open.add(pipeline)


def _leak_inherited() -> None:
    for pipeline in _open:
        _dali.leak(pipeline)


os.register_at_fork(after_in_child=_leak_inherited)
