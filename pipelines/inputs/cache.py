"""Decoded images, kept on the pipeline's device."""

import math
import numbers
import re
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode
from nvidia.dali.tensors import TensorCPU, TensorGPU, TensorListCPU, TensorListGPU

from ..stages.stage import DataSpec

# Takes a function of a batch's files, and gives its values for the cached ones as a node.
Sourcing: TypeAlias = Callable[..., DataNode]


def bytes_in(size: float | str) -> int:
    """A number of bytes, or text such as "20GB" or "1.5 GiB"."""
    if isinstance(size, str):
        if found := re.fullmatch(r"\s*(\d+\.?\d*)\s*(?:([KMGT])(I?))?B?\s*", size.upper()):
            power = " KMGT".index(found[2] or " ")
            return int(float(found[1]) * (1024 if found[3] else 1000) ** power)
    elif isinstance(size, numbers.Real) and not isinstance(size, bool) and 0 <= size < math.inf:
        return int(size)
    raise ValueError(f"`cache` is {size!r}; expected a number of bytes, or text such as '20GB'.")


class ImageCache:
    """Keeps the first images that fit, and evicts none: in a shuffled order that gains nothing.

    Attributes:
        holds: A flag for each file of the source.
    """

    def __init__(self, capacity: int, files: int, rank: int, device: str) -> None:
        self.holds, self._room, self._on_gpu = np.zeros(files, bool), capacity, device == "gpu"
        self._images: dict[int, TensorCPU | TensorGPU] = {}
        self._addresses = np.zeros((files, 1 + rank), np.int64)  # each an address and a shape

    @property
    def is_complete(self) -> bool:
        return len(self._images) == len(self.holds)

    def has_at(self, file: int, address: int) -> bool:
        return self._addresses[file, 0] == address

    def clear(self) -> None:
        """Frees the memory at once, whatever still refers to the cache."""
        self.holds[:] = False
        self._images.clear()

    def node(self, source: Sourcing, spec: DataSpec) -> DataNode:
        """The cached images of each batch, uncopied."""
        dtype, layout = spec.dtype, spec.layout
        if self._on_gpu:
            addresses = source(self._addresses.__getitem__)
            return fn.plugin.norm_stages.cached_images(
                addresses, dtype=dtype, layout=layout, device="gpu"
            )
        nothing = TensorCPU(np.empty((0,) * len(layout), spec.numpy_dtype), layout)

        def images_of(files: np.ndarray) -> TensorListCPU:
            images = [self._images.get(file, nothing) for file in files.tolist()]
            return TensorListCPU(images, contiguous=False)

        return source(images_of, dtype=dtype, no_copy=True)

    def add(self, files: np.ndarray, decoded: TensorListCPU | TensorListGPU) -> None:
        new = {
            file: position for position, file in enumerate(files.tolist()) if not self.holds[file]
        }
        if not new:
            return
        shapes, item_size = decoded.shape(), np.dtype(types.to_numpy_type(decoded.dtype)).itemsize
        chosen, room = {}, self._room
        for file, position in new.items():
            if (size := math.prod(shapes[position]) * item_size) <= room:
                chosen[file], room = decoded[position], room - size
        if chosen:
            copies, self._room = self._copied(list(chosen.values())), room
            for position, file in enumerate(chosen):
                image = self._images[file] = copies[position]
                self._addresses[file], self.holds[file] = (image.data_ptr(), *image.shape()), True

    def _copied(self, images: list[TensorCPU | TensorGPU]) -> TensorListCPU | TensorListGPU:
        """A sample of the pipeline's output would keep its whole batch alive."""
        try:
            copies = (TensorListGPU if self._on_gpu else TensorListCPU)(images, contiguous=True)
        except (MemoryError, RuntimeError) as error:
            raise MemoryError(
                f"There is no memory for more than {len(self._images):,} cached images; expected a "
                "smaller `cache`."
            ) from error
        if self._on_gpu:
            import torch

            # The pipeline will read them on streams of its own.
            torch.cuda.synchronize(copies.device_id())
        return copies
