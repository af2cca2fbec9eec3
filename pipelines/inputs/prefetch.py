"""Gets each batch ready on threads, ahead of the graph. Most samples need no Python for that."""

import functools
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dali_norm._formats import UnusableFileError

from ..sources.fields import IMAGE, MASK
from ..sources.protocol import Fetched
from ..sources.skipping import Skipped
from ..sources.source import Source
from ..terminal import printable
from .cache import SampleCache
from .native import Decompression
from .reader import Part, SampleReader
from .routes import Route
from .threads import Tasks, Threads

_MOST_STAND_INS = 64
_MOST_FETCHED = 64  # at once, since closing waits for them, unless they are quick
_FETCH_SECONDS = 0.02  # in shorter fetches, the threads mostly take turns at the GIL
_MOST_PIXELS_AHEAD = 400_000_000  # so that large volumes take a gigabyte or two


class Order(NamedTuple):
    """A batch to load: indices into the source, and which of them only fill it up."""

    indices: np.ndarray
    padding: np.ndarray


@dataclass
class Load:
    """A batch that is ready for the graph, unless it has an `error`. A failed file has a stand-in.

    `requests` and `places` are by field, and the other dictionaries by position in the batch.
    """

    number: int
    indices: np.ndarray
    padding: np.ndarray
    rows: np.ndarray
    is_cached: np.ndarray
    routes: np.ndarray  # of the images
    requests: dict[str, np.ndarray] = field(default_factory=dict)
    places: dict[str, np.ndarray] = field(default_factory=dict)  # in the cache
    memory: list[object] = field(default_factory=list)  # that the requests point to
    decompression: Decompression | None = None
    looked_at: dict[int, Mapping[str, Part]] = field(default_factory=dict)
    failed: dict[int, Skipped] = field(default_factory=dict)
    error: Exception | None = None
    fills_cache: bool = False

    def decompress(self) -> None:
        """A thread that is given this keeps all that the requests point to alive."""
        assert self.decompression is not None
        self.decompression.run()

    def put(self, position: int, parts: Mapping[str, Part]) -> None:
        self.looked_at[position], self.routes[position] = parts, parts[IMAGE].route
        for name, part in parts.items():
            self.requests[name][position] = part.request[0]

    def originals(self) -> np.ndarray:
        """For each position, the first that has its sample."""
        _, firsts, samples = np.unique(self.indices, return_index=True, return_inverse=True)
        return firsts[samples]

    def repeat(self, positions: np.ndarray, originals: np.ndarray) -> None:
        for values in self.indices, self.routes, *self.requests.values():
            values[positions] = values[originals]
        pairs = list(zip(positions.tolist(), originals.tolist(), strict=True))
        self.looked_at |= {n: self.looked_at[own] for n, own in pairs if own in self.looked_at}
        self.failed |= {
            n: self.failed[own] for n, own in pairs if own in self.failed and n not in self.failed
        }


class Supply(NamedTuple):
    """What the input step is given. The graph keeps it, so it must not refer to its owner."""

    source: Source
    orders: Callable[[int], Order | None]  # the n-th batch, or None after the last
    threads: int
    pads: bool = False  # a file that fails, instead of raising
    cache: SampleCache | None = None
    has_repeats: bool = False  # a batch has several copies of a sample, to be decoded once


class Prefetcher:
    """With `trusts_stamps` a file whose stamp is the scan's needs no look from Python.

    If the graph `copies` an image to its repeats, they start empty.
    """

    def __init__(
        self, supply: Supply, reader: SampleReader, trusts_stamps: bool, copies: bool
    ) -> None:
        self._source, self._orders, threads, self._pads, self._cache, self._has_repeats = supply
        self._copies = copies
        self._reader, self._trusts_stamps, self._is_closed = reader, trusts_stamps, False
        self._is_cached = self._cache.holds if self._cache else np.zeros(len(self._source), bool)
        self._threads, self._rows = Threads(threads), self._source.row_array
        self._loads: dict[int, Load | None] = {}
        self._under_way: dict[int, Tasks] = {}
        self._spare: list[np.ndarray] = []
        self._most_ahead = max(_MOST_PIXELS_AHEAD // self._source.contents.most_pixels, 1)
        self._share = 1  # the fewest samples that are worth a thread

    def load(self, number: int) -> Load | None:
        """Waits for that batch, and starts on enough of the next to keep the threads busy."""
        if number in self._loads and number not in self._under_way:
            return self._loads[number]
        if (load := self._begun(number)) is None:
            return None
        samples = min(self._threads.count * min(self._share, len(load.rows)), self._most_ahead)
        for ahead in range(-(-samples // len(load.rows))):
            self._begun(number + 1 + ahead)
        load.error = self._under_way.pop(number).first_error()
        try:
            self._finish(load)
        except Exception as error:  # it waits until its batch is due, so earlier ones are delivered
            load.error = error
        return load

    def delivered(self, number: int) -> None:
        load = self._loads.pop(number)
        assert load is not None
        if load.decompression:
            self._spare.append(load.decompression.buffer)
        if self._cache:
            self._cache.keep(load.indices, load.places)

    def close(self) -> None:
        self._is_closed = True
        for load in self._loads.values():
            if load and load.decompression:
                load.decompression.cancel()
        self._threads.close()
        self._loads.clear()
        self._spare.clear()

    def _begun(self, number: int) -> Load | None:
        if number in self._loads:
            return self._loads[number]
        if (order := self._orders(number)) is None:
            return self._loads.setdefault(number)
        rows, is_cached = self._rows[order.indices].astype(np.int64), self._is_cached[order.indices]
        load = self._loads[number] = Load(number, *order, rows, is_cached, np.zeros(len(rows), int))
        load.requests = {name: self._reader.requests(name, rows) for name in self._reader.routes}
        self._under_way[number] = Tasks(self._threads, [] if is_cached.all() else self._calls(load))
        return load

    def _calls(self, load: Load) -> list[Callable[[], None]]:
        needs_look = np.full(len(load.rows), not self._trusts_stamps)
        routes = {n: own.of(load.requests[n], load.rows) for n, own in self._reader.routes.items()}
        for name, requests in load.requests.items():
            if self._trusts_stamps and self._source.is_located:
                load.memory.append(self._source.locate(name, load.rows, requests))
            needs_look |= (requests["stamp"][:, 0] == 0) | (routes[name] == Route.PYTHON)
        if MASK in routes:
            axes = self._reader.mask_axes
            images, masks = (load.requests[name]["shape"] for name in (IMAGE, MASK))
            needs_look |= (images[:, axes] != masks[:, : len(axes)]).any(axis=1)
        is_read = ~load.is_cached & ~self._is_repeat(load)
        is_plain, load.routes = ~needs_look & is_read, routes[IMAGE]
        is_compressed = {n: is_plain & (own == Route.COMPRESSED) for n, own in routes.items()}
        if not self._source.is_located:
            fetch = functools.partial(self._fetch, load, is_plain, is_compressed)
            return self._shared_out(fetch, np.flatnonzero(is_read))
        chosen = [(load.requests[n], np.flatnonzero(own)) for n, own in is_compressed.items()]
        calls = self._looks(load, np.flatnonzero(needs_look & is_read).tolist())
        if any(len(positions) for _, positions in chosen):
            load.decompression = work = Decompression(chosen, self._spare)
            calls += [load.decompress] * min(self._threads.count, work.count)
        return calls

    def _is_repeat(self, load: Load) -> np.ndarray:
        places = np.arange(len(load.rows))
        return places != (load.originals() if self._has_repeats else places)

    def _shared_out(self, work: Callable[[Any], None], positions: Any) -> list[Callable[[], None]]:
        parts = min(self._threads.count, -(-len(positions) // self._share))
        return [functools.partial(work, positions[n::parts]) for n in range(parts)]

    def _looks(self, load: Load, positions: Sequence[int]) -> list[Callable[[], None]]:
        return self._shared_out(functools.partial(self._look, load, {}), positions)

    def _look(self, load: Load, files: Mapping[int, Fetched], positions: Iterable[int]) -> None:
        for position in positions:
            index = int(load.indices[position])
            try:
                if not self._is_closed and not self._is_cached[index]:
                    row = int(self._rows[index])
                    load.put(position, self._reader.sample(row, files.get(position)))
            except UnusableFileError as error:
                load.failed[position] = Skipped(self._source.name(index), str(error))

    def _fetch(
        self,
        load: Load,
        is_plain: np.ndarray,
        is_compressed: Mapping[str, np.ndarray],
        positions: np.ndarray,
    ) -> None:
        """From a source that must be asked for its files. Python sees only their stamps."""
        size = max(_MOST_FETCHED, self._share)
        for first in range(0, len(positions), size):
            if self._is_closed:
                return
            at, start = positions[first : first + size], time.perf_counter()
            bundle = self._source.bundle(list(load.requests), load.rows[at].tolist())
            load.memory.append(bundle.data)
            is_known = is_plain[at]
            for name, requests in load.requests.items():
                requests["file"][at] = bundle.data.ctypes.data + bundle.starts[name]
                is_known &= (requests["stamp"][at] == bundle.stamps[name]).all(axis=1)
            others, known = set(at[~is_known].tolist()), at[is_known]
            chosen = [(load.requests[n], known[own[known]]) for n, own in is_compressed.items()]
            if any(len(own) for _, own in chosen):
                (work := Decompression(chosen, [])).run()
                load.memory.append(work.buffer)
                others |= work.failures()
            files = {own: bundle.files(int(at.searchsorted(own))) for own in others}
            self._look(load, files, sorted(others))
            quick = int(len(at) * _FETCH_SECONDS / (time.perf_counter() - start))
            self._share = max(min(quick, self._most_ahead // self._threads.count), 1)

    def _finish(self, load: Load) -> None:
        if load.decompression and not load.error:
            again = self._looks(load, sorted(load.decompression.failures()))
            load.error = Tasks(self._threads, again).first_error()
        if load.error:
            return
        if len(repeats := np.flatnonzero(self._is_repeat(load))):
            load.repeat(repeats, load.originals()[repeats])
        load.failed = {
            n: why for n, why in load.failed.items() if not self._is_cached[load.indices[n]]
        }
        if load.failed and not (self._pads and self._pad(load)):
            path, reason = map(printable, load.failed[min(load.failed)])
            raise ValueError(
                f"{path} is unusable ({reason}). Either the scan was off or the file has changed "
                "since."
            )
        load.rows = self._rows[load.indices].astype(np.int64)
        load.is_cached = self._is_cached[load.indices]
        if self._cache:
            load.places = self._cache.places(load.indices, load.requests)
            load.fills_cache = self._cache.awaits(load.indices)
            load.routes[load.is_cached] = Route.VALUES
            for requests in load.requests.values():  # they become empty
                requests["shape"][load.is_cached] = 0
        if self._copies:
            is_repeat = self._is_repeat(load)
            load.routes[is_repeat], load.requests[IMAGE]["shape"][is_repeat] = Route.VALUES, 0

    def _pad(self, load: Load) -> bool:
        """Returns whether there is a sample to stand in."""
        good = next((n for n in range(len(load.rows)) if n not in load.failed), 0)
        if good in load.failed and not self._put_stand_in(load, good):
            return False
        failed = np.array(list(load.failed))
        load.padding[failed] = True
        load.repeat(failed[failed != good], np.full(np.count_nonzero(failed != good), good))
        return True

    def _put_stand_in(self, load: Load, position: int) -> bool:
        for index in range(0, len(self._source), -(-len(self._source) // _MOST_STAND_INS)):
            try:
                if not self._is_cached[index]:
                    # The scan's word is not enough: the graph would fail on it in every batch.
                    self._reader.reconsider([int(self._rows[index])], False)
                    load.put(position, self._reader.sample(int(self._rows[index])))
            except UnusableFileError:
                continue
            load.indices[position] = index
            return True
        return False
