"""A running pipeline, which outlives a file that goes bad."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nvidia.dali import Pipeline
from nvidia.dali.data_node import DataNode
from nvidia.dali.pipeline import OperatorConcurrency, StreamPolicy
from nvidia.dali.tensors import TensorListCPU, TensorListGPU

from ..sources.feed import Feed, Load, Order
from ..sources.image_cache import ImageCache
from ..sources.source import Source
from ..stages.inputs import Read
from ..stages.refusals import reason_in
from ..stages.stage import Stage
from ..terminal import cause_of, printable
from . import lifetime
from .chain import Chain, add_stages, first_fields
from .random_state import carry_over

_FILE_OPERATORS = re.compile(
    r"operator `nvidia\.dali\.fn\.(io\.file\.read|.*read_files|decoders\.|peek_image)"
)
_OWN_OPERATORS = re.compile(r"operator `nvidia\.dali\.fn\.plugin\.norm")
_LACK_OF_MEMORY = re.compile(r"bad_alloc|(can't|cannot|failed to) allocate|out of memory", re.I)
# So that the GPU's two decoders overlap.
_SIDE_BY_SIDE = {
    "concurrency": OperatorConcurrency.FULL,
    "stream_policy": StreamPolicy.PER_OPERATOR,
}


@dataclass(frozen=True)
class Job:
    """What to run. The pipeline keeps the functions, so they must not refer to its owner."""

    stages: Sequence[Stage]
    source: Source
    orders: Callable[[int], Order | None]  # the n-th batch, or None after the last
    outputs: Callable[[Chain], Sequence[DataNode]]
    batch_size: int
    threads: int
    device: str
    device_id: int | None
    backend: str
    seed: int
    prefetched: int = 1
    checkpoints: bool = False
    pads: bool = False  # a file that fails, instead of raising
    cache: ImageCache | None = None


class Delivery(NamedTuple):
    load: Load
    outputs: Sequence[TensorListCPU | TensorListGPU]


class Stream:
    """Makes the graph at once, and starts DALI at the first batch.

    Attributes:
        checkpoint: The random stages' state after the last batch that was delivered.
    """

    def __init__(self, job: Job, checkpoint: bytes | None = None) -> None:
        self.job, self.checkpoint, self._delivered = job, checkpoint, 0
        self._make_pipeline()

    def _make_pipeline(self) -> None:
        job, first = self.job, self._delivered
        self._first, self._is_running = first, False
        self._feed = Feed(
            job.source, lambda n: job.orders(first + n), job.threads, job.pads, job.cache
        )
        self._pipeline = Pipeline(
            job.batch_size,
            job.threads,
            job.device_id,
            seed=job.seed + first,
            prefetch_queue_depth=job.prefetched,
            enable_checkpointing=job.checkpoints,
            **(_SIDE_BY_SIDE if job.device == "gpu" else {}),
        )
        self._end_pipeline = lifetime.tie(self._pipeline, self)
        with self._pipeline:
            fields = first_fields(job.source, self._feed, job.device, job.backend)
            self.chain = add_stages(job.stages, fields)
            self._pipeline.set_outputs(*job.outputs(self.chain), *self._for_the_cache())

    def _for_the_cache(self) -> list[DataNode]:
        if self.job.cache is None or self.job.cache.is_complete:
            return []
        if self._feed.fresh_images is None or type(self.job.stages[0]) is not Read:
            raise ValueError(
                "`cache` was given, but the pipeline does not begin by decoding its files; "
                "expected Decode, DecodeBands or DecodeArray as its first stage."
            )
        return [self._feed.fresh_images]

    def close(self) -> None:
        self._feed.close()
        self._end_pipeline()
        lifetime.shut_down_abandoned()

    def _restart(self) -> None:
        self.close()
        self._make_pipeline()

    def _start(self) -> None:
        lifetime.shut_down_abandoned()
        self._pipeline.build()
        if self.checkpoint is not None:
            carry_over(self.checkpoint, self._pipeline)
        self._pipeline.schedule_run()
        self._is_running = True

    def next(self, cuda_stream: object = None) -> Delivery | None:
        """None after the last batch. After an exception the stream is of no more use."""
        delivery, attempt = None, 0
        while delivery is None:
            if not self._is_running:
                self._start()
            load = self._feed.load(self._delivered - self._first)
            if load is None:
                return None
            if load.error is not None:
                raise load.error
            try:
                delivery = Delivery(load, self._pipeline.outputs(cuda_stream))
            except (RuntimeError, ValueError, IndexError, MemoryError) as error:
                attempt += 1
                self._recover(load, error, attempt)
        if self.job.checkpoints:
            self.checkpoint = self._pipeline.checkpoint()
        self._feed.forget(self._delivered - self._first)
        self._delivered += 1
        if self.job.cache is not None and self._feed.fresh_images is not None:
            load, (*outputs, decoded) = delivery
            self.job.cache.add(load.files[~load.is_cached], decoded)
            delivery = Delivery(load, outputs)
            # Each operator costs the host some 0.1 ms a batch, even with no sample to work on.
            if self.job.cache.is_complete:
                self._restart()
                return delivery
        self._pipeline.schedule_run()
        return delivery

    def _recover(self, load: Load, error: Exception, attempt: int) -> None:
        """Takes the batch's bad files from DALI. The feed then reads them, or says why not."""
        source = self.job.source
        files = [source.files[file] for file in load.files]
        paths = [source.absolute(file) for file in files]
        more = f" and {len(files) - 3} more" * (len(files) > 3)
        where = f"The batch has {printable(', '.join(files[:3]))}{more}."
        if reason := reason_in(error):
            raise ValueError(f"{reason} {where}")
        is_about_a_file = _FILE_OPERATORS.search(str(error)) is not None
        cause = words = cause_of(error)
        for path in paths:  # a name may say anything
            words = words.replace(" ".join(printable(path).split()), "")
        if isinstance(error, MemoryError) or _LACK_OF_MEMORY.search(words):
            what = "to decode" if is_about_a_file else "for so large a batch, or so large a size"
            raise MemoryError(f"There is not enough memory {what}: {cause}") from error
        if attempt <= len(files) + 1 and source.catalog.reconsider(paths, is_about_a_file):
            self._restart()
        elif _OWN_OPERATORS.search(str(error)):  # DALI's traceback would show only our insides
            raise type(error)(f"{cause} {where}") from None
        else:
            raise error
