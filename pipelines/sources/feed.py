"""Gives a graph its inputs: paths, labels, and the values of the files that DALI cannot decode."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from dali_norm._formats import UnusableFileError

from ..runtime import file_names
from .image_cache import ImageCache, Tensor
from .labels import padding_for
from .scan import Skipped, mask_mismatch
from .source import Source, unusable_now

_MOST_STAND_INS = 64


class Order(NamedTuple):
    """A batch to load: indices into the source, and which of them only fill it up."""

    indices: np.ndarray
    padding: np.ndarray


class _Sample(NamedTuple):
    file: int  # its index in the source
    values: np.ndarray | Tensor | None = None  # None where DALI decodes the file
    mask: np.ndarray | None = None


def _shape_of(values: np.ndarray | Tensor) -> tuple[int, ...]:
    return values.shape if isinstance(values, np.ndarray) else tuple(values.shape())


@dataclass
class Load:
    """A batch that is ready for DALI, unless it has an `error`. A failed file has a stand-in."""

    order: Order
    samples: list[_Sample]
    failed: dict[int, Skipped] = field(default_factory=dict)  # by place in the batch
    error: Exception | None = None
    work: list[Future[None]] = field(default_factory=list)
    is_finished: bool = False


class Feed:
    """`orders` gives the n-th batch, or None after the last. Threads load ahead of the graph."""

    def __init__(
        self,
        source: Source,
        orders: Callable[[int], Order | None],
        threads: int,
        pads: bool,
        cache: ImageCache | None = None,
    ) -> None:
        self._source, self._orders, self._threads, self._pads = source, orders, threads, pads
        self.cache, self._cached = cache, {} if cache is None else cache.images
        self.decoded_node: DataNode | None = None  # what the cache is filled from
        self._is_plain: DataNode | None = None
        self._pool = ThreadPoolExecutor(threads, "dali_norm")
        self._labels = source.label_array
        self._loads: dict[int, Load | None] = {}
        self._first_iteration: int | None = None
        self._convert: Callable[[np.ndarray], np.ndarray] | None = None
        self._reads_masks = False

    def _node(self, values_of: Callable[[Load], Any], **form: Any) -> DataNode:
        def batch(iteration: int) -> Any:
            # A restored pipeline goes on counting from its checkpoint.
            if self._first_iteration is None:
                self._first_iteration = iteration
            load = self.load(iteration - self._first_iteration)
            if load is None or load.error is not None:
                raise StopIteration
            return values_of(load)

        return fn.external_source(batch, **form)

    def paths(self, files: Sequence[str]) -> DataNode:
        """Each sample's item of `files`, such as the source's files or its masks."""
        absolute = self._source.absolute

        def paths_of(load: Load) -> Any:
            if self._cached and all(sample.values is not None for sample in load.samples):
                return np.empty((len(load.samples), 0), np.uint8)  # none will be read
            return file_names(absolute(files[sample.file]) for sample in load.samples)

        return self._node(paths_of, dtype=types.UINT8, ndim=1)

    def labels(self) -> DataNode:
        def labels_of(load: Load) -> np.ndarray:
            labels = self._labels[load.order.indices]
            labels[load.order.padding] = padding_for(labels)
            return labels

        return self._node(labels_of, dtype=types.to_dali_type(self._labels.dtype))

    def masks(self, layout: str) -> DataNode:
        self._reads_masks = True
        return self._node(
            lambda load: [sample.mask for sample in load.samples], dtype=types.INT32, layout=layout
        )

    def is_plain(self) -> DataNode:
        if self._is_plain is None:
            self._is_plain = self._node(
                lambda load: np.array([sample.values is None for sample in load.samples])
            )
        return self._is_plain

    def to_be_cached(self, decoded: DataNode) -> DataNode:
        self.decoded_node = decoded
        return decoded

    def decoded(
        self, convert: Callable[[np.ndarray], np.ndarray], dtype: types.DALIDataType, layout: str
    ) -> DataNode:
        """The values of the files that are not plain. `convert` gives them `dtype`."""
        self._convert = convert
        nothing = np.empty((0,) * len(layout), types.to_numpy_type(dtype))
        if self.cache is not None:
            return self._cached_or_decoded(self.cache, nothing, dtype, layout)

        def values_of(load: Load) -> Any:
            if all(sample.values is None for sample in load.samples):
                return np.empty((len(load.samples), *nothing.shape), nothing.dtype)
            return [nothing if sample.values is None else sample.values for sample in load.samples]

        return self._node(values_of, dtype=dtype, layout=layout)

    def _cached_or_decoded(
        self, cache: ImageCache, nothing: np.ndarray, dtype: types.DALIDataType, layout: str
    ) -> DataNode:
        def values_of(load: Load) -> Any:
            empty = cache.on_device(nothing, layout)
            images = [empty if sample.values is None else sample.values for sample in load.samples]
            return cache.batch_of(
                [cache.on_device(x, layout) if isinstance(x, np.ndarray) else x for x in images],
                copies=False,
            )

        return self._node(
            values_of, dtype=dtype, ndim=len(layout), device=cache.device, no_copy=True
        )

    def load(self, number: int) -> Load | None:
        """Waits for that batch, and starts on the next."""
        for ahead in number, number + 1:
            if ahead not in self._loads:
                order = self._orders(ahead)
                self._loads[ahead] = None if order is None else self._begin(order)
        load = self._loads[number]
        if load is not None and not load.is_finished:
            self._finish(load)
        return load

    def forget(self, number: int) -> None:
        del self._loads[number]

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _begin(self, order: Order) -> Load:
        source = self._source
        load = Load(order, [_Sample(i, self._cached.get(i)) for i in order.indices.tolist()])
        plain = source.catalog.findings.plain
        places = [
            place
            for place, (index, cached, _) in enumerate(load.samples)
            if self._reads_masks
            or (cached is None and source.absolute(source.files[index]) not in plain)
        ]
        load.work = [
            self._pool.submit(self._fill, load, places[first :: self._threads])
            for first in range(min(self._threads, len(places)))
        ]
        return load

    def _fill(self, load: Load, places: list[int]) -> None:
        for place in places:
            index = load.samples[place].file
            try:
                load.samples[place] = self._sample(index)
            except UnusableFileError as error:
                load.failed[place] = Skipped(self._source.files[index], str(error))

    def _sample(self, index: int) -> _Sample:
        source, catalog = self._source, self._source.catalog
        path, values, mask = source.absolute(source.files[index]), self._cached.get(index), None
        if values is None and not catalog.is_plain(path) and self._convert is not None:
            values = np.ascontiguousarray(self._convert(catalog.read(path)))
        if self._reads_masks and source.masks is not None:
            mask_path = source.absolute(source.masks[index])
            mask = np.ascontiguousarray(catalog.read_mask(mask_path))
            shape = catalog.shape_of(path) if values is None else _shape_of(values)
            if reason := mask_mismatch(catalog.kind, shape, mask.shape):
                raise UnusableFileError(f"its mask {mask_path}: {reason}")
        return _Sample(index, values, mask)

    def _finish(self, load: Load) -> None:
        """An error waits until its batch is due, so that the earlier ones are delivered."""
        try:
            for work in load.work:
                work.result()
            stand_in = self._stand_in(load) if load.failed and self._pads else None
        except Exception as error:
            load.error, stand_in = error, None
        load.work, load.is_finished = [], True
        for place, (index, values, mask) in enumerate(load.samples if self._cached else ()):
            if values is None and index in self._cached:  # since the load began
                load.samples[place] = _Sample(index, self._cached[index], mask)
        if load.failed and stand_in is None:
            load.error = load.error or unusable_now(load.failed[min(load.failed)])
        elif stand_in is not None:
            for place in load.failed:
                load.samples[place], load.order.padding[place] = stand_in, True

    def _stand_in(self, load: Load) -> _Sample | None:
        for place, sample in enumerate(load.samples):
            if place not in load.failed:
                return sample
        for index in range(0, len(self._source), -(-len(self._source) // _MOST_STAND_INS)):
            try:
                # The scan's word is not enough: DALI would fail on it in every batch.
                self._source.catalog.reconsider(
                    [self._source.absolute(self._source.files[index])], False
                )
                return self._sample(index)
            except UnusableFileError:
                continue
        return None
