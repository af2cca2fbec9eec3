"""A PyTorch loader that never loses its place."""

import contextlib
import functools
import importlib.util
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from .. import ranks
from ..recipes.ready import find_recipe
from ..recipes.recipe import Recipe
from ..recipes.stream import Job, Stream
from ..runtime import choose_device, default_threads, device_id_for, gpu_count, require_at_least
from ..sources.folder import Data, as_source
from ..sources.image_cache import ImageCache, bytes_in
from ..sources.labels import PADDING_LABEL
from ..sources.scan import Skipped
from ..stages.stage import IMAGE
from ..terminal import printable, warn
from .agreement import agreed_source, identity, require_same_epoch
from .batch import Batch, batch_nodes, ignore_padding, to_batch
from .cursor import Cursor, Place
from .schedule import Schedule
from .state import State, restored, settings_of, stored
from .weights import Weights, chances_for

__all__ = ["PADDING_LABEL", "Batch", "Loader"]


class Loader:
    """Batches of PyTorch tensors. Each ``for`` loop over it is one epoch.

    Args:
        data: A path, a `Folder` or `Files`.
        pipeline: A `Recipe`, a ready one's name, or "module:name".
        batch_size: Per rank.
        shuffle: Shuffles the whole data set anew for each epoch.
        drop_last: Leaves out the last step if it is short.
        seed: Decides the order and the random stages. Give every rank the same.
        weights: One for each file, or "balanced". An epoch is then drawn with replacement.
        cache: Bytes, or text such as "20GB". So much of the decoded images stays on the device.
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
        pipeline: Recipe | str = "train",
        *,
        batch_size: int = 64,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int = 0,
        weights: Weights | None = None,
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
        (batch_size,) = require_at_least(1, batch_size=batch_size)
        (seed,) = require_at_least(0, seed=seed)
        if num_threads is not None:
            (num_threads,) = require_at_least(1, num_threads=num_threads)
        self._threads, self._cache_bytes = num_threads, 0 if cache is None else bytes_in(cache)
        self._cache: ImageCache | None = None
        self._given_share, self._given_gpu = _share(rank, world_size), device_id
        self.recipe, self.device = find_recipe(pipeline), choose_device(device, backend)
        if self.device == "gpu" and device_id is not None and device_id not in range(gpu_count()):
            raise ValueError(f"`device_id` is {device_id!r}; expected 0 to {gpu_count() - 1}.")
        self._backend, self._pads, self._channels_last = backend, on_error == "pad", channels_last
        share = self._given_share or (0, 1)
        with contextlib.suppress(ranks.UnknownRankError):  # a process group may yet be made
            share = self._given_share or ranks.launch_rank() or share
        is_shared = self._given_share is None or share[1] > 1
        self.folder = as_source(
            data, self.recipe.kind, distributed=is_shared, progress=share[0] == 0
        )
        self.failed: list[Skipped] = []
        self._weights = weights
        self._schedule = Schedule(0, batch_size, *share, bool(shuffle), bool(drop_last), seed)
        self._plan(*share)
        self._identity = identity(repr(self.recipe), bool(shuffle)) if is_shared else None
        self._cursor, self._has_agreed, self._process = Cursor(Place(0)), False, os.getpid()
        self._loops, self._finished_loops, self._is_told_its_epoch = 0, 0, False
        self._stream: Stream | None = self._new_stream()
        self._stream_place: Place | None = self._cursor.place  # what the stream would go on from

    def __len__(self) -> int:
        self._find_share()
        return self._schedule.steps

    @property
    def classes(self) -> list[str]:
        return self.folder.classes

    @property
    def device_id(self) -> int | None:
        is_given = self._given_gpu is not None and self.device == "gpu"
        return self._given_gpu if is_given else device_id_for(self.device)

    @property
    def epoch(self) -> int:
        """The epoch that the next batch belongs to."""
        return self._cursor.place.epoch

    @property
    def sampler(self) -> "Loader":
        """Training frameworks call ``sampler.set_epoch``."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Makes the next loop run that epoch, or the rest of it after `load_state_dict`."""
        (epoch,) = require_at_least(0, epoch=epoch)
        self._cursor, self._is_told_its_epoch = self._cursor.in_epoch(epoch), True

    def __iter__(self) -> Iterator[Batch]:
        return _Loop(self)

    def state_dict(self) -> State:
        """The place after the last batch that was yielded, as plain values."""
        return stored(self._cursor.place, self._schedule, self._settings, self._graph())

    def load_state_dict(self, state: Mapping[str, object], strict: bool = True) -> None:
        """Makes the next loop go on from `state`.

        The state of another rank, device or recipe gives the right files with new random values.
        Unless `strict`, the files and their weights may have changed.
        """
        self._find_share()
        place = restored(state, self._schedule, self._settings, self._graph(), strict)
        self._cursor, self._is_told_its_epoch = Cursor(place, is_loaded=True), True

    def close(self) -> None:
        """Frees the threads, memory and cache. The place is kept, and a loop starts them anew."""
        self._end_stream()
        self._cache = None

    def _end_stream(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None and self._process == os.getpid():
            stream.close()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_stream": None, "_cache": None, "_has_agreed": False}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _process=os.getpid(), failed=list(state["failed"]))  # type: ignore[call-overload]

    def _graph(self) -> list[int | str]:
        """What must be the same for DALI's own checkpoint to apply."""
        return [self._schedule.rank, self.device, self._backend, repr(self.recipe)]

    def _plan(self, rank: int, world_size: int) -> None:
        schedule = replace(
            self._schedule, files=len(self.folder), rank=rank, world_size=world_size,
            chances=chances_for(self._weights, self.folder),
        )  # fmt: skip
        if schedule.steps == 0:
            raise ValueError(
                f"`drop_last` leaves nothing: {len(self.folder)} files do not fill a batch of "
                f"{schedule.batch_size} on {world_size} rank(s)."
            )
        self._schedule, self._settings = schedule, settings_of(schedule, self.folder)
        self._rows = np.array(self.folder.rows, np.int64)

    def _find_share(self) -> None:
        """Frameworks start their ranks after the program has built its loaders."""
        schedule, source = self._schedule, self.folder
        old = schedule.rank, schedule.world_size
        share = self._given_share or ranks.launch_rank() or old
        if not self._has_agreed and share[1] == ranks.group_rank()[1] > 1:
            seed = schedule.seed if schedule.is_random else None
            source = agreed_source(self._identity, source, seed)
        if share != old or source is not self.folder:
            cursor = self._cursor.for_another_share()
            if cursor.place.step and (share[1] != old[1] or source is not self.folder):
                raise RuntimeError(
                    "The ranks or their files have changed since load_state_dict(). Call it after "
                    "torch.distributed.init_process_group()."
                )
            self.close()
            self.folder, self._cursor = source, cursor
            self._plan(*share)
        self._has_agreed |= share[1] == ranks.group_rank()[1] > 1

    def _new_stream(self) -> Stream:
        schedule, steps, place = self._schedule, self._schedule.steps, self._cursor.place
        first = place.epoch * steps + place.step
        entropy = np.random.SeedSequence([schedule.seed, schedule.rank, first])
        if self._cache_bytes and self._cache is None:
            self._cache = ImageCache(
                self._cache_bytes, len(self.folder), self.folder.rank, self.device
            )
        job = Job(
            self.recipe.stages,
            self.folder,
            # Never ends, so that DALI prefetches across epochs.
            lambda number: schedule.batch(*divmod(first + number, steps)),
            functools.partial(batch_nodes, device=self.device),
            schedule.batch_size,
            self._threads or default_threads(),
            self.device,
            self.device_id,
            self._backend,
            seed=int(entropy.generate_state(1)[0]),
            # On the GPU, reading, decoding and the rest each work on a batch of their own.
            prefetched=4 if self.device == "gpu" and self.recipe.kind == "images" else 2,
            checkpoints=True,
            pads=self._pads,
            cache=self._cache,
        )
        stream = Stream(job, place.checkpoint)
        layout = stream.chain.fields[IMAGE].spec.layout
        if self._channels_last and not layout.startswith("C"):
            raise ValueError(
                f"`channels_last` was given, but the pipeline gives layout {layout!r}; expected "
                "one that starts with C."
            )
        return stream

    def _begin_loop(self) -> tuple[Cursor, bool]:
        self._refuse_fork()
        self._find_share()
        if self._stream is not None and self._stream.job.device_id != self.device_id:
            self.close()
        # One rank may loop more often than the others, as when it alone looks at a first batch.
        may_drift = self._given_share is None and self._schedule.world_size > 1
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

    def _fetch(self) -> tuple[Batch, Place]:
        """The next batch, and the place after it."""
        import torch

        self._refuse_fork()
        place = self._cursor.place
        # After an exception or a jump, the stream is somewhere else.
        if self._stream is None or self._stream_place is not place:
            self._end_stream()
            self._stream = self._new_stream()
        stream, self._stream_place = self._stream, None
        gpu = stream.job.device_id
        delivery = stream.next(None if gpu is None else torch.cuda.current_stream(gpu))
        assert delivery is not None
        batch = to_batch(delivery, self._rows, self._channels_last)
        if not self._schedule.is_random:
            ignore_padding(batch, self.folder.mask_fill)
        # A pipeline that changes nothing may pass a cached image on as it is.
        if self._cache and self._cache.has_at(delivery.load.files[0], batch.images.data_ptr()):
            batch.images = batch.images.clone()
        for file in delivery.load.failed.values():
            self._note_failure(file)
        self._stream_place = place.advanced(self._schedule.steps, stream.checkpoint)
        return batch, self._stream_place

    def _note_failure(self, file: Skipped) -> None:
        if all(file.path != known.path for known in self.failed):
            self.failed.append(file)
            text = printable(f"{file.path} is unusable ({file.reason})")
            warn(f"{text}, and becomes padding.")


class _Loop:
    """One epoch. It begins at the first batch, since frameworks set the epoch after `iter`."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._cursor: Cursor | None = None
        self._has_batches = True

    def __iter__(self) -> "_Loop":
        return self

    def __next__(self) -> Batch:
        if self._cursor is None:
            self._cursor, self._has_batches = self._loader._begin_loop()
        if not self._has_batches:
            raise StopIteration
        if self._cursor is not self._loader._cursor:
            raise RuntimeError("The loader was restarted during this loop; it serves only one.")
        batch, place = self._loader._fetch()
        # Python runs no signal handler between these two lines.
        self._cursor.place, self._has_batches = place, place.step != 0
        return batch


def _share(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise ValueError("Only one of `rank` and `world_size` was given; expected both.")
    (rank,) = require_at_least(0, rank=rank)
    return rank, require_at_least(rank + 1, world_size=world_size)[0]
