"""Gives a graph its inputs: paths, labels, and the values of the files that DALI cannot decode."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from dali_norm._formats import UnusableFileError

from ..runtime import file_names
from .image_cache import ImageCache
from .kinds import JPEG_EXTENSIONS
from .labels import padding_for
from .scan import Skipped, mask_mismatch
from .source import Source, unusable_now

_MOST_STAND_INS = 64


class Order(NamedTuple):
    """A batch to load: indices into the source, and which of them only fill it up."""

    indices: np.ndarray
    padding: np.ndarray


class _Sample(NamedTuple):
    values: np.ndarray | None = None  # None where DALI decodes the file, or the cache has it
    mask: np.ndarray | None = None


@dataclass
class Load:
    """A batch that is ready for DALI, unless it has an `error`. A failed file has a stand-in.

    The dictionaries are by place in the batch.
    """

    order: Order
    files: np.ndarray  # indices into the source
    is_cached: np.ndarray
    samples: dict[int, _Sample] = field(default_factory=dict)  # those that the threads looked at
    failed: dict[int, Skipped] = field(default_factory=dict)
    error: Exception | None = None
    work: list[Future[None]] | None = None  # until it is done

    def decoded(self) -> dict[int, np.ndarray]:
        return {place: x for place, (x, _) in self.samples.items() if x is not None}


class Feed:
    """`orders` gives the n-th batch, or None after the last. Threads load ahead of the graph.

    With a cache, the graph reads and decodes only the samples that `uncached` leaves. Once the
    cache is complete, a new graph has no such operators.

    Attributes:
        fresh_images: Those samples once decoded, for the cache.
    """

    def __init__(
        self,
        source: Source,
        orders: Callable[[int], Order | None],
        threads: int,
        pads: bool,
        cache: ImageCache | None = None,
    ) -> None:
        self._source, self._orders, self._threads, self._pads = source, orders, threads, pads
        self._pool = ThreadPoolExecutor(threads, "dali_norm")
        self._labels = source.label_array
        self.label_type = types.to_dali_type(self._labels.dtype)
        self._loads: dict[int, Load | None] = {}
        self._convert: Callable[[np.ndarray], np.ndarray] | None = None
        self._reads_masks = False
        self._cache = cache
        self._cache_holds = np.zeros(len(source), bool) if cache is None else cache.holds
        self.fresh_images: DataNode | None = None

    @functools.cached_property
    def has_jpegs(self) -> bool:
        """By their names, which is enough for a choice that only changes the speed."""
        return any(file.lower().endswith(JPEG_EXTENSIONS) for file in self._source.files)

    def _node(self, values_of: Callable[[Load], Any], **form: Any) -> DataNode:
        def batch(iteration: int) -> Any:
            load = self.load(iteration)
            if load is None or load.error is not None:
                raise StopIteration
            return values_of(load)

        return fn.external_source(batch, **form)

    def paths(self, files: Sequence[str]) -> DataNode:
        """Each sample's item of `files`, such as the source's files or its masks."""

        def paths_of(load: Load) -> Any:
            if load.is_cached.all():
                return np.empty((len(load.files), 0), np.uint8)
            return file_names(self._source.absolute(files[file]) for file in load.files.tolist())

        return self._node(paths_of, dtype=types.UINT8, ndim=1)

    def labels(self) -> DataNode:
        def labels_of(load: Load) -> np.ndarray:
            labels = self._labels[load.order.indices]
            labels[load.order.padding] = padding_for(labels)
            return labels

        return self._node(labels_of, dtype=self.label_type)

    def is_padding(self) -> DataNode:
        return self._node(lambda load: load.order.padding)

    def masks(self, layout: str) -> DataNode:
        def masks_of(load: Load) -> list[np.ndarray | None]:
            return [load.samples[place].mask for place in range(len(load.files))]

        self._reads_masks = True
        return self._node(masks_of, dtype=types.INT32, layout=layout)

    def is_plain(self) -> DataNode:
        def flags_of(load: Load) -> np.ndarray:
            flags = np.ones(len(load.files), bool)
            flags[list(load.decoded())] = False
            return flags

        return self.uncached(self._node(flags_of))

    def decoded(
        self, convert: Callable[[np.ndarray], np.ndarray], dtype: types.DALIDataType, layout: str
    ) -> DataNode:
        """The values of the files that are not plain. `convert` gives them `dtype`."""
        self._convert, nothing = convert, _empty_image(dtype, layout)

        def values_of(load: Load) -> Any:
            if values := load.decoded():
                return [values.get(place, nothing) for place in range(len(load.files))]
            return np.empty((len(load.files), *nothing.shape), nothing.dtype)

        return self.uncached(self._node(values_of, dtype=dtype, layout=layout))

    @functools.cached_property
    def _is_cached(self) -> DataNode:
        return self._node(lambda load: load.is_cached)

    def uncached(self, node: DataNode) -> DataNode:
        if self._cache is None:
            return node
        return fn._conditional.split(node, predicate=self._is_cached)[1]

    def with_cached(self, images: DataNode, dtype: types.DALIDataType, layout: str) -> DataNode:
        """The whole batch, given the images of the uncached samples."""
        if self._cache is None:
            return images
        cache, form = self._cache, _empty_image(dtype, layout)

        def source(values_of: Callable[[np.ndarray], Any], **options: Any) -> DataNode:
            node = self._node(lambda load: values_of(load.files), **options)
            if cache.is_complete:
                return node
            return fn._conditional.split(node, predicate=self._is_cached)[0]

        if cache.is_complete:
            return cache.node(source, form, layout)
        self.fresh_images = images
        return fn._conditional.merge(
            cache.node(source, form, layout), images, predicate=self._is_cached
        )

    def load(self, number: int) -> Load | None:
        """Waits for that batch, and starts on the next."""
        for ahead in number, number + 1:
            if ahead not in self._loads:
                order = self._orders(ahead)
                self._loads[ahead] = None if order is None else self._begin(order)
        load = self._loads[number]
        if load is not None and load.work is not None:
            self._finish(load, load.work)
        return load

    def forget(self, number: int) -> None:
        del self._loads[number]

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _begin(self, order: Order) -> Load:
        source, plain = self._source, self._source.catalog.findings.plain
        load = Load(order, order.indices.copy(), self._cache_holds[order.indices])
        files = load.files.tolist()
        places = [
            place
            for place in np.flatnonzero(~load.is_cached | self._reads_masks).tolist()
            if self._reads_masks or source.absolute(source.files[files[place]]) not in plain
        ]
        load.work = [
            self._pool.submit(self._fill, load, places[first :: self._threads])
            for first in range(min(self._threads, len(places)))
        ]
        return load

    def _fill(self, load: Load, places: list[int]) -> None:
        for place in places:
            index = int(load.files[place])
            try:
                load.samples[place] = self._sample(index)
            except UnusableFileError as error:
                load.failed[place] = Skipped(self._source.files[index], str(error))

    def _sample(self, index: int) -> _Sample:
        source, catalog = self._source, self._source.catalog
        path, values, mask, shape = source.absolute(source.files[index]), None, None, None
        if self._cache is not None and self._cache.holds[index]:
            shape = self._cache.shape_of(index)
        elif not catalog.is_plain(path) and self._convert is not None:
            values = np.ascontiguousarray(self._convert(catalog.read(path)))
            shape = values.shape
        if self._reads_masks and source.masks is not None:
            mask_path = source.absolute(source.masks[index])
            mask = np.ascontiguousarray(catalog.read_mask(mask_path))
            if reason := mask_mismatch(catalog.kind, shape or catalog.shape_of(path), mask.shape):
                raise UnusableFileError(f"its mask {mask_path}: {reason}")
        return _Sample(values, mask)

    def _finish(self, load: Load, work: list[Future[None]]) -> None:
        """An error waits until its batch is due, so that the earlier ones are delivered."""
        try:
            for part in work:
                part.result()
            stand_in = self._stand_in(load) if load.failed and self._pads else None
        except Exception as error:
            load.error, stand_in = error, None
        load.work = None
        if load.failed and stand_in is None:
            load.error = load.error or unusable_now(load.failed[min(load.failed)])
        elif stand_in is not None:
            for place in load.failed:
                (load.files[place], load.samples[place]), load.order.padding[place] = stand_in, True
        load.is_cached = self._cache_holds[load.files]

    def _stand_in(self, load: Load) -> tuple[int, _Sample] | None:
        for place, index in enumerate(load.files.tolist()):
            if place not in load.failed:
                return index, load.samples.get(place, _Sample())
        for index in range(0, len(self._source), -(-len(self._source) // _MOST_STAND_INS)):
            try:
                # The scan's word is not enough: DALI would fail on it in every batch.
                self._source.catalog.reconsider(
                    [self._source.absolute(self._source.files[index])], False
                )
                return index, self._sample(index)
            except UnusableFileError:
                continue
        return None


def _empty_image(dtype: types.DALIDataType, layout: str) -> np.ndarray:
    return np.empty((0,) * len(layout), types.to_numpy_type(dtype))
