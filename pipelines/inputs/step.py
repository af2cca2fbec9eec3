"""Gives a graph its fields, doing the work of a recipe's `Read` and decoder where it can."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from dali_norm import _dali
from dali_norm._formats.reading import Stored, content_of
from dali_norm.backends.library import has_plugin

from ..sources.fields import IMAGE, LABEL, MASK
from ..sources.source import Source
from ..stages.array_decoders import DecodeArray, ValueDecoding
from ..stages.decoders import Decode, Decoding, Read, on_device
from ..stages.grids import Grid
from ..stages.maps import Box, Extents
from ..stages.stage import IS_PADDING, DataSpec, Stage, Trace, applies_as
from . import cache, decoding
from .prefetch import Load, Prefetcher, Supply
from .reader import SampleReader
from .routes import Routes, image_routes
from .specs import decoding_stage

Nodes: TypeAlias = Mapping[str, DataNode]

DECODED = 2  # how many steps that takes: reading, and decoding
_FILE_OPERATORS = re.compile(
    r"operator `nvidia\.dali\.fn\."
    r"(io\.file\.read|.*(read_files|read_values|decode_jpegs)|decoders\.|peek_image)"
)


def as_bytes(files: Iterable[Stored]) -> list[np.ndarray]:
    """Paths or contents, as DALI takes them."""
    parts = (os.fsencode(file) if isinstance(file, str) else content_of(file) for file in files)
    return [np.frombuffer(part, np.uint8) for part in parts]


def is_about_a_file(error: Exception) -> bool:
    return _FILE_OPERATORS.search(str(error)) is not None


def decoder_of(stages: Sequence[Stage]) -> Decoding | None:
    """The second stage, if the input step can do its work and the first's."""
    is_ours = len(stages) > 1 and applies_as(stages[0], Read) and applies_as(stages[1], Decoding)
    return stages[1] if is_ours and isinstance(stages[1], Decoding) else None


def _as_words(requests: np.ndarray) -> np.ndarray:
    return requests.view(np.int64).reshape(len(requests), -1)


def _tickets(load: Load) -> np.ndarray:
    """By which the graph names a sample: its batch, and its position there."""
    return np.array([(load.number, position) for position in range(len(load.rows))])


def grid_at(source: Source, decoder: DecodeArray, row: int) -> Grid:
    info = source.scan[IMAGE].info(row)
    assert info is not None
    return decoder.grid(info.affine, info.shape)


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
        if self._decoder is None and len(source.image_fields) > 1:
            raise ValueError(
                "A sample has several files, but the pipeline does not begin by decoding them; "
                "expected DecodeBands or DecodeArray first, with its own apply()."
            )
        stage = self._decoder or decoding_stage(stages)
        self._regridder = stage if isinstance(stage, DecodeArray) and stage.regrids else None
        routes, mask_axes = dict.fromkeys(source.image_fields, self._routes), []
        self._stored = dict.fromkeys(routes, self._decoder.stored(image)) if self._decoder else {}
        if stage and (mask := specs.get(MASK)):
            self._stored[MASK], routes[MASK] = mask, Routes(mask.numpy_dtype, is_mask=True)
            mask_axes = [stage.stored(image).layout.index(axis) for axis in mask.layout]
        self.reader = SampleReader(source, routes, self._decoder, image, mask_axes)
        trusts_stamps = self._reads and has_plugin()
        has_decoders = self._routes.has_dali or self._routes.hardware_share > 0
        self._copies = supply.has_repeats and has_decoders
        self.batches = Prefetcher(supply, self.reader, trusts_stamps, self._copies)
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
        labels, image = self._source.label_array, self._specs[IMAGE]
        fields = {
            IMAGE: self._files(IMAGE),
            LABEL: self._node(lambda load: labels[load.indices], dtype=self._specs[LABEL].dtype),
            IS_PADDING: self._node(lambda load: load.padding),
        }
        if MASK in self._specs:
            masks = self._values(MASK, self._whole_requests(MASK))
            fields[MASK] = self._regridded(masks, self._specs[MASK])
        if self._decoder is not None:
            return fields, [Read().apply(fields[IMAGE], image), self._images()]
        if self._reads and has_plugin():
            return fields, [decoding.encoded(self._requests(IMAGE))]
        return fields, [Read().apply(fields[IMAGE], image)] * self._reads

    def _files(self, name: str) -> DataNode:
        source = self._source

        def files_of(load: Load) -> list[np.ndarray]:
            return as_bytes(source.stored(name, row) for row in load.rows.tolist())

        return self._node(files_of, dtype=types.UINT8, ndim=1)

    def other_files(self) -> dict[str, DataNode]:
        """The bytes of a sample's files after the first."""
        names = self._source.image_fields[1:]
        return {name: Read().apply(self._files(name), self._specs[IMAGE]) for name in names}

    def _regridded(self, x: DataNode, spec: DataSpec) -> DataNode:
        if (decoder := self._regridder) is None:
            return x
        source = self._source

        def nodes_of(part: str) -> tuple[DataNode, DataNode]:
            def traces(load: Load) -> list[Trace]:
                return [getattr(grid_at(source, decoder, row), part) for row in load.rows.tolist()]

            def sides(load: Load) -> np.ndarray:
                return np.array([own.sides for own in traces(load)]) * ~load.is_cached[:, None]

            matrices = self._shared(
                part, lambda load: np.array([own.matrix[:3] for own in traces(load)])
            )
            return matrices, self._shared(f"sides of {part}", sides)

        return decoder.regridded(x, spec, nodes_of)

    def true_mask(self, row: int) -> np.ndarray:
        """What `build` must give."""
        ids, decoder = self.reader.mask(row), self._regridder
        if decoder is None:
            return ids
        return decoder.true_regridded(ids, self._specs[MASK], grid_at(self._source, decoder, row))

    def _assembled(self, values_of: Callable[[str], DataNode]) -> DataNode:
        parts, decoder = list(map(values_of, self._source.image_fields)), self._decoder
        return (
            decoder.assembled(parts, self._specs[IMAGE])
            if isinstance(decoder, ValueDecoding)
            else parts[0]
        )

    def _values(self, name: str, requests: DataNode, box: Box | None = None) -> DataNode:
        spec = self._stored[name]
        if has_plugin():
            ids = self._source.rules.masks.numbers() if name == MASK else {}
            return decoding.values(requests, spec, ids, box)
        nothing = np.empty((0,) * len(spec.layout), spec.numpy_dtype)

        def values_of(load: Load) -> list[np.ndarray]:
            flags = enumerate(load.is_cached)
            return [nothing if flag else load.looked_at[n][name].memory for n, flag in flags]

        return on_device(self._node(values_of, dtype=spec.dtype, layout=spec.layout), spec)

    def _images(self) -> DataNode:
        if isinstance(self._decoder, ValueDecoding):
            x = self._assembled(lambda name: self._values(name, self._whole_requests(name)))
            layout = self._decoder.output(self._specs[IMAGE]).layout
            return self._regridded(x, replace(self._stored[IMAGE], layout=layout))
        x = decoding.images(
            self._whole_requests(IMAGE),
            self._stored[IMAGE],
            self._routes,
            flags_for=lambda route: self._node(lambda load: load.routes == route),
            exact=not isinstance(self._decoder, Decode) or self._decoder.exact,
            the_rest=functools.partial(self._values, IMAGE),
        )
        if not self._copies:
            return x
        return fn.permute_batch(x, indices=self._node(lambda load: load.originals().astype("i4")))

    def cached(self, fields: Nodes, prepared: Callable[[], Nodes]) -> Nodes:
        """The cached fields. `prepared` makes them from `fields`, for the samples that are not."""
        assert self.cache is not None
        specs = self.cache.specs
        places = {name: self._places(name) for name in specs}
        ticket = None if self.cache.knows_shapes else self._shared("tickets", _tickets)

        def old() -> Nodes:
            return {name: cache.loaded(places[name], spec) for name, spec in specs.items()}

        def new() -> Nodes:
            nodes = prepared()
            own = places if ticket is None else self._places_now(ticket, nodes)
            return {name: cache.stored(nodes[name], own[name], specs[name]) for name in specs}

        if self._is_all_cached:
            return old()
        is_cached = self._node(lambda load: load.is_cached)
        return _dali.branches(is_cached, old, new, *fields.values(), *self._sources.values())

    def _places_now(self, ticket: DataNode, nodes: Nodes) -> Nodes:
        batches, kept = self.batches, self.cache
        assert kept is not None

        def place(ticket: np.ndarray, *shapes: np.ndarray) -> tuple[np.ndarray, ...]:
            (number, position), known = ticket.tolist(), zip(kept.specs, shapes, strict=True)
            load = batches.load(number)
            assert load is not None
            places = kept.place_now(
                load.indices[position], {n: tuple(s.tolist()) for n, s in known}
            )
            for name, own in places.items():
                load.places[name][position] = own
            return *places.values(), ticket  # so that there is always a tuple

        shapes = [nodes[name].shape() for name in kept.specs]
        found = fn.python_function(ticket, *shapes, function=place, num_outputs=len(shapes) + 1)
        return dict(zip(kept.specs, found, strict=False))

    @property
    def reads_windows(self) -> bool:
        """Whether it can give a window of each sample for less than the whole."""
        has_decoders = self._routes.has_dali or self._routes.hardware_share
        is_plain = not self._regridder and (self.cache is None or self.cache.knows_shapes)
        return bool(
            self._decoder
            and has_plugin()
            and is_plain
            and not has_decoders
            and not self._is_all_cached
        )

    def extents(self) -> Extents:
        """Of the stored images."""
        layout, is_whole = self._stored[IMAGE].layout, self.caches_whole

        def shapes_of(load: Load) -> np.ndarray:
            shapes = load.requests[IMAGE]["shape"][:, : len(layout)]
            if is_whole:
                shapes = np.where(load.is_cached[:, None], load.places[IMAGE][:, 1:], shapes)
            return np.ascontiguousarray(shapes)

        return Extents(self._shared("shapes", shapes_of), layout)

    def windows(self, box: Box, whole: Nodes) -> Nodes:
        """Of the decoded fields. Only a sample that the cache has, or is to get, is read whole."""
        requests = {name: self._requests(name) for name in self._stored}

        def read() -> Nodes:
            masks = {MASK: self._values(MASK, requests[MASK], box)} if MASK in requests else {}
            return {IMAGE: self._assembled(lambda n: self._values(n, requests[n], box)), **masks}

        def cut() -> Nodes:
            return {name: box.cut_from(whole[name], spec) for name, spec in self._stored.items()}

        if not self.caches_whole:
            return read()
        has_place = self._node(lambda load: load.places[IMAGE][:, 0] != 0)
        return _dali.branches(has_place, cut, read, box.start, *whole.values(), *requests.values())

    def recover(self, load: Load, error: Exception) -> bool:
        """Whether a new graph may do better on a batch that failed: the threads take over."""
        rows = load.rows[~load.is_cached].tolist()
        return self.reader.reconsider(rows, is_about_a_file(error))
