"""The input step's threads."""

import functools
import queue
import threading
import weakref
from collections.abc import Callable, Sequence


class Threads:
    """Ctrl-C can leave a lock of `ThreadPoolExecutor` held, and its threads stuck for good."""

    def __init__(self, count: int) -> None:
        self.count, self._threads = count, list[threading.Thread]()
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        weakref.finalize(self, self._tasks.put, None)

    @staticmethod
    def _work(tasks: "queue.SimpleQueue[Callable[[], None] | None]") -> None:
        while task := tasks.get():
            task()
            del task  # it refers to the owner
        tasks.put(None)

    def submit(self, task: Callable[[], None]) -> None:
        if len(self._threads) < self.count:
            thread = threading.Thread(None, self._work, "dali_norm", [self._tasks], daemon=True)
            self._threads.append(thread)
            thread.start()
        self._tasks.put(task)

    def close(self) -> None:
        self._tasks.put(None)
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join()


class Tasks:
    """Some calls on those threads, to wait for together."""

    def __init__(self, threads: Threads, calls: Sequence[Callable[[], None]]) -> None:
        self._left, self._reports = len(calls), queue.SimpleQueue[Exception | None]()
        for call in calls:
            threads.submit(functools.partial(self._run, call))

    def _run(self, call: Callable[[], None]) -> None:
        try:
            call()
        except Exception as error:
            return self._reports.put(error)
        self._reports.put(None)

    def first_error(self) -> Exception | None:
        """Waits for them all."""
        errors, self._left = [self._reports.get() for _ in range(self._left)], 0
        return next(filter(None, errors), None)
