"""A PyTorch loader that never loses its position."""

import contextlib
import functools
import importlib.util
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from .. import devices, ranks
from ..arguments import integer
from ..inputs.cache import SampleCache, bytes_in
from ..inputs.prefetch import Order, Supply
from ..recipes.affines import affines_for
from ..recipes.caching import cache_for
from ..recipes.finding import Pipeline, find_recipe
from ..recipes.plan import plan_for
from ..recipes.stream import Job, Stream
from ..sources.fields import IMAGE
from ..sources.folder import Data, as_source
from ..sources.skipping import Skipped
from ..terminal import described, printable, warn
from .agreement import agreed_source, identity, require_same_epoch
from .batch import Batch, batch_nodes, each, ignore_padding, to_batch
from .position import Cursor, Position
from .schedule import Schedule
from .state import State, restored, settings_of, stored
from .weights import Weights, chances_for

# Each pass over an epoch draws from a stretch of its own of the random stages' sequence.
_SAMPLES_PER_PASS = 2**44


class Loader:
    """Batches of PyTorch tensors. Each ``for`` loop over it is one epoch.

    Args:
        data: A path, a `Folder`, `Files`, `Shards` or `Samples`.
        pipeline: A `Recipe`, a ready one's name, "module:name", or a transform to `convert`.
        batch_size: Per rank.
        shuffle: Shuffles the whole data set anew for each epoch. With "local" each rank keeps
            its samples, and shuffles those.
        drop_last: Leaves out the last step if it is short.
        seed: Decides the order and the random stages. Give every rank the same.
        weights: One for each file, the name of a field, or "balanced". An epoch is then drawn
            with replacement.
        repeats: Gives each sample that many times in an epoch, from one decoding.
        collate_fn: The loop gets what this returns for each `Batch`.
        cache: Bytes, or text such as "20GB". So much of the samples stays on the device.
        on_error: With "pad", a file that fails becomes padding, and is listed in `failed`.
        channels_last: Gives the same N x C x H x W values in channels-last memory.
        device: "cpu" or "gpu"; by default the GPU where there is one.
        device_id: By default torch's current device, or the launcher's local rank.
        rank, world_size: By default those of torch.distributed or of the launcher.
    """

    batch_sampler = None  # Lightning reads it wherever there is a `sampler`

    def __init__(
        self,
        data: Data,
        pipeline: Pipeline = "train",
        *,
        batch_size: int = 64,
        shuffle: bool | Literal["local"] = True,
        drop_last: bool = False,
        seed: int = 0,
        weights: Weights | None = None,
        repeats: int = 1,
        collate_fn: Callable[[Batch], Any] | None = None,
        cache: int | str | None = None,
        on_error: Literal["raise", "pad"] = "raise",
        channels_last: bool = False,
        device: str | None = None,
        device_id: int | None = None,
        backend: str = "plugin",
        num_threads: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        if importlib.util.find_spec("torch") is None:
            raise ModuleNotFoundError("Loader needs PyTorch: run `pip install torch`.")
        if on_error not in ("raise", "pad"):
            raise ValueError(f"`on_error` is {on_error!r}; expected 'raise' or 'pad'.")
        if isinstance(shuffle, str) and shuffle != "local":
            raise ValueError(f"`shuffle` is {shuffle!r}; expected True, False or 'local'.")
        shuffle = "local" if isinstance(shuffle, str) else bool(shuffle)
        if (repeats := integer("repeats", repeats, 1)) > 1 and shuffle == "local":
            raise ValueError("`repeats` was given with shuffle='local'; expected shuffle=True.")
        if collate_fn is not None and not callable(collate_fn):
            raise TypeError(f"`collate_fn` is {described(collate_fn)}; expected a function.")
        batch_size, seed = integer("batch_size", batch_size, 1), integer("seed", seed, 0)
        self._threads = None if num_threads is None else integer("num_threads", num_threads, 1)
        self._cache_bytes = 0 if cache is None else bytes_in(cache)
        self._cache: SampleCache | None = None
        self._given_shard, self._given_gpu = _shard(rank, world_size), device_id
        self.recipe, self.device = find_recipe(pipeline), devices.choose_device(device, backend)
        gpus = devices.gpu_count() if self.device == "gpu" else 0
        if gpus and device_id not in (None, *range(gpus)):
            raise ValueError(f"`device_id` is {device_id!r}; expected 0 to {gpus - 1}.")
        self._backend, self._pads, self._channels_last = backend, on_error == "pad", channels_last
        shard = self._given_shard or (0, 1)
        with contextlib.suppress(ranks.UnknownRankError):  # a process group may yet be made
            shard = self._given_shard or ranks.launch_rank() or shard
        is_shared = self._given_shard is None or shard[1] > 1
        self.folder = as_source(
            data, self.recipe.kind, distributed=is_shared, progress=shard[0] == 0
        )
        self.failed: list[Skipped] = []
        self._weights, self._collate = weights, collate_fn
        self._schedule = Schedule(
            0, batch_size, *shard, shuffle, bool(drop_last), seed, None, repeats
        )
        self._prepare(*shard)
        names = (stage.name for stage in self.recipe.stages)
        self._identity = identity(*names, shuffle) if is_shared else None
        self._cursor, self._has_agreed, self._process = Cursor(Position(0)), False, os.getpid()
        self._loops, self._finished_loops, self._is_told_its_epoch = 0, 0, False
        self._passes: dict[int, int] = {}  # how often each epoch has been finished
        self._stream: Stream | None = self._new_stream()
        self._stream_position: Position | None = self._cursor.position  # it would go on from there

    def __len__(self) -> int:
        self._find_shard()
        return self._schedule.steps

    @property
    def classes(self) -> list[str]:
        return self.folder.classes

    @property
    def device_id(self) -> int | None:
        is_given = self._given_gpu is not None and self.device == "gpu"
        return self._given_gpu if is_given else devices.device_id_for(self.device)

    @property
    def epoch(self) -> int:
        """The epoch that the next batch belongs to."""
        return self._cursor.position.epoch

    @property
    def sampler(self) -> "Loader":
        """Training frameworks call ``sampler.set_epoch``."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Makes the next loop run that epoch, or the rest of it after `load_state_dict`."""
        epoch = integer("epoch", epoch, 0)
        self._cursor, self._is_told_its_epoch = self._cursor.in_epoch(epoch), True

    def __iter__(self) -> Iterator[Any]:
        return _Loop(self)

    def state_dict(self) -> State:
        """The position after the last batch that was yielded, as plain values."""
        position = self._cursor.position
        return stored(position, self._passes.get(position.epoch, 0), self._schedule, self._settings)

    def load_state_dict(self, state: Mapping[str, object], strict: bool = True) -> None:
        """Makes the next loop go on from `state`.

        Any rank's state serves all, also with another batch size or number of ranks. Unless
        `strict`, the files and their weights may have changed.
        """
        self._find_shard()
        position, passes = restored(state, self._schedule, self._settings, strict)
        self._passes = {position.epoch: passes}
        self._cursor, self._is_told_its_epoch = Cursor(position, is_loaded=True), True

    def close(self) -> None:
        """Frees the threads, memory and cache. A later loop starts them anew, where it stood."""
        self._end_stream()
        if self._cache is not None:
            self._cache.clear()
        self._cache = None
        if self._process == os.getpid():
            devices.release_unused_memory(self.device)

    def _end_stream(self) -> None:
        """The stream is forgotten last, so that a later call finishes an interrupted one."""
        self._stream_position = None
        if self._stream is not None and self._process == os.getpid():
            self._stream.close()
        self._stream = None

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_stream": None, "_cache": None, "_has_agreed": False}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _process=os.getpid(), failed=[*state["failed"]])
        self._passes = dict(self._passes)

    def _prepare(self, rank: int, world_size: int) -> None:
        schedule = replace(
            self._schedule, files=len(self.folder), rank=rank, world_size=world_size,
            chances=chances_for(self._weights, self.folder),
        )  # fmt: skip
        if schedule.steps == 0:
            raise ValueError(
                f"`drop_last` leaves nothing: {len(self.folder)} files do not fill a batch of "
                f"{schedule.batch_size} on {world_size} rank(s)."
            )
        if not schedule.own_files().any():
            raise ValueError(
                f"With shuffle='local' all the files of rank {rank} have a weight of 0; expected "
                "shuffle=True, or a subset without those files."
            )
        self._schedule, self._settings = schedule, settings_of(schedule, self.folder)
        self._plan = plan_for(self.folder, self.recipe.stages, self.device, self._backend)
        self._affines = affines_for(self._plan, self.folder)
        for *_, last in self._plan.paths() if self._channels_last else []:
            if not (layout := self._plan.steps[last].outputs[IMAGE].layout).startswith("C"):
                raise ValueError(
                    f"`channels_last` was given, but the pipeline gives layout {layout!r}; "
                    "expected one that starts with C."
                )

    def _find_shard(self) -> None:
        """Frameworks start their ranks after the program has built its loaders."""
        schedule, source = self._schedule, self.folder
        old = schedule.rank, schedule.world_size
        shard = self._given_shard or ranks.launch_rank() or old
        if not self._has_agreed and shard[1] == ranks.group_rank()[1] > 1:
            seed = schedule.seed if schedule.is_random else None
            source = agreed_source(self._identity, source, seed)
        if shard != old or source is not self.folder:
            cursor = self._cursor.for_another_shard()
            is_under_way = cursor.position.step or cursor.position.carry
            if is_under_way and (shard[1] != old[1] or source is not self.folder):
                raise RuntimeError(
                    "The ranks or their files have changed since load_state_dict(). Call it after "
                    "torch.distributed.init_process_group()."
                )
            self.close()
            self.folder, self._cursor = source, cursor
            self._prepare(*shard)
        self._has_agreed |= shard[1] == ranks.group_rank()[1] > 1

    def _new_stream(self) -> Stream:
        schedule, steps, position = self._schedule, self._schedule.steps, self._cursor.position
        first = position.epoch * steps + position.step
        offset = self._passes.get(position.epoch, 0) * _SAMPLES_PER_PASS
        if self._cache_bytes and self._cache is None:
            size, is_needed = self._cache_bytes, schedule.own_files()
            self._cache = cache_for(self._plan, self.folder, size, is_needed, self.device_id)

        def orders(number: int) -> Order:  # never ends, so that DALI prefetches across epochs
            epoch, step = divmod(first + number, steps)
            return schedule.batch(epoch, step, position.carry if epoch == position.epoch else None)

        # The rest of another run's epoch may have files that this rank's cache does not expect.
        cache = None if position.carry else self._cache
        threads = self._threads or devices.default_threads()
        job = Job(
            self._plan,
            Supply(self.folder, orders, threads, self._pads, cache, schedule.repeats > 1),
            functools.partial(batch_nodes, device=self.device, affines=self._affines),
            schedule.batch_size,
            self.device_id,
            int(np.random.SeedSequence([schedule.seed, schedule.rank, 0]).generate_state(1)[0]),
            lambda number: offset + schedule.samples_before(*divmod(first + number, steps)),
            # On the GPU, reading, decoding and the rest each work on a batch of their own.
            prefetched=4 if self.device == "gpu" and self.recipe.kind == "images" else 2,
        )
        return Stream(job, position.checkpoint)

    def _begin_loop(self) -> tuple[Cursor, bool]:
        self._refuse_fork()
        self._find_shard()
        if self._stream is not None and self._stream.job.device_id != self.device_id:
            self.close()
        # One rank may loop more often than the others, as when it alone looks at a first batch.
        may_drift = self._given_shard is None and self._schedule.world_size > 1
        may_drift &= self._schedule.is_random and not self._is_told_its_epoch
        has_just_finished = self._loops > 0 and not self._cursor.is_abandoned
        self._cursor, has_batches = self._cursor.for_a_loop(may_drift and self._loops == 1)
        if may_drift and has_just_finished and self._has_agreed and ranks.process_group():
            self._finished_loops += 1
            require_same_epoch(self._identity, self._finished_loops, self.epoch)
        self._loops += 1
        return self._cursor, has_batches

    def _refuse_fork(self) -> None:
        if self._process != os.getpid():
            raise RuntimeError(
                "The loader was built before this process was forked, and DALI does not survive a "
                "fork. Build it in this process, or start processes with 'spawn'."
            )

    def _fetch(self) -> tuple[Any, Position, int]:
        """The next batch, the position after it, and how often its epoch is finished then."""
        import torch

        self._refuse_fork()
        position = self._cursor.position
        # After an exception or a jump, the stream is somewhere else.
        if self._stream is None or self._stream_position is not position:
            self._end_stream()
            self._stream = self._new_stream()
        stream, self._stream_position = self._stream, None
        gpu = stream.job.device_id
        delivery = stream.next(None if gpu is None else torch.cuda.current_stream(gpu))
        assert delivery is not None
        batch = to_batch(delivery, stream.graph, self.folder, self._affines, self._channels_last)
        if not self._schedule.is_random:
            ignore_padding(batch, self.folder.rules.masks.fill)
        # A pipeline that changes nothing may pass a cached image on as it is.
        if cache := self._cache:
            is_cached = functools.partial(cache.has_at, delivery.load.indices[0])
            batch.images = each(lambda x: x.clone() if is_cached(x.data_ptr()) else x, batch.images)
        for file in delivery.load.failed.values():
            if all(file.path != known.path for known in self.failed):
                self.failed.append(file)
                warn(printable(f"{file.path} is unusable ({file.reason}), and becomes padding."))
        after = position.advanced(self._schedule.steps, stream.checkpoint)
        passes = self._passes.get(position.epoch, 0)
        if self._passes.get(after.epoch, 0) == passes and after.carry == position.carry:
            self._stream_position = after
        else:  # the stream has drawn the next epoch for the wrong pass, or from the wrong place
            after = Position(after.epoch)
        return self._collate(batch) if self._collate else batch, after, passes + (after.step == 0)


class _Loop:
    """One epoch. It begins at the first batch, since frameworks set the epoch after `iter`."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._cursor: Cursor | None = None
        self._has_batches = True

    def __iter__(self) -> "_Loop":
        return self

    def __next__(self) -> Any:
        if self._cursor is None:
            self._cursor, self._has_batches = self._loader._begin_loop()
        if not self._has_batches:
            raise StopIteration
        if self._cursor is not self._loader._cursor:
            raise RuntimeError("The loader was restarted during this loop; it serves only one.")
        cursor, passes, epoch = self._cursor, self._loader._passes, self._cursor.position.epoch
        batch, after, finished = self._loader._fetch()
        # Python runs no signal handler between these two lines.
        cursor.position, passes[epoch], self._has_batches = after, finished, after.step != 0
        return batch


def _shard(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise ValueError("Only one of `rank` and `world_size` was given; expected both.")
    rank = integer("rank", rank, 0)
    return rank, integer("world_size", world_size, rank + 1)
