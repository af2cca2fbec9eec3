"""One pass over a data set, in order."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from nvidia.dali.data_node import DataNode
from nvidia.dali.tensors import TensorListCPU, TensorListGPU

from dali_norm._slabs import LARGE

from ..arguments import integer
from ..devices import default_threads, device_id_for
from ..inputs.cache import SampleCache
from ..inputs.prefetch import Order, Supply
from ..sources.fields import IMAGE
from ..sources.source import Source
from .graph import Graph
from .plan import Plan
from .stream import Delivery, Job, Stream

_PIXELS_PER_BATCH = 100_000_000


def batch_size_for(pixels_per_file: int, at_most: int) -> int:
    """Keeps a batch of large files within memory."""
    return min(max(_PIXELS_PER_BATCH // pixels_per_file, 1), at_most)


def to_arrays(batch: TensorListCPU | TensorListGPU) -> list[np.ndarray]:
    """A large sample is not copied, and so keeps its batch alive."""
    batch = batch.as_cpu()
    views = (np.asarray(batch[index]) for index in range(len(batch)))
    return [x if x.size > LARGE else x.copy() for x in views]


def to_tensor(samples: TensorListCPU | TensorListGPU) -> Any:
    import torch

    if not samples.is_dense_tensor():
        raise ValueError(
            "The samples of a batch differ in shape; expected a pipeline that resizes or crops "
            "them to one size, or batch_size=1."
        )
    return torch.from_dlpack(samples.as_tensor())


def has_large_files(source: Source) -> bool:
    return source.contents.most_pixels > LARGE


def in_parts(source: Source, indices: Sequence[int], batch_size: int) -> list[Sequence[int]]:
    """For a `Run` each. A run reads ahead, which for large files would take gigabytes."""
    size = integer("batch_size", batch_size, 1) if has_large_files(source) else max(len(indices), 1)
    return [indices[first : first + size] for first in range(0, len(indices), size)]


class Run(Stream):
    """`outputs` chooses the nodes to look at. `indices` are those of the files, by default all."""

    def __init__(
        self,
        plan: Plan,
        source: Source,
        outputs: Callable[[Graph], Sequence[DataNode]] = lambda graph: graph.of_field(IMAGE),
        *,
        indices: Sequence[int] | None = None,
        batch_size: int | None,
        seed: int = 0,
        unfused: bool = False,
        cache: SampleCache | None = None,
    ) -> None:
        if batch_size is None:
            batch_size = batch_size_for(source.contents.most_pixels, 32)
        size = min(integer("batch_size", batch_size, 1), len(source))
        chosen = np.arange(len(source)) if indices is None else np.array(indices, int)

        def orders(number: int) -> Order | None:
            batch = chosen[number * size : (number + 1) * size]
            return Order(batch, np.zeros(len(batch), bool)) if len(batch) else None

        gpu, seed = device_id_for(plan.inputs[IMAGE].device), integer("seed", seed, 0)
        supply = Supply(source, orders, default_threads(), cache=cache)
        super().__init__(Job(plan, supply, outputs, size, gpu, seed, unfused=unfused))

    def __iter__(self) -> Iterator[tuple[list[str], Delivery]]:
        """Yields each batch with its files' names."""
        with contextlib.closing(self):
            while delivery := self.next():
                yield list(map(self.job.supply.source.name, delivery.load.indices)), delivery
