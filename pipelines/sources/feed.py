"""Gives a graph its inputs: paths, labels, and the values of the files that DALI cannot decode."""

import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from dali_norm._formats import UnusableFileError
from dali_norm._formats.reading import MASK_VIEW

from ..runtime import file_names
from ..terminal import printable
from .image_cache import ImageCache
from .kinds import IMAGES, JPEG_EXTENSIONS
from .scan import Skipped
from .source import Source, unusable_now

_MOST_STAND_INS = 64
_ANY_STAMP = bytes(16)  # for a file that a thread has just looked at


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
    is_cached: np.ndarray
    stamps: list[bytes]  # that the files must still have when DALI reads them
    samples: dict[int, _Sample] = field(default_factory=dict)  # those that the threads looked at
    failed: dict[int, Skipped] = field(default_factory=dict)
    error: Exception | None = None
    work: list[Future[None]] | None = None  # until it is done

    @property
    def files(self) -> np.ndarray:
        return self.order.indices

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
        self._reader_has_stamps = False
        self._mask_axes: list[int] | None = None  # those of the image, if masks are read
        self._cache = cache
        self._cache_holds = np.zeros(len(source), bool) if cache is None else cache.holds
        self.fresh_images: DataNode | None = None

    @functools.cached_property
    def has_jpegs(self) -> bool:
        """By their names, which is enough for a choice that only changes the speed."""
        return any(file.lower().endswith(JPEG_EXTENSIONS) for file in self._source.files)

    @property
    def has_images(self) -> bool:
        return self._source.kind == IMAGES.name

    def _node(self, values_of: Callable[[Load], Any], **form: Any) -> DataNode:
        def batch(iteration: int) -> Any:
            load = self.load(iteration)
            if load is None or load.error is not None:
                raise StopIteration
            return values_of(load)

        return fn.external_source(batch, **form)

    def paths(self) -> DataNode:
        files = self._source.files

        def paths_of(load: Load) -> Any:
            if load.is_cached.all():
                return np.empty((len(load.files), 0), np.uint8)
            return file_names(self._source.absolute(files[file]) for file in load.files.tolist())

        return self._node(paths_of, dtype=types.UINT8, ndim=1)

    def stamps(self) -> DataNode:
        """For a reader that fails on a changed file, which spares the threads a look at each."""

        def stamps_of(load: Load) -> np.ndarray:
            return np.frombuffer(bytearray().join(load.stamps), np.int64).reshape(-1, 2)

        self._reader_has_stamps = True
        return self.uncached(self._node(stamps_of, dtype=types.INT64, ndim=1))

    def indices(self) -> DataNode:
        return self._node(lambda load: load.files)

    def read_mask(self, index: int) -> np.ndarray:
        return self._source.read_mask(index)

    def labels(self) -> DataNode:
        return self._node(lambda load: self._labels[load.files], dtype=self.label_type)

    def is_padding(self) -> DataNode:
        return self._node(lambda load: load.order.padding)

    def masks(self, layout: str, image_layout: str) -> DataNode:
        def masks_of(load: Load) -> list[np.ndarray | None]:
            return [load.samples[place].mask for place in range(len(load.files))]

        has_all_axes = layout == image_layout
        self._mask_axes = [n for n, name in enumerate(image_layout) if has_all_axes or name != "C"]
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
        source, is_cached = self._source, self._cache_holds[order.indices]
        has_masks = self._mask_axes is not None
        load = Load(order, is_cached, [_ANY_STAMP] * len(is_cached))
        trusted = source.catalog.findings.plain if self._reader_has_stamps and not has_masks else {}
        files, places = order.indices.tolist(), []
        for place in np.flatnonzero(~is_cached | has_masks).tolist():
            if stamp := trusted.get(source.absolute(source.files[files[place]])):
                load.stamps[place] = stamp
            else:
                places.append(place)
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
        path, values = source.absolute(source.files[index]), None
        is_cached = self._cache_holds[index]
        if not is_cached and not catalog.is_plain(path) and self._convert is not None:
            values = np.ascontiguousarray(self._convert(catalog.read(path)))
        return _Sample(values, None if self._mask_axes is None else self._mask(index, is_cached))

    def _mask(self, index: int, is_cached: bool) -> np.ndarray:
        source, catalog = self._source, self._source.catalog
        assert source.masks is not None and self._mask_axes is not None
        image, path = source.absolute(source.files[index]), source.absolute(source.masks[index])
        pair = (path, MASK_VIEW), (image, catalog.kind.view)
        if is_cached and all(catalog.has_changed(*file) for file in pair):
            raise UnusableFileError("it and its mask are newer than the cache, which close() drops")
        mask, shape = np.ascontiguousarray(source.read_mask(index)), catalog.shape_of(image)
        if mask.shape != tuple(shape[axis] for axis in self._mask_axes):
            raise ValueError(
                f"{printable(image)} has shape {shape} and its mask {mask.shape}, so its channels "
                "are not where the layout has them; name its axes, as in DecodeArray('DHWC')."
            )
        return mask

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
