"""Samples after a recipe's first stages, kept on the devices of their fields."""

import ctypes
import functools
import math
import numbers
import re
from collections.abc import Callable, Mapping

import numpy as np
from nvidia.dali import fn
from nvidia.dali.data_node import DataNode

from dali_norm.backends.library import has_plugin

from ..sources.fields import IMAGE
from ..stages.stage import DataSpec, Shape
from .native import Block

_ALIGNMENT = 16
_LEAST_BLOCK, _LARGEST_BLOCK = 32 << 20, 4 << 30
_LEAST_SAMPLES = 32  # in a block, so that its unused end is small


def bytes_in(size: float | str) -> int:
    """A number of bytes, or text such as "20GB" or "1.5 GiB"."""
    if isinstance(size, str):
        if found := re.fullmatch(r"\s*(\d+\.?\d*)\s*(?:([KMGT])(I?))?B?\s*", size.upper()):
            power = " KMGT".index(found[2] or " ")
            return int(float(found[1]) * (1024 if found[3] else 1000) ** power)
    elif isinstance(size, numbers.Real) and not isinstance(size, bool) and 0 <= size < math.inf:
        return int(size)
    raise ValueError(f"`cache` is {size!r}; expected a number of bytes, or text such as '20GB'.")


class _Arena:
    """Hands out the memory of a few large blocks, so that a small sample costs nothing more."""

    def __init__(self, gpu: int | None) -> None:
        self._gpu, self._blocks, self._next, self._left, self.size = gpu, list[Block](), 0, 0, 0

    def take(self, size: int, spare: int, share: int) -> int:
        """Returns 0 if that needs over `spare` new bytes. A new block is best within `share`."""
        size = max(-(-size // _ALIGNMENT), 1) * _ALIGNMENT
        if size > self._left:
            if size > spare:
                return 0
            wanted = max(self.size // 16, _LEAST_SAMPLES * size, _LEAST_BLOCK)
            block = max(min(wanted, share, _LARGEST_BLOCK), size)
            self._blocks.append(Block(block, self._gpu))
            self._next, self._left, self.size = self._blocks[-1].address, block, self.size + block
        self._next, self._left = self._next + size, self._left - size
        return self._next - size


class SampleCache:
    """Keeps the first samples that fit, and evicts none: in a shuffled order that gains nothing.

    A sample gets its place before its batch runs, and the graph writes it there. A place is an
    address and a shape, and the address is 0 for a sample that has none. Where only the graph
    knows the shapes, it asks for the place, with `place_now`.

    Args:
        steps: How many of the recipe's steps a cached sample has been through.
        specs: Of its fields, after those.
        shape_after: Takes a field and its stored shape. None if that does not tell.
        is_needed: A flag for each sample of the source, of those that this rank ever gets.

    Attributes:
        holds: A flag for each sample.
        is_full: Whether a sample has found no room.
    """

    def __init__(
        self,
        capacity: int,
        steps: int,
        specs: Mapping[str, DataSpec],
        shape_after: Callable[[str, Shape], Shape] | None,
        is_needed: np.ndarray,
        gpu: int | None,
    ) -> None:
        self.steps, self.specs, self.holds = steps, specs, np.zeros(len(is_needed), bool)
        self._room, self._most_allocated = capacity, capacity + capacity // 20 + _ALIGNMENT
        self._shape_after = shape_after and functools.lru_cache(4096)(shape_after)
        self._is_needed, self._missing = is_needed, int(is_needed.sum())
        self._places = {
            n: np.zeros((len(is_needed), 1 + len(s.layout)), np.int64) for n, s in specs.items()
        }
        self._sizes = {name: spec.numpy_dtype.itemsize for name, spec in specs.items()}
        self._is_refused, self.is_full = np.zeros(len(is_needed), bool), False
        self._arenas = {
            s.device: _Arena(gpu if s.device == "gpu" else None) for s in specs.values()
        }

    @property
    def is_complete(self) -> bool:
        return self._missing == 0

    def has_at(self, index: int, address: int) -> bool:
        return self._places[IMAGE][index, 0] == address

    def clear(self) -> None:
        """Frees the memory at once, whatever still refers to the cache. It is of no more use."""
        self.holds[:] = False
        self._arenas.clear()

    def places(
        self, indices: np.ndarray, requests: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """By field. Those of samples that are not held yet are for the graph to fill."""
        if self._shape_after is None:
            return {
                name: own[indices] * self.holds[indices, None] for name, own in self._places.items()
            }
        changed = []
        for position in np.flatnonzero(~(self.holds[indices] | self._is_refused[indices])).tolist():
            shapes = {
                name: self._shape_after(
                    name, tuple(requests[name]["shape"][position, : len(spec.layout)].tolist())
                )
                for name, spec in self.specs.items()
            }
            if not self._has_place(int(indices[position]), shapes):
                changed.append(position)
        places = {name: own[indices] for name, own in self._places.items()}
        for own in places.values():
            own[changed] = 0
        return places

    @property
    def knows_shapes(self) -> bool:
        return self._shape_after is not None

    def awaits(self, indices: np.ndarray) -> bool:
        """Whether a batch of those samples may add to it."""
        return not (self.holds[indices] | self._is_refused[indices]).all()

    def place_now(self, index: int, shapes: Mapping[str, Shape]) -> dict[str, np.ndarray]:
        has_one = not self._is_refused[index] and self._has_place(index, shapes)
        return {name: own[index] * has_one for name, own in self._places.items()}

    def _has_place(self, index: int, shapes: Mapping[str, Shape]) -> bool:
        if self._places[IMAGE][index, 0]:  # from an earlier batch, before which it may have changed
            return all(tuple(self._places[n][index, 1:]) == shape for n, shape in shapes.items())
        sizes = {name: math.prod(shape) * self._sizes[name] for name, shape in shapes.items()}
        addresses = self._taken(sizes) if sum(sizes.values()) <= self._room else {}
        if not addresses or not all(addresses.values()):
            self._is_refused[index] = self.is_full = True
            return False
        self._room -= sum(sizes.values())
        for name, address in addresses.items():
            self._places[name][index] = address, *shapes[name]
        return True

    def _taken(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """The blocks' unused ends may add a twentieth to the cache's size."""
        addresses = {}
        try:
            for name, size in sizes.items():
                spare = self._most_allocated - sum(arena.size for arena in self._arenas.values())
                arena = self._arenas[self.specs[name].device]
                addresses[name] = arena.take(size, spare, spare // len(self._arenas))
        except MemoryError as error:
            raise MemoryError(
                f"There is no memory for more than {self.holds.sum():,} cached samples; expected a "
                "smaller `cache`."
            ) from error
        return addresses

    def keep(self, indices: np.ndarray, places: Mapping[str, np.ndarray]) -> None:
        """Once the batch with those places has run."""
        if len(new := indices[(places[IMAGE][:, 0] != 0) & ~self.holds[indices]]):
            self.holds[new] = True
            self._missing -= int(self._is_needed[np.unique(new)].sum())


def _array_at(place: np.ndarray, dtype: np.dtype) -> np.ndarray:
    address, *shape = place.tolist()
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


def loaded(places: DataNode, spec: DataSpec) -> DataNode:
    """The samples at those places, uncopied."""
    if has_plugin():
        options = {"dtype": spec.dtype, "layout": spec.layout, "device": spec.device}
        return fn.plugin.norm_stages.cached_images(places, **options)
    at = functools.partial(_array_at, dtype=spec.numpy_dtype)
    return fn.python_function(places, function=at, output_layouts=spec.layout)


def stored(x: DataNode, places: DataNode, spec: DataSpec) -> DataNode:
    """`x`, after each sample that has a place is copied there."""
    if has_plugin():
        return fn.plugin.norm_stages.cache_images(x, places)

    def store(sample: np.ndarray, place: np.ndarray) -> np.ndarray:
        if place[0]:
            _array_at(place, sample.dtype)[...] = sample
        return sample

    return fn.python_function(x, places, function=store, output_layouts=spec.layout)
