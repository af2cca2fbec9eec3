"""Gives a graph its fields, doing the work of a recipe's `Read` and decoder where it can."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from dali_norm import _dali
from dali_norm.backends.library import has_plugin

from ..sources.fields import IMAGE, LABEL, MASK
from ..stages.decoders import Decode, Decoding, Read, on_device
from ..stages.maps import Box, Extents
from ..stages.stage import IS_PADDING, DataSpec, Stage, applies_as
from . import cache, decoding
from .prefetch import Load, Prefetcher, Supply
from .reader import SampleReader
from .routes import Routes, image_routes
from .specs import decoded_layout

Nodes: TypeAlias = Mapping[str, DataNode]

DECODED = 2  # how many steps that takes: reading, and decoding
_FILE_OPERATORS = re.compile(
    r"operator `nvidia\.dali\.fn\."
    r"(io\.file\.read|.*(read_files|read_values|decode_jpegs)|decoders\.|peek_image)"
)


def as_bytes(files: Iterable[str | bytes]) -> list[np.ndarray]:
    """Paths or contents, as DALI takes them."""
    return [np.frombuffer(os.fsencode(file), np.uint8) for file in files]


def is_about_a_file(error: Exception) -> bool:
    return _FILE_OPERATORS.search(str(error)) is not None


def decoder_of(stages: Sequence[Stage]) -> Decoding | None:
    """The second stage, if the input step can do its work and the first's."""
    is_ours = len(stages) > 1 and applies_as(stages[0], Read) and applies_as(stages[1], Decoding)
    return stages[1] if is_ours and isinstance(stages[1], Decoding) else None


def _as_words(requests: np.ndarray) -> np.ndarray:
    return requests.view(np.int64).reshape(len(requests), -1)


class InputStep:
    """Each image takes its `Route`, and the graph merges them. A cached one starts empty.

    Once the cache is complete, a new graph reads nothing. A stage whose `apply` is the user's runs
    as any other does. `gpu` is the one whose JPEG decoder to use, if any.
    """

    def __init__(
        self,
        supply: Supply,
        stages: Sequence[Stage],
        specs: Mapping[str, DataSpec],
        gpu: int | None,
    ) -> None:
        source, image = supply.source, specs[IMAGE]
        self._source, self._specs, self.cache = source, specs, supply.cache
        self._is_all_cached = self.cache is not None and self.cache.is_complete
        self._reads, self._decoder = applies_as(stages[0], Read), decoder_of(stages)
        self._routes = image_routes(source, self._decoder, image, gpu)
        self._decoded = {IMAGE: self._decoder.output(image)} if self._decoder else {}
        routes, mask_axes = {IMAGE: self._routes}, []
        if mask := specs.get(MASK):
            self._decoded[MASK], routes[MASK] = mask, Routes(mask.numpy_dtype, is_mask=True)
            mask_axes = [decoded_layout(stages, image).index(axis) for axis in mask.layout]
        convert = (
            functools.partial(self._decoder.converted, spec=image) if self._decoder else np.asarray
        )
        self.reader = SampleReader(source, routes, convert, mask_axes)
        trusts_stamps = self._reads and has_plugin() and image.encoded.is_path
        self.batches = Prefetcher(supply, self.reader, trusts_stamps)
        self._sources: dict[str, DataNode] = {}
        self.caches_whole = False  # samples whole, of which it otherwise reads windows

    @property
    def has_completed_cache(self) -> bool:
        return self.cache is not None and self.cache.is_complete and not self._is_all_cached

    def _node(self, values_of: Callable[[Load], Any], **options: Any) -> DataNode:
        batches = self.batches

        def batch(iteration: int) -> Any:
            load = batches.load(iteration)
            if load is None or load.error is not None:
                raise StopIteration
            return values_of(load)

        return fn.external_source(batch, **options)

    def _shared(self, key: str, values_of: Callable[[Load], Any]) -> DataNode:
        if key not in self._sources:
            self._sources[key] = self._node(values_of)
        return self._sources[key]

    def _requests(self, name: str) -> DataNode:
        return self._shared(name, lambda load: _as_words(load.requests[name]))

    def _places(self, name: str) -> DataNode:
        return self._shared(f"places of {name}", lambda load: load.places[name])

    def _whole_requests(self, name: str) -> DataNode:
        def of_placed(load: Load) -> np.ndarray:
            requests = load.requests[name].copy()
            requests["shape"][load.places[name][:, 0] == 0] = 0
            return _as_words(requests)

        return self._node(of_placed) if self.caches_whole else self._requests(name)

    def build(self, with_windows: bool) -> tuple[dict[str, DataNode], list[DataNode]]:
        """The fields before any stage, and the image after each stage that is done here.

        DALI drops the nodes that lead to no output, and most graphs need only the last.
        """
        self.caches_whole = with_windows and self.cache is not None and self.cache.steps == DECODED
        labels, source, image = self._source.label_array, self._source, self._specs[IMAGE]

        def files_of(load: Load) -> list[np.ndarray]:
            return as_bytes(source.stored(IMAGE, row) for row in load.rows.tolist())

        fields = {
            IMAGE: self._node(files_of, dtype=types.UINT8, ndim=1),
            LABEL: self._node(lambda load: labels[load.indices], dtype=self._specs[LABEL].dtype),
            IS_PADDING: self._node(lambda load: load.padding),
        }
        if MASK in self._specs:
            fields[MASK] = self._values(MASK, self._whole_requests(MASK))
        if self._decoder is not None:
            return fields, [Read().apply(fields[IMAGE], image), self._images()]
        if self._reads and has_plugin():
            return fields, [decoding.encoded(self._requests(IMAGE))]
        return fields, [Read().apply(fields[IMAGE], image)] * self._reads

    def _values(self, name: str, requests: DataNode, box: Box | None = None) -> DataNode:
        spec = self._decoded[name]
        if has_plugin():
            ids = self._source.rules.masks.numbers() if name == MASK else {}
            return decoding.values(requests, spec, ids, box)
        nothing = np.empty((0,) * len(spec.layout), spec.numpy_dtype)

        def values_of(load: Load) -> list[np.ndarray]:
            flags = enumerate(load.is_cached)
            return [nothing if flag else load.looked_at[n][name].memory for n, flag in flags]

        return on_device(self._node(values_of, dtype=spec.dtype, layout=spec.layout), spec)

    def _images(self) -> DataNode:
        return decoding.images(
            self._whole_requests(IMAGE),
            self._decoded[IMAGE],
            self._routes,
            flags_for=lambda route: self._node(lambda load: load.routes == route),
            exact=not isinstance(self._decoder, Decode) or self._decoder.exact,
            the_rest=functools.partial(self._values, IMAGE),
        )

    def cached(self, fields: Nodes, prepared: Callable[[], Nodes]) -> Nodes:
        """The cached fields. `prepared` makes them from `fields`, for the samples that are not."""
        assert self.cache is not None
        specs = self.cache.specs
        places = {name: self._places(name) for name in specs}

        def old() -> Nodes:
            return {name: cache.loaded(places[name], spec) for name, spec in specs.items()}

        def new() -> Nodes:
            nodes = prepared()
            return {name: cache.stored(nodes[name], places[name], specs[name]) for name in specs}

        if self._is_all_cached:
            return old()
        is_cached = self._node(lambda load: load.is_cached)
        return _dali.branches(is_cached, old, new, *fields.values(), *self._sources.values())

    @property
    def reads_windows(self) -> bool:
        """Whether it can give a window of each sample for less than the whole."""
        has_decoders = self._routes.has_dali or self._routes.hardware_share
        return bool(self._decoder and has_plugin() and not has_decoders and not self._is_all_cached)

    def extents(self) -> Extents:
        """Of the decoded images."""
        layout, is_whole = self._decoded[IMAGE].layout, self.caches_whole

        def shapes_of(load: Load) -> np.ndarray:
            shapes = load.requests[IMAGE]["shape"][:, : len(layout)]
            if is_whole:
                shapes = np.where(load.is_cached[:, None], load.places[IMAGE][:, 1:], shapes)
            return np.ascontiguousarray(shapes)

        return Extents(self._shared("shapes", shapes_of), layout)

    def windows(self, box: Box, whole: Nodes) -> Nodes:
        """Of the decoded fields. Only a sample that the cache has, or is to get, is read whole."""
        requests = {name: self._requests(name) for name in self._decoded}

        def read() -> Nodes:
            return {name: self._values(name, own, box) for name, own in requests.items()}

        def cut() -> Nodes:
            return {name: box.cut_from(whole[name], spec) for name, spec in self._decoded.items()}

        if not self.caches_whole:
            return read()
        has_place = self._node(lambda load: load.places[IMAGE][:, 0] != 0)
        return _dali.branches(has_place, cut, read, box.start, *whole.values(), *requests.values())

    def recover(self, load: Load, error: Exception) -> bool:
        """Whether a new graph may do better on a batch that failed: the threads take over."""
        rows = load.rows[~load.is_cached].tolist()
        return self.reader.reconsider(rows, is_about_a_file(error))
