"""Gets each batch ready on threads, ahead of the graph."""

import functools
import queue
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dali_norm._formats import UnusableFileError

from ..sources.fields import IMAGE
from ..sources.skipping import Skipped
from ..sources.source import Source
from ..terminal import printable
from .cache import ImageCache
from .reader import Sample, SampleReader

_MOST_STAND_INS = 64


class Order(NamedTuple):
    """A batch to load: indices into the source, and which of them only fill it up."""

    indices: np.ndarray
    padding: np.ndarray


@dataclass
class Load:
    """A batch that is ready for DALI, unless it has an `error`. A failed file has a stand-in.

    The dictionaries are by position in the batch.
    """

    indices: np.ndarray
    padding: np.ndarray
    rows: np.ndarray
    is_cached: np.ndarray
    stamps: np.ndarray  # that the files must still have when DALI reads them, or 0 for any
    samples: dict[int, Sample] = field(default_factory=dict)  # those that the threads looked at
    failed: dict[int, Skipped] = field(default_factory=dict)
    error: Exception | None = None

    def decoded(self) -> dict[int, np.ndarray]:
        return {n: sample.values for n, sample in self.samples.items() if sample.values is not None}


class _Threads:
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


class Supply(NamedTuple):
    """What the input step is given. The graph keeps it, so it must not refer to its owner."""

    source: Source
    orders: Callable[[int], Order | None]  # the n-th batch, or None after the last
    threads: int
    pads: bool = False  # a file that fails, instead of raising
    cache: ImageCache | None = None


class Prefetcher:
    """With `trusts_stamps` DALI fails on a changed file, so the threads need not look."""

    def __init__(self, supply: Supply, reader: SampleReader, trusts_stamps: bool) -> None:
        self._source, self._orders, threads, self._pads, cache = supply
        self._reader, self._has_masks = reader, self._source.masks is not None
        self._trusts_stamps = trusts_stamps and not self._has_masks
        self._is_cached = np.zeros(len(self._source), bool) if cache is None else cache.holds
        self._threads, self._rows = _Threads(threads), np.array(self._source.rows, np.int64)
        self._loads: dict[int, Load | None] = {}
        # Of the loads under way: how many parts each has, and where those report.
        self._parts: dict[int, tuple[int, queue.SimpleQueue[Exception | None]]] = {}
        self._is_closed = False

    def load(self, number: int) -> Load | None:
        """Waits for that batch, and starts on the next."""
        for ahead in number, number + 1:
            if ahead not in self._loads:
                order = self._orders(ahead)
                self._loads[ahead] = None if order is None else self._begin(ahead, order)
        load = self._loads[number]
        if load is not None and number in self._parts:
            parts, reports = self._parts.pop(number)
            load.error = next(filter(None, [reports.get() for _ in range(parts)]), None)
            self._finish(load)
        return load

    def forget(self, number: int) -> None:
        del self._loads[number]

    def close(self) -> None:
        self._is_closed = True
        self._threads.close()
        self._loads.clear()

    def _begin(self, number: int, order: Order) -> Load:
        rows, scan = self._rows[order.indices], self._source.scan[IMAGE]
        stamps = scan.stamps[rows] * (scan.dali_decodes[rows, None] & self._trusts_stamps)
        load = Load(*order, rows, self._is_cached[order.indices], stamps)
        positions = np.flatnonzero((~load.is_cached & (stamps[:, 0] == 0)) | self._has_masks)
        parts = min(self._threads.count, len(positions))
        self._parts[number] = _, reports = parts, queue.SimpleQueue[Exception | None]()
        for first in range(parts):
            part = positions[first::parts].tolist()
            self._threads.submit(functools.partial(self._fill, load, part, reports.put))
        return load

    def _sample(self, index: int) -> Sample:
        return self._reader.sample(int(self._rows[index]), self._is_cached[index])

    def _fill(
        self, load: Load, positions: list[int], report: Callable[[Exception | None], None]
    ) -> None:
        for position in positions:
            index = int(load.indices[position])
            try:
                load.samples[position] = Sample() if self._is_closed else self._sample(index)
            except UnusableFileError as error:
                load.failed[position] = Skipped(self._source.files[index], str(error))
            except Exception as error:
                return report(error)
        report(None)

    def _finish(self, load: Load) -> None:
        """An error waits until its batch is due, so that the earlier ones are delivered."""
        stand_in = None
        if load.failed and self._pads and not load.error:
            try:
                stand_in = self._stand_in(load)
            except Exception as error:
                load.error = error
        if load.failed and stand_in is None:
            path, reason = map(printable, load.failed[min(load.failed)])
            load.error = load.error or ValueError(
                f"{path} is unusable ({reason}). Either the scan was off or the file has changed "
                "since."
            )
        elif stand_in is not None:
            for position in load.failed:
                load.indices[position], load.samples[position] = stand_in
                load.padding[position] = True
        load.rows, load.is_cached = self._rows[load.indices], self._is_cached[load.indices]

    def _stand_in(self, load: Load) -> tuple[int, Sample] | None:
        for position, index in enumerate(load.indices.tolist()):
            if position not in load.failed:
                return index, load.samples.get(position, Sample())
        for index in range(0, len(self._source), -(-len(self._source) // _MOST_STAND_INS)):
            try:
                # The scan's word is not enough: DALI would fail on it in every batch.
                self._reader.reconsider([self._source.rows[index]], False)
                return index, self._sample(index)
            except UnusableFileError:
                continue
        return None
