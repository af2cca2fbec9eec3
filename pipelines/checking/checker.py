"""Compares each stage with its reference, fed the input that the stage really had."""

import functools
from collections.abc import Iterator, Sequence

from nvidia.dali.data_node import DataNode

from ..devices import choose_device
from ..inputs.cache import bytes_in
from ..inputs.reader import SampleReader
from ..recipes.graph import Built, Graph
from ..recipes.plan import Step, plan_for
from ..recipes.ready import find_recipe
from ..recipes.recipe import Recipe
from ..recipes.run import Run, batch_size_for, to_arrays
from ..recipes.stream import Delivery
from ..sources.fields import IMAGE, MASK
from ..sources.folder import Data, as_source
from ..sources.sampling import spread
from ..stages.decoders import Decoding
from ..stages.stage import DataSpec, Samples, Tolerances
from ..terminal import progress_bar
from .caching import cache_row
from .marks import Values, mask_checks
from .remarks import Seen, remark_on
from .report import Remark, Report
from .rows import Expecting, Outputs, Row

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
    cache: int | str | None = None,
    progress: bool = False,
) -> Report:
    """Runs `pipeline` on all the files, or on `limit` of them spread over the data.

    With `cache`, a last row says whether the batches are the same with a cache of that size.
    """
    recipe, device = find_recipe(pipeline), choose_device(device, backend)
    cache_bytes = 0 if cache is None else bytes_in(cache)
    source = as_source(data, recipe.kind, progress=progress)
    indices = spread(len(source), limit)
    if batch_size is None:
        batch_size = batch_size_for(source.contents.most_pixels * _REFERENCE_OVERHEAD, 8)
    plan = plan_for(source, recipe.stages, device, backend)
    run = Run(
        plan, source, _watched, indices=indices, batch_size=batch_size, seed=seed, unfused=True
    )
    rows, remarks = [_row_for(step) for step in plan.steps], list[Remark]()
    masks = mask_checks(run.graph, run.job.batch_size)
    with progress_bar("Checking", len(indices), progress) as advance:
        for files, delivery in run:
            batch = _BatchCheck(run.graph, run.inputs.reader, files, delivery)
            batch.judge(rows)
            for index, mask in masks.items():
                images = batch.outputs(run.graph.steps[index].outputs[IMAGE])
                for position, fault in mask.faults(batch.values):
                    rows[index].condemn(images, position, fault)
            remarks += batch.remarks()
            advance(len(files))
    for index, mask in masks.items():
        rows[index].unchecked = rows[index].unchecked or mask.unchecked
    if cache_bytes:
        rows.append(cache_row(plan, source, indices, run.job.batch_size, seed, cache_bytes))
    results = [row.result() for row in rows]
    return Report(results, len(indices), device, backend, source.skipped, remarks)


def _row_for(step: Step) -> Row:
    is_circular = step.stage.runs_its_reference(step.spec)
    return Row(step.stage.name, "this backend runs the reference itself" if is_circular else None)


def _watched(graph: Graph) -> list[DataNode]:
    parts = (part for s in graph.steps for part in (s.inputs, s.outputs, s.drawn, s.fused))
    return list({id(node): node for part in parts for node in part.values()}.values())


class _BatchCheck:
    """A stage's row also covers what it did to the other fields, and a fused group that it ends."""

    def __init__(
        self, graph: Graph, reader: SampleReader, files: Sequence[str], delivery: Delivery
    ) -> None:
        self._steps, self._reader, self._files = graph.steps, reader, files
        self._rows = delivery.load.rows.tolist()
        watched = zip(_watched(graph), delivery.outputs, strict=True)
        self._values = {id(node): Values(to_arrays(x), x.layout()) for node, x in watched}

    def values(self, node: DataNode) -> Values:
        return self._values[id(node)]

    def outputs(self, node: DataNode, declared: DataSpec | None = None) -> Outputs:
        return Outputs(self._files, *self.values(node), declared)

    def judge(self, rows: Sequence[Row]) -> None:
        wrong: set[str] = set()
        for built, row in zip(self._steps, rows, strict=True):
            earlier = set(wrong)
            for name, output, expect, where in self._parts_of(built):
                where += f"in the {name}, " * (name != IMAGE)
                wrong |= row.judge(self.outputs(output, built.step.outputs[name]), expect, where)
            row.excuse(earlier)

    def _parts_of(self, built: Built) -> Iterator[tuple[str, DataNode, Expecting, str]]:
        """Each field's name, its output, what that must be, and the words for how it was made."""
        for name in built.step.stages:
            yield name, built.outputs[name], functools.partial(self._expected, name, [built]), ""
        if isinstance(built.step.stage, Decoding) and MASK in built.outputs:
            yield MASK, built.outputs[MASK], self._stored_masks, ""
        names = ", ".join(other.step.stage.name for other in built.before)
        where = f"fused with {names or 'the stage before'}, "
        for name, output in built.fused.items():
            yield (
                name,
                output,
                functools.partial(self._expected, name, [*built.before, built]),
                where,
            )

    def _stored_masks(self, positions: list[int]) -> tuple[Samples, Tolerances]:
        return [self._reader.mask(self._rows[n]) for n in positions], [0] * len(positions)

    def _expected(
        self, name: str, group: Sequence[Built], positions: list[int]
    ) -> tuple[Samples, Tolerances]:
        """By the references of the group's stages for that field, one after the other."""

        def chosen(node: DataNode) -> Samples:
            return [self.values(node).samples[position] for position in positions]

        expected = chosen(group[0].inputs[name])
        for built in (built for built in group if name in built.step.stages):
            stage, spec = built.step.stages[name], built.step.inputs[name]
            drawn = {key: chosen(node) for key, node in built.drawn.items()}
            expected, allowed = stage.expectation(expected, spec, **drawn)
        return expected, allowed

    def remarks(self) -> Iterator[Remark]:
        images = [(s.step.stage.name, self.values(s.outputs[IMAGE])) for s in self._steps]
        images = [(name, x) for name, x in images if x.layout]  # which a file's bytes lack
        for position, file in enumerate(self._files if images else []):
            history = [Seen(name, x.samples[position], x.layout) for name, x in images]
            if remark := remark_on(file, history):
                yield remark
