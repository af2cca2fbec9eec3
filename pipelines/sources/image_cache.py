"""Decoded images, kept on the pipeline's device."""

import math
import numbers
import re
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from nvidia.dali import types
from nvidia.dali.tensors import TensorCPU, TensorGPU, TensorListCPU, TensorListGPU

Tensor: TypeAlias = TensorCPU | TensorGPU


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
        images: By index into the source.
    """

    def __init__(self, capacity: int, device: str) -> None:
        self.images: dict[int, Tensor] = {}
        self.device, self._room, self._on_gpu = device, capacity, device == "gpu"

    def on_device(self, values: np.ndarray, layout: str) -> Tensor:
        tensor = TensorCPU(values, layout)
        return tensor._as_gpu() if self._on_gpu else tensor

    def batch_of(self, images: Sequence[Tensor], *, copies: bool) -> TensorListCPU | TensorListGPU:
        return (TensorListGPU if self._on_gpu else TensorListCPU)(list(images), contiguous=copies)

    def add(self, files: Sequence[int], decoded: TensorListCPU | TensorListGPU) -> None:
        new = {file: place for place, file in enumerate(files) if file not in self.images}
        if not new:
            return
        shapes, item_size = decoded.shape(), np.dtype(types.to_numpy_type(decoded.dtype)).itemsize
        chosen, room = {}, self._room
        for file, place in new.items():
            if (size := math.prod(shapes[place]) * item_size) <= room:
                chosen[file], room = decoded[place], room - size
        if not chosen:
            return
        try:
            # A sample of `decoded` would keep the whole batch alive.
            copies = self.batch_of(list(chosen.values()), copies=True)
        except (MemoryError, RuntimeError) as error:
            raise MemoryError(
                f"There is no memory for more than {len(self.images):,} cached images; expected a "
                "smaller `cache`."
            ) from error
        if self._on_gpu:
            import torch

            # The pipeline will read them on streams of its own.
            torch.cuda.synchronize(decoded.device_id())
        self._room = room
        self.images.update((file, copies[place]) for place, file in enumerate(chosen))
