"""Gives a graph its fields, doing the work of a recipe's `Read` and decoder where it can."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, fn, types
from nvidia.dali.data_node import DataNode
from nvidia.dali.tensors import TensorListCPU, TensorListGPU

from dali_norm import _dali
from dali_norm.backends.library import has_plugin

from ..sources.fields import IMAGE, LABEL, MASK
from ..sources.kinds import IMAGES
from ..stages.decoders import Decoding, Read, on_device
from ..stages.stage import IS_PADDING, DataSpec, Stage, applies_as
from .prefetch import Load, Prefetcher, Supply
from .reader import Sample, SampleReader
from .specs import decoded_layout

_COPYING_THREADS = 4
_FILE_OPERATORS = re.compile(
    r"operator `nvidia\.dali\.fn\.(io\.file\.read|.*read_files|decoders\.|peek_image)"
)


def as_bytes(files: Iterable[str | bytes]) -> list[np.ndarray]:
    """Paths or contents, as DALI takes them."""
    return [np.frombuffer(os.fsencode(file), np.uint8) for file in files]


def is_about_a_file(error: Exception) -> bool:
    return _FILE_OPERATORS.search(str(error)) is not None


class InputStep:
    """Threads look at the files and decode those that DALI cannot, and the graph merges them in.

    With a cache, the graph reads and decodes only the other samples. Once the cache is complete, a
    new graph has no such operators. A stage whose `apply` is the user's runs as any other does.
    """

    def __init__(
        self, supply: Supply, stages: Sequence[Stage], specs: Mapping[str, DataSpec]
    ) -> None:
        source, cache, image = supply.source, supply.cache, specs[IMAGE]
        self._source, self._specs, self._cache = source, specs, cache
        self._reads = applies_as(stages[0], Read)
        decodes = self._reads and len(stages) > 1 and applies_as(stages[1], Decoding)
        self._decoder = stages[1] if decodes and isinstance(stages[1], Decoding) else None
        if cache is not None and self._decoder is None:
            raise ValueError(
                "`cache` was given, but the pipeline does not begin by decoding its files; "
                "expected Decode, DecodeBands or DecodeArray first, with its own apply()."
            )
        mask_axes = None
        if MASK in specs:
            layout = decoded_layout(stages, image)
            mask_axes = [layout.index(axis) for axis in specs[MASK].layout]
        convert = functools.partial(self._decoder.converted, spec=image) if self._decoder else None
        self.reader = SampleReader(source, convert, mask_axes)
        self._has_stamps = (
            self._reads and has_plugin() and image.encoded.is_path and source.kind == IMAGES.name
        )
        self.batches = Prefetcher(supply, self.reader, self._has_stamps)
        self.to_cache: list[DataNode] = []  # the graph's last output, if `keep` needs one

    def _node(self, values_of: Callable[[Load], Any], **options: Any) -> DataNode:
        def batch(iteration: int) -> Any:
            load = self.batches.load(iteration)
            if load is None or load.error is not None:
                raise StopIteration
            return values_of(load)

        return fn.external_source(batch, **options)

    def build(self) -> tuple[dict[str, DataNode], list[DataNode]]:
        """The fields before any stage, and the image after each stage that is done here."""
        labels, specs = self._source.label_array, self._specs
        fields = {
            IMAGE: self._node(self._files_of, dtype=types.UINT8, ndim=1),
            LABEL: self._node(lambda load: labels[load.indices], dtype=specs[LABEL].dtype),
            IS_PADDING: self._node(lambda load: load.padding),
        }
        if MASK in specs:
            fields[MASK] = self._node(
                lambda load: [load.samples[n].mask for n in range(len(load.rows))],
                dtype=types.INT32,
                layout=specs[MASK].layout,
            )
        images = [self._read(fields[IMAGE])] if self._reads else []
        if self._decoder is not None:
            images.append(self._with_cached(self._decoded(images[0], self._decoder), self._decoder))
        return fields, images

    def _files_of(self, load: Load) -> Any:
        if load.is_cached.all():
            return np.empty((len(load.rows), 0), np.uint8)
        if self._specs[IMAGE].encoded.is_path:
            return as_bytes(self._source.stored(IMAGE, row) for row in load.rows.tolist())
        return as_bytes(load.samples.get(n, Sample()).content for n in range(len(load.rows)))

    def _read(self, files: DataNode) -> DataNode:
        if not self._has_stamps:
            return Read().apply(self._uncached(files), self._specs[IMAGE])
        stamps = self._node(lambda load: load.stamps, dtype=types.INT64, ndim=1)
        few = min(Pipeline.current().num_threads, _COPYING_THREADS)
        inputs = map(self._uncached, (files, stamps))
        return fn.plugin.norm_stages.read_files(*inputs, few_threads=few)

    def _decoded(self, encoded: DataNode, decoder: Decoding) -> DataNode:
        spec = self._specs[IMAGE]
        output = decoder.output(spec)
        nothing = np.empty((0,) * len(output.layout), output.numpy_dtype)

        def values_of(load: Load) -> Any:
            if values := load.decoded():
                return [values.get(position, nothing) for position in range(len(load.rows))]
            return np.empty((len(load.rows), *nothing.shape), nothing.dtype)

        def flags_of(load: Load) -> np.ndarray:
            flags = np.ones(len(load.rows), bool)
            flags[list(load.decoded())] = False
            return flags

        by_threads = self._uncached(self._node(values_of, dtype=output.dtype, layout=output.layout))
        if not decoder.has_dali_decoder:
            return on_device(by_threads, spec)
        # Even where DALI decodes all files now, since one may change during the run.
        flags = self._uncached(self._node(flags_of))
        by_dali = decoder.by_dali(_dali.split(encoded, flags)[0], spec)
        return _dali.merge(by_dali, on_device(_dali.split(by_threads, flags)[1], spec), flags)

    @functools.cached_property
    def _is_cached(self) -> DataNode:
        return self._node(lambda load: load.is_cached)

    def _uncached(self, node: DataNode) -> DataNode:
        return node if self._cache is None else _dali.split(node, self._is_cached)[1]

    def _with_cached(self, images: DataNode, decoder: Decoding) -> DataNode:
        """The whole batch, given the images of the uncached samples."""
        if (cache := self._cache) is None:
            return images

        def source(values_of: Callable[[np.ndarray], Any], **options: Any) -> DataNode:
            node = self._node(lambda load: values_of(load.indices), **options)
            return node if cache.is_complete else _dali.split(node, self._is_cached)[0]

        cached = cache.node(source, decoder.output(self._specs[IMAGE]))
        if cache.is_complete:
            return cached
        self.to_cache = [images]
        return _dali.merge(cached, images, self._is_cached)

    def keep(self, load: Load, uncached_images: TensorListCPU | TensorListGPU) -> bool:
        """Returns whether the cache is complete now."""
        assert self._cache is not None
        self._cache.add(load.indices[~load.is_cached], uncached_images)
        return self._cache.is_complete

    def recover(self, load: Load, error: Exception) -> bool:
        """Whether a new graph may do better on a batch that failed: the threads take over."""
        return self.reader.reconsider(load.rows.tolist(), is_about_a_file(error))
