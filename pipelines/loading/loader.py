"""A PyTorch loader on DALI's own iterator."""

import base64
import hashlib
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, fn, types

from .. import ranks
from ..recipes.ready import find_recipe
from ..recipes.recipe import Recipe, add_stages, first_spec
from ..runtime import choose_device, default_threads, device_id_for, file_names, require_at_least
from ..sources.folder import Data, as_folder
from .schedule import Schedule

# What PyTorch's losses ignore by default.
PADDING_LABEL = -100
_STATE_VERSION = 1


@dataclass(frozen=True)
class Batch:
    """Unpacks to ``images, labels``. `indices`, on the CPU, point into the folder's `files`."""

    images: Any
    labels: Any
    indices: Any

    @property
    def padding(self) -> Any:
        """True for a sample that only fills up this rank's last batch."""
        return self.labels == PADDING_LABEL

    def __iter__(self) -> Iterator[Any]:
        return iter((self.images, self.labels))


def _iterator_class() -> Any:
    try:
        from nvidia.dali.plugin.pytorch import DALIGenericIterator
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("Loader needs PyTorch: run `pip install torch`.") from error
    return DALIGenericIterator


class Loader:
    """Batches of PyTorch tensors. Each ``for`` loop over it is one epoch.

    Args:
        data: A path, or a `Folder` for control over the scan.
        pipeline: A `Recipe`, a ready one's name, or "module:name".
        batch_size: Per rank.
        shuffle: Shuffles the whole data set anew for each epoch.
        drop_last: Leaves out the last step if it is short.
        seed: Decides the order and the random stages. Give every rank the same.
        device: "cpu" or "gpu"; by default the GPU where there is one.
        device_id: By default torchrun's LOCAL_RANK, or 0.
        rank, world_size: By default those of torch.distributed or torchrun.
    """

    def __init__(
        self,
        data: Data,
        pipeline: Recipe | str = "train",
        *,
        batch_size: int = 64,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int = 0,
        device: str | None = None,
        device_id: int | None = None,
        backend: str = "plugin",
        num_threads: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self._iterator_class = _iterator_class()
        if (rank is None) != (world_size is None):
            raise ValueError("Only one of `rank` and `world_size` was given; expected both.")
        if rank is None or world_size is None:
            rank, world_size = ranks.launch_rank()
        self._num_threads = default_threads() if num_threads is None else num_threads
        require_at_least(1, batch_size=batch_size, num_threads=self._num_threads)
        require_at_least(0, seed=seed, rank=rank)
        require_at_least(rank + 1, world_size=world_size)
        self.recipe, self.device = find_recipe(pipeline), choose_device(device, backend)
        own_device = device_id is None or self.device == "cpu"
        self.device_id = device_id_for(self.device) if own_device else device_id
        self.folder = as_folder(data, self.recipe.kind, progress=rank == 0)
        self._spec = first_spec(self.folder, self.device, backend)
        self._schedule = Schedule(
            len(self.folder), batch_size, rank, world_size, shuffle, drop_last, seed
        )
        if len(self) == 0:
            raise ValueError(
                f"`drop_last` leaves nothing: {len(self.folder)} files do not fill a batch of "
                f"{batch_size} on {world_size} rank(s)."
            )
        self._start(0)

    def __len__(self) -> int:
        return self._schedule.steps

    @property
    def classes(self) -> list[str]:
        return self.folder.classes

    @property
    def epoch(self) -> int:
        """The epoch that the next batch belongs to."""
        return self._position // len(self)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next loop run that epoch, or the rest of it after `load_state_dict`."""
        require_at_least(0, epoch=epoch)
        if epoch != self.epoch or self._is_abandoned():
            self._start(epoch * len(self))

    def __iter__(self) -> Iterator[Batch]:
        if self._is_abandoned():
            self._start((self.epoch + 1) * len(self))
        epoch, loop = self.epoch, object()
        self._loop: object | None = loop
        while self.epoch == epoch:
            yield self._next_batch()
            if self._loop is not loop:
                raise RuntimeError("The loader was restarted during this loop; it serves only one.")

    def _is_abandoned(self) -> bool:
        return self._loop is not None and self._position % len(self) != 0

    def _next_batch(self) -> Batch:
        try:
            (outputs,) = next(self._iterator)
        except RuntimeError as error:
            indices, _ = self._schedule.batch(*divmod(self._position, len(self)))
            self.folder.name_the_culprit([self.folder.files[index] for index in indices], error)
            if "dense" not in str(error).lower():
                raise
            raise ValueError(
                "The samples of a batch differ in shape; expected a pipeline that resizes or crops "
                "them to one size, or batch_size=1."
            ) from error
        self._position += 1
        return Batch(**outputs)

    def _start(self, position: int, origin: int | None = None, state: bytes | None = None) -> None:
        """Makes a pipeline whose next batch is the one at `position`, counted over all epochs.

        `state` is the checkpoint of a pipeline that was started at `origin`.
        """
        origin = position if origin is None else origin
        schedule = self._schedule
        entropy = np.random.SeedSequence([schedule.seed, schedule.rank, origin])
        pipeline = Pipeline(
            schedule.batch_size,
            self._num_threads,
            self.device_id,
            seed=int(entropy.generate_state(1)[0]),
            enable_checkpointing=True,
            checkpoint=state,
        )
        with pipeline:
            paths, labels, indices = fn.external_source(
                _source(schedule, self.folder.files, self.folder.labels, origin),
                num_outputs=3,
                dtype=[types.UINT8, types.INT64, types.INT64],
            )
            images = add_stages(self.recipe.stages, paths, self._spec)[-1].output
            pipeline.set_outputs(images, labels.gpu() if self.device == "gpu" else labels, indices)
        self._iterator = self._iterator_class(
            pipeline, ["images", "labels", "indices"], prepare_first_batch=False
        )
        self._origin, self._position, self._loop = origin, position, None

    def _settings(self) -> dict[str, Any]:
        """What must be the same for a checkpoint to mean the same."""
        settings = asdict(self._schedule)
        del settings["rank"]
        names = hashlib.sha256()
        for file in self.folder.files:
            names.update(os.fsencode(file[len(self.folder.path) :].lstrip(os.sep)) + b"\0")
        return {"format_version": _STATE_VERSION, **settings, "file_names": names.hexdigest()}

    def _graph(self) -> list[Any]:
        """What must be the same for DALI's own checkpoint to apply."""
        return [self._schedule.rank, self.device, self._spec.backend, repr(self.recipe)]

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was yielded, as plain values."""
        return self._settings() | {
            "position": self._position,
            "origin": self._origin,
            "graph": self._graph(),
            "pipeline": base64.b64encode(self._iterator.checkpoints()[0]).decode(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Makes the next loop go on from `state`.

        The state of another rank, device or recipe gives the right files with new random values.
        """
        for name, value in self._settings().items():
            if state.get(name) != value:
                raise ValueError(
                    f"The checkpoint has {name}={state.get(name)!r}, but the loader has {value!r}. "
                    "Use set_epoch() to go on with other settings or files."
                )
        if state["graph"] == self._graph():
            self._start(state["position"], state["origin"], base64.b64decode(state["pipeline"]))
        else:
            self._start(state["position"])


def _source(schedule: Schedule, files: list[str], labels: list[int], origin: int) -> Any:
    """Never ends, so that DALI prefetches across epochs."""

    def batch(iteration: int) -> tuple[Any, ...]:
        indices, padding = schedule.batch(*divmod(origin + iteration, schedule.steps))
        own_labels = np.where(padding, PADDING_LABEL, [labels[index] for index in indices])
        return file_names(files[index] for index in indices), own_labels, indices

    return batch
