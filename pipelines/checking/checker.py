"""Compares each stage with its reference, fed the input that the stage really had."""

import functools
from collections.abc import Iterator, Sequence

from nvidia.dali.data_node import DataNode
from nvidia.dali.tensors import TensorListCPU, TensorListGPU

from ..recipes.chain import Chain
from ..recipes.ready import find_recipe
from ..recipes.recipe import Recipe
from ..recipes.run import Run
from ..recipes.steps import Step
from ..runtime import batch_size_for, choose_device, spread, to_arrays
from ..sources.folder import Data, as_source
from ..stages.stage import Samples, Tolerances
from ..terminal import progress_bar
from .remarks import Seen, remark_on
from .report import Remark, Report
from .rows import Outputs, Row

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
    indices = spread(len(source), limit)
    if batch_size is None:
        batch_size = batch_size_for(source.most_pixels * _REFERENCE_OVERHEAD, 8)
    run = Run(
        recipe.stages, source, _watched, indices=indices,
        batch_size=batch_size, device=device, backend=backend, seed=seed,
    )  # fmt: skip
    rows, remarks = [_row_for(step) for step in run.chain.steps], list[Remark]()
    with progress_bar("Checking", len(indices), progress) as advance:
        for paths, batches in run:
            batch = _BatchCheck(run.chain, paths, batches)
            batch.judge(rows)
            remarks += batch.remarks()
            advance(len(paths))
    results = [row.result() for row in rows]
    return Report(results, len(indices), device, backend, source.skipped, remarks)


def _row_for(step: Step) -> Row:
    is_circular = step.stage.runs_its_reference(step.spec)
    return Row(step.stage.name, "this backend runs the reference itself" if is_circular else None)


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

    def judge(self, rows: Sequence[Row]) -> None:
        wrong: set[str] = set()
        for index, row in enumerate(rows):
            earlier = set(wrong)
            for run, output, where in self._parts_of(index):
                declared = run[-1].stage.output(run[-1].spec)
                outputs = Outputs(
                    self._paths, self._samples[id(output)], self._layouts[id(output)], declared
                )
                wrong |= row.judge(outputs, functools.partial(self._expectation, run), where)
            row.excuse(earlier)

    def _parts_of(self, index: int) -> Iterator[tuple[Sequence[Step], DataNode, str]]:
        """Runs of steps, each with the output that they must give, and the words for it."""
        step = self._steps[index]
        yield [step], step.output, ""
        for name, other in step.others.items():
            yield [other], other.output, f"in the {name}, "
        if step.fused:
            run = self._steps[index + 1 - step.fused.length : index + 1]
            names = ", ".join(part.stage.name for part in run[:-1])
            yield run, step.fused.output, f"fused with {names}, "

    def _expectation(self, run: Sequence[Step], places: list[int]) -> tuple[Samples, Tolerances]:
        """By the references of `run`, one after the other."""

        def chosen(node: DataNode) -> Samples:
            return [self._samples[id(node)][place] for place in places]

        expected = chosen(run[0].input)
        for step in run:
            drawn = {name: chosen(node) for name, node in step.drawn.items()}
            expected, allowed = step.stage.expectation(expected, step.spec, **drawn)
        return expected, allowed

    def remarks(self) -> Iterator[Remark]:
        # Until a file is decoded, it has no layout.
        steps = [step for step in self._steps if self._layouts[id(step.output)]]
        for place, path in enumerate(self._paths if steps else []):
            history = [
                Seen(s.stage.name, self._samples[id(s.output)][place], self._layouts[id(s.output)])
                for s in steps
            ]
            if remark := remark_on(path, history):
                yield remark
