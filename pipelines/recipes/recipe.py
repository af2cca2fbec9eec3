"""A pipeline's one definition, which serves both running and checking."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from nvidia.dali import Pipeline, fn, types
from nvidia.dali.data_node import DataNode
from nvidia.dali.pipeline import do_not_convert

from ..runtime import (
    batch_size_for,
    choose_device,
    default_threads,
    device_id_for,
    file_names,
    require_at_least,
    to_arrays,
)
from ..sources.folder import Data, Folder, as_folder
from ..stages.inputs import DecodeArray, Read
from ..stages.stage import DataSpec, Stage


@dataclass
class Step:
    """A stage as it was added to a graph."""

    stage: Stage
    spec: DataSpec
    drawn: dict[str, Any]
    output: Any


def add_stages(stages: Sequence[Stage], x: Any, spec: DataSpec) -> list[Step]:
    steps = []
    for stage in stages:
        next_spec = stage.output(spec)
        drawn = stage.draw(x, spec)
        x = stage.apply(x, spec, **drawn)
        if not isinstance(x, DataNode):
            raise TypeError(f"Stage {stage.name} returned {type(x).__name__}; expected a DataNode.")
        steps.append(Step(stage, spec, drawn, x))
        spec = next_spec
    return steps


class Recipe:
    """Stages to run in order. `Read` is put first, unless it is there already."""

    def __init__(self, *stages: Stage) -> None:
        for stage in stages:
            if not isinstance(stage, Stage):
                raise TypeError(f"A recipe was given {stage!r}; expected an instance of Stage.")
        self.stages = stages if stages and isinstance(stages[0], Read) else (Read(), *stages)

    def __repr__(self) -> str:
        return f"Recipe({', '.join(stage.name for stage in self.stages)})"

    @property
    def kind(self) -> str:
        """The kind of `Folder` that it reads."""
        return "arrays" if any(isinstance(s, DecodeArray) for s in self.stages) else "images"

    @do_not_convert
    def apply(
        self, encoded: Any, *, device: str = "cpu", backend: str = "plugin", **stored: Any
    ) -> Any:
        """Adds the stages after `Read` to a pipeline of your own, given the files' bytes.

        Files other than 8-bit images need `stored_dtype`, and arrays `stored_rank`.
        """
        spec = DataSpec(device=device, backend=backend, **stored)
        return add_stages(self.stages[1:], encoded, spec)[-1].output

    def run(
        self,
        data: Data,
        *,
        batch_size: int | None = None,
        device: str | None = None,
        backend: str = "plugin",
        seed: int = 0,
    ) -> Iterator[tuple[str, Any]]:
        """Yields the path and the output, as a NumPy array, of each file in order."""
        device = choose_device(device, backend)
        folder = as_folder(data, self.kind)
        run = Run(self, folder, batch_size, device, backend, seed)
        for paths, (outputs,) in run.batches([run.steps[-1].output], folder.files):
            yield from zip(paths, to_arrays(outputs), strict=True)


def first_spec(folder: Folder, device: str, backend: str) -> DataSpec:
    return DataSpec(
        device=device,
        backend=backend,
        stored_dtype=folder.dtype,
        stored_rank=folder.rank,
        needs_numpy=folder.needs_numpy,
    )


class Run:
    """One pass of a recipe over files, in which any of the graph's nodes can be looked at."""

    def __init__(
        self,
        recipe: Recipe,
        folder: Folder,
        batch_size: int | None,
        device: str,
        backend: str,
        seed: int,
    ) -> None:
        if batch_size is None:
            batch_size = batch_size_for(folder.most_pixels, 32)
        require_at_least(1, batch_size=batch_size)
        require_at_least(0, seed=seed)
        self._folder, self._batch_size = folder, min(batch_size, len(folder))
        self._pipeline = Pipeline(
            self._batch_size,
            default_threads(),
            device_id_for(device),
            seed=seed,
            prefetch_queue_depth=1,
        )
        with self._pipeline:
            paths = fn.external_source(name="paths", dtype=types.UINT8, ndim=1)
            self.steps = add_stages(recipe.stages, paths, first_spec(folder, device, backend))

    def batches(
        self, nodes: Sequence[Any], files: Sequence[str]
    ) -> Iterator[tuple[Sequence[str], Sequence[Any]]]:
        """Yields each batch's paths, and DALI's batch for each of `nodes`."""
        self._pipeline.set_outputs(*nodes)
        for start in range(0, len(files), self._batch_size):
            paths = files[start : start + self._batch_size]
            try:
                outputs = self._pipeline.run(paths=file_names(paths))
            except RuntimeError as error:
                self._folder.name_the_culprit(paths, error)
                raise
            yield paths, outputs
