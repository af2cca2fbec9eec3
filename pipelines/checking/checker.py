"""Compares each stage with its reference, fed the input that the stage really had."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from nvidia.dali.data_node import DataNode
from nvidia.dali.tensors import TensorListCPU, TensorListGPU

from ..recipes.chain import Chain
from ..recipes.ready import find_recipe
from ..recipes.recipe import Recipe
from ..recipes.run import Run
from ..recipes.steps import Step
from ..runtime import batch_size_for, choose_device, require_at_least, to_arrays
from ..sources.folder import Data, as_source
from ..stages.stage import Samples, Tolerances
from ..terminal import progress_bar
from .comparing import compare
from .report import Report, StageResult

# The reference holds several float64 copies of a batch.
_REFERENCE_OVERHEAD = 8


def check(
    data: Data,
    pipeline: Recipe | str = "default",
    *,
    device: str | None = None,
    backend: str = "plugin",
    batch_size: int | None = None,
    limit: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Report:
    """Runs `pipeline` on all the files, or on `limit` of them spread over the data."""
    recipe, device = find_recipe(pipeline), choose_device(device, backend)
    source = as_source(data, recipe.kind, progress=progress)
    count = len(source) if limit is None else min(*require_at_least(1, limit=limit), len(source))
    if batch_size is None:
        batch_size = batch_size_for(source.most_pixels * _REFERENCE_OVERHEAD, 8)
    run = Run(
        recipe.stages, source, _watched, indices=[n * len(source) // count for n in range(count)],
        batch_size=batch_size, device=device, backend=backend, seed=seed,
    )  # fmt: skip
    worst: dict[int, StageResult] = {}
    with progress_bar("Checking", count, progress) as advance:
        for paths, batches in run:
            for index, result in _BatchCheck(run.chain, paths, batches).results():
                worst[index] = max(worst.get(index, result), result, key=_badness)
            advance(len(paths))
    return Report(list(worst.values()), count, device, backend, source.skipped)


def _badness(result: StageResult) -> tuple[bool, float]:
    return not result.ok, result.max_error


def _watched(chain: Chain) -> list[DataNode]:
    nodes = []
    for step in chain.steps:
        for part in step, *step.others.values():
            nodes += [part.input, part.output, *part.drawn.values()]
        nodes += [step.fused.output] if step.fused else []
    return list({id(node): node for node in nodes}.values())


class _BatchCheck:
    """A stage's row also covers what it did to the other fields, and a fused run that it ends."""

    def __init__(
        self, chain: Chain, paths: Sequence[str], batches: Sequence[TensorListCPU | TensorListGPU]
    ) -> None:
        self._steps, self._paths = chain.steps, paths
        watched = list(zip(_watched(chain), batches, strict=True))
        self._samples = {id(node): to_arrays(batch) for node, batch in watched}
        self._layouts = {id(node): batch.layout() for node, batch in watched}

    def results(self) -> Iterator[tuple[int, StageResult]]:
        earlier_is_wrong = False
        for index, step in enumerate(self._steps):
            try:
                results = list(self._of_step(index))
            except (ValueError, OSError) as error:
                # What a wrong stage passes on may be unreadable. That stage is the one to report.
                if earlier_is_wrong:
                    return
                files = ", ".join(self._paths)
                raise ValueError(
                    f"Stage {step.stage.name} could not be checked on {files}: {error}"
                ) from error
            earlier_is_wrong |= not all(result.ok for result in results)
            yield from ((index, replace(result, name=step.stage.name)) for result in results)

    def _of_step(self, index: int) -> Iterator[StageResult]:
        step = self._steps[index]
        yield from self._judged([step], step.output)
        for name, other in step.others.items():
            yield from self._judged([other], other.output, f"in the {name}, ")
        if step.fused:
            run = self._steps[index + 1 - step.fused.length : index + 1]
            names = ", ".join(part.stage.name for part in run[:-1])
            yield from self._judged(run, step.fused.output, f"fused with {names}, ")

    def _judged(
        self, run: Sequence[Step], output: DataNode, where: str = ""
    ) -> Iterator[StageResult]:
        """Holds `output` against the references of `run`, one after the other."""
        expected = self._samples[id(run[0].input)]
        for step in run:
            expected, allowed = self._expectation(step, expected)
        declared, layout = step.stage.output(step.spec), self._layouts[id(output)]
        for sample in zip(self._paths, self._samples[id(output)], expected, allowed, strict=True):
            result = compare(step.stage.name, declared, layout, *sample)
            yield replace(result, detail=where + result.detail)

    def _expectation(self, step: Step, inputs: Samples) -> tuple[Samples, Tolerances]:
        drawn = {name: self._samples[id(node)] for name, node in step.drawn.items()}
        expected = [np.asarray(y) for y in step.stage.reference(inputs, step.spec, **drawn)]
        allowed = step.stage.tolerance(inputs, expected, step.spec)
        for method, values in ("reference", expected), ("tolerance", allowed):
            if not isinstance(values, list) or len(values) != len(inputs):
                raise ValueError(
                    f"its {method}() must return a list with one item for "
                    f"each of the {len(inputs)} samples."
                )
        return expected, allowed
