"""One pass over a data set, in order."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from nvidia.dali.data_node import DataNode
from nvidia.dali.tensors import TensorListCPU, TensorListGPU

from ..runtime import batch_size_for, default_threads, device_id_for, require_at_least
from ..sources.feed import Order
from ..sources.source import Source
from ..stages.stage import IMAGE, Stage
from .chain import Chain
from .stream import Job, Stream


def final_image(chain: Chain) -> list[DataNode]:
    return [chain.fields[IMAGE].node]


class Run:
    """`outputs` chooses the nodes to look at. `indices` are those of the files, by default all."""

    def __init__(
        self,
        stages: Sequence[Stage],
        source: Source,
        outputs: Callable[[Chain], Sequence[DataNode]] = final_image,
        *,
        indices: Sequence[int] | None = None,
        batch_size: int | None,
        device: str,
        backend: str,
        seed: int = 0,
    ) -> None:
        if batch_size is None:
            batch_size = batch_size_for(source.most_pixels, 32)
        size = min(*require_at_least(1, batch_size=batch_size), len(source))
        (seed,) = require_at_least(0, seed=seed)
        chosen = np.arange(len(source)) if indices is None else np.array(indices, int)

        def orders(number: int) -> Order | None:
            batch = chosen[number * size : (number + 1) * size]
            return Order(batch, np.zeros(len(batch), bool)) if len(batch) else None

        self._source = source
        self._stream = Stream(
            Job(
                stages, source, orders, outputs, size, default_threads(), device,
                device_id_for(device), backend, seed,
            )
        )  # fmt: skip

    @property
    def chain(self) -> Chain:
        return self._stream.chain

    def __iter__(self) -> Iterator[tuple[list[str], Sequence[TensorListCPU | TensorListGPU]]]:
        """Yields each batch's paths, and DALI's batch for each of the outputs."""
        with contextlib.closing(self._stream):
            while delivery := self._stream.next():
                files = [self._source.files[index] for index in delivery.load.files]
                yield files, delivery.outputs
