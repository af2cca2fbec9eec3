"""A running pipeline, which outlives a file that goes bad."""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nvidia.dali import Pipeline
from nvidia.dali.data_node import DataNode
from nvidia.dali.pipeline import OperatorConcurrency, StreamPolicy
from nvidia.dali.tensors import TensorListCPU, TensorListGPU

from ..devices import release_unused_memory
from ..inputs.prefetch import Load, Supply
from ..inputs.step import InputStep, is_about_a_file
from ..sources.fields import IMAGE
from ..stages.refusals import reason_in
from ..terminal import cause_of, printable, warn
from . import lifetime, random_state
from .graph import Graph, build_on
from .plan import Plan

_OWN_OPERATORS = re.compile(r"operator `nvidia\.dali\.fn\.plugin\.norm")
_HARDWARE_DECODER = re.compile(r"operator `\S*decode_jpegs`")
_LACK_OF_MEMORY = re.compile(r"bad_alloc|(can't|cannot|failed to) allocate|out of memory", re.I)
# So that the GPU's decoders overlap with each other, and with the copies and the kernels.
_OVERLAP = {"concurrency": OperatorConcurrency.FULL, "stream_policy": StreamPolicy.PER_OPERATOR}


@dataclass(frozen=True)
class Job:
    """What to run. The pipeline keeps the functions, so they must not refer to its owner."""

    plan: Plan
    supply: Supply
    outputs: Callable[[Graph], Sequence[DataNode]]
    batch_size: int
    device_id: int | None
    seed: int
    # How many samples the random stages count before the n-th batch. With it, draws can be resumed.
    samples_before: Callable[[int], int] | None = None
    prefetched: int = 1
    unfused: bool = False


class Delivery(NamedTuple):
    load: Load
    outputs: Sequence[TensorListCPU | TensorListGPU]


class Stream:
    """Builds the graph at once, and starts DALI and its threads at the first batch.

    Attributes:
        checkpoint: The random stages' state after the last batch that was delivered.
    """

    def __init__(self, job: Job, checkpoint: bytes = b"") -> None:
        self.job, self.checkpoint, self._delivered = job, checkpoint, 0
        self._decoding_gpu, self._has_filled = job.device_id, False
        self._make_pipeline()

    def _make_pipeline(self) -> None:
        job, first = self.job, self._delivered
        self._first, self._is_running = first, False
        supply = job.supply._replace(orders=lambda n: job.supply.orders(first + n))
        stages = [step.stage for step in job.plan.steps]
        self.inputs = InputStep(supply, stages, job.plan.inputs, self._decoding_gpu)
        self._pipeline = Pipeline(
            job.batch_size,
            supply.threads,
            job.device_id,
            seed=job.seed if job.samples_before else job.seed + first,
            prefetch_queue_depth=job.prefetched,
            enable_checkpointing=job.samples_before is not None,
            **({} if job.device_id is None else _OVERLAP),
        )
        lifetime.tie(self._pipeline, self)
        with self._pipeline:
            self.graph = build_on(self.inputs, job.plan, job.unfused)
            self._pipeline.set_outputs(*job.outputs(self.graph))

    def close(self) -> None:
        """It may be called again, as after Ctrl-C."""
        lifetime.shut_down(self._pipeline)
        self.inputs.batches.close()

    def _restart(self) -> None:
        self.close()
        self._make_pipeline()

    def _build(self) -> None:
        try:
            self._pipeline.build()
        except RuntimeError as error:
            if not _HARDWARE_DECODER.search(str(error)):
                raise
            if "no JPEG decoder" not in str(error):
                warn(
                    f"The GPU's JPEG decoder does not start ({cause_of(error)}), as when many "
                    "processes share it. JPEGs are decoded more slowly without it."
                )
            self._decoding_gpu = None
            self._restart()
            self._pipeline.build()

    def _start(self) -> None:
        lifetime.shut_down()
        self._build()
        if self.job.samples_before:
            random_state.seek(self._pipeline, self.job.samples_before(self._first), self.checkpoint)
        self._pipeline.schedule_run()
        self._is_running = True

    def next(self, cuda_stream: object = None) -> Delivery | None:
        """None after the last batch. After an exception the stream is of no more use."""
        for attempt in itertools.count(1):
            if not self._is_running:
                self._start()
            load = self.inputs.batches.load(self._delivered - self._first)
            if load is None:
                return None
            if load.error is not None:
                raise load.error
            try:
                # With no stream the host waits, so that later batches may read what was cached.
                outputs = self._pipeline.outputs(None if load.fills_cache else cuda_stream)
                break
            except (RuntimeError, ValueError, IndexError, MemoryError) as error:
                self._recover(load, error, attempt)
        assert load is not None
        if self.job.samples_before:
            self.checkpoint = self._pipeline.checkpoint()
        self.inputs.batches.delivered(self._delivered - self._first)
        self._delivered += 1
        # Each operator costs the host some 0.1 ms a batch, even with no sample to work on.
        if self.inputs.has_completed_cache:
            self._restart()
        else:
            self._pipeline.schedule_run()
        self._release_after_filling(load)
        return Delivery(load, outputs)

    def _release_after_filling(self, load: Load) -> None:
        """Once DALI's pools hold more than the later batches need. They would grow back larger."""
        cache, fills = self.job.supply.cache, load.fills_cache
        self._has_filled |= fills
        if cache is None or not self._has_filled:
            return
        if cache.is_complete or (cache.is_full and not fills and self.inputs.caches_whole):
            release_unused_memory(self.job.plan.inputs[IMAGE].device)
            self._has_filled = False

    def _recover(self, load: Load, error: Exception, attempt: int) -> None:
        """Starts anew if the input step can do better, or else raises the error's cause."""
        source = self.job.supply.source
        files = list(map(source.name, load.indices.tolist()))
        more = f" and {len(files) - 3} more" * (len(files) > 3)
        where = f"The batch has {printable(', '.join(files[:3]))}{more}."
        if reason := reason_in(error):
            raise ValueError(f"{reason} {where}")
        cause = words = cause_of(error)
        for row in load.rows.tolist() if self.job.plan.inputs[IMAGE].encoded.is_path else ():
            path = printable(str(source.stored(IMAGE, row)))  # a name may say anything
            words = words.replace(" ".join(path.split()), "")
        if isinstance(error, MemoryError) or _LACK_OF_MEMORY.search(words):
            what = (
                "to decode"
                if is_about_a_file(error)
                else "for so large a batch, or so large a size"
            )
            raise MemoryError(f"There is not enough memory {what}: {cause}") from error
        if attempt <= len(files) + 1 and self.inputs.recover(load, error):
            self._restart()
        elif _OWN_OPERATORS.search(str(error)):  # DALI's traceback would show only our insides
            raise type(error)(f"{cause} {where}") from None
        else:
            raise error
