"""Compares each stage with its reference, fed the input that the stage really had."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

from nvidia.dali.data_node import DataNode

from ..arguments import integer
from ..devices import choose_device, release_unused_memory
from ..inputs.cache import bytes_in
from ..inputs.step import Nodes
from ..recipes.finding import Pipeline, find_recipe
from ..recipes.graph import Built, Graph
from ..recipes.plan import Plan, Step, plan_for, warp_in
from ..recipes.run import Run, batch_size_for, has_large_files, in_parts, to_arrays
from ..recipes.stream import Delivery
from ..sources.fields import IMAGE, MASK
from ..sources.folder import Data, as_source
from ..sources.sampling import spread
from ..stages.crops import Crop
from ..stages.decoders import Decoding
from ..stages.stage import DataSpec, Samples, Tolerances
from ..terminal import progress_bar
from .caching import cache_row
from .marks import Values, mask_checks
from .remarks import Seen, expecting_full_range, remark_on
from .report import Remark, Report
from .rows import Expecting, Outputs, Row
from .transforms import transform_results

# The reference holds several float64 copies of a batch.
_REFERENCE_OVERHEAD = 8


def check(
    data: Data,
    pipeline: Pipeline = "default",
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

    With `cache`, a row says whether the batches are the same with a cache of that size. For a
    converted transform, the last row says whether the transform itself gives the same.
    """
    recipe, device = find_recipe(pipeline), choose_device(device, backend)
    cache_bytes = 0 if cache is None else bytes_in(cache)
    source = as_source(data, recipe.kind, progress=progress)
    indices = spread(len(source), limit)
    if batch_size is None:
        batch_size = batch_size_for(source.contents.most_pixels * _REFERENCE_OVERHEAD, 8)
    plan = plan_for(source, recipe.stages, device, backend)
    batch_size = min(integer("batch_size", batch_size, 1), len(source))
    parts, passes = in_parts(source, indices, batch_size), _passes(plan, has_large_files(source))
    found, seed = _Findings(plan), integer("seed", seed, 0)
    with progress_bar("Checking", len(indices) * len(passes), progress) as advance:
        for (number, part), steps in itertools.product(enumerate(parts), passes):
            watched = functools.partial(_watched, steps=steps)
            own_seed = (seed + number) % 2**63
            found.add(
                Run(
                    plan,
                    source,
                    watched,
                    indices=part,
                    batch_size=batch_size,
                    seed=own_seed,
                    unfused=True,
                ),
                steps,
                advance,
            )
            if len(passes) > 1:
                release_unused_memory(device)
    rows = found.rows()
    if cache_bytes:
        rows.append(cache_row(plan, source, indices, batch_size, seed, cache_bytes))
    results = [row.result() for row in rows]
    if recipe.origin:
        results += transform_results(
            plan,
            recipe.origin,
            source,
            indices,
            batch_size=batch_size,
            seed=seed,
            progress=progress,
        )
    return Report(results, len(indices), device, backend, source.skipped, found.remarks)


def _passes(plan: Plan, is_large: bool) -> list[range]:
    """The steps to judge in each run. Until it is cropped, a large sample has room for only one."""
    cropped = (n for n, step in enumerate(plan.steps) if isinstance(step.stage, Crop))
    alone = min(next(cropped, len(plan.steps)) + 1, len(plan.steps)) * is_large
    return list(
        filter(None, [*(range(n, n + 1) for n in range(alone)), range(alone, len(plan.steps))])
    )


def _row_for(step: Step) -> Row:
    is_circular = step.stage.runs_its_reference(step.spec)
    name = f"view {step.view}: " * bool(step.view) + step.stage.name
    return Row(name, "this backend runs the reference itself" if is_circular else None)


def _watched(graph: Graph, steps: range) -> list[DataNode]:
    chosen = [graph.steps[index] for index in steps]
    parts = [part for s in chosen for part in (s.inputs, s.outputs, s.drawn, s.fused)]
    parts += [
        part
        for s in chosen
        if s.before
        for part in (s.before[0].inputs, *(b.drawn for b in s.before))
    ]
    return list({id(node): node for part in parts for node in part.values()}.values())


class _Findings:
    """Gathers them over all runs. A file's steps come in order."""

    def __init__(self, plan: Plan) -> None:
        self._rows, self.remarks = list(map(_row_for, plan.steps)), list[Remark]()
        self._full_range_stage = expecting_full_range(plan)
        self._paths = plan.paths()
        self._histories: dict[int, dict[int, Seen]] = {}  # by the sample's index, by step
        self._wrong: set[str] = set()
        self._unmarked: dict[int, str | None] = {}

    def add(self, run: Run, steps: range, advance: Callable[[int], None]) -> None:
        masks = {
            n: own for n, own in mask_checks(run.graph, run.job.batch_size).items() if n in steps
        }
        for files, delivery in run:
            batch = _BatchCheck(run, steps, files, delivery)
            for index in steps:
                earlier = set(self._wrong.intersection(files))
                self._wrong |= batch.judge(run.graph.steps[index], self._rows[index])
                self._rows[index].excuse(earlier)
            for index, mask in masks.items():
                images = batch.outputs(run.graph.steps[index].outputs[IMAGE])
                for position, fault in mask.faults(batch.values):
                    self._rows[index].condemn(images, position, fault)
            for position, (file, index) in enumerate(
                zip(files, delivery.load.indices, strict=True)
            ):
                history = self._histories.pop(index, {}) | batch.seen(position)
                if steps.stop < len(self._rows):
                    self._histories[index] = history
                elif history:
                    paths = ([history[n] for n in path if n in history] for path in self._paths)
                    remarks = (remark_on(file, path, self._full_range_stage) for path in paths)
                    self.remarks += itertools.islice(filter(None, remarks), 1)
            advance(len(files))
        for index, mask in masks.items():
            self._unmarked[index] = self._unmarked.get(index, mask.unchecked) and mask.unchecked

    def rows(self) -> list[Row]:
        for index, reason in self._unmarked.items():
            self._rows[index].unchecked = self._rows[index].unchecked or reason
        return list(self._rows)


class _BatchCheck:
    """A stage's row also covers what it did to the other fields, and a fused group that it ends."""

    def __init__(self, run: Run, steps: range, files: Sequence[str], delivery: Delivery) -> None:
        self._steps, self._inputs = {n: run.graph.steps[n] for n in steps}, run.inputs
        self._files, self._rows = files, delivery.load.rows.tolist()
        watched = zip(_watched(run.graph, steps), delivery.outputs, strict=True)
        self._values = {id(node): Values(to_arrays(x), x.layout()) for node, x in watched}

    def values(self, node: DataNode) -> Values:
        return self._values[id(node)]

    def outputs(self, node: DataNode, declared: DataSpec | None = None) -> Outputs:
        return Outputs(self._files, *self.values(node), declared)

    def judge(self, built: Built, row: Row) -> set[str]:
        """Returns the files on which it is wrong."""
        wrong: set[str] = set()
        for name, fields, expect, where in self._parts_of(built):
            outputs = self.outputs(fields[name], built.step.outputs[name])
            if MASK in fields:
                outputs = outputs._replace(masks=self.values(fields[MASK]).samples)
            wrong |= row.judge(outputs, expect, where + f"in the {name}, " * (name != IMAGE))
        return wrong

    def _parts_of(self, built: Built) -> Iterator[tuple[str, Nodes, Expecting, str]]:
        """A field's name, the outputs it is among, what it must be, and how it was made."""
        for name in built.step.stages:
            yield name, built.outputs, functools.partial(self._expected, name, [built]), ""
        if isinstance(built.step.stage, Decoding) and MASK in built.outputs:
            yield MASK, built.outputs, self._stored_masks, ""
        names = ", ".join(other.step.stage.name for other in built.before)
        where = f"fused with {names or 'the stage before'}, "
        # A crop of a warp is exactly that part of the whole, which its own row has judged.
        is_warp = built.before and warp_in(built.before[0].step.stage)
        group = [built] if is_warp else [*built.before, built]
        for name in built.fused:
            yield name, built.fused, functools.partial(self._expected, name, group), where

    def _stored_masks(self, positions: list[int]) -> tuple[Samples, Tolerances]:
        return [self._inputs.true_mask(self._rows[n]) for n in positions], [0] * len(positions)

    def _expected(
        self, name: str, group: Sequence[Built], positions: list[int]
    ) -> tuple[Samples, Tolerances]:
        """By the references of the group's stages for that field, one after the other."""

        def chosen(node: DataNode) -> Samples:
            return [self.values(node).samples[position] for position in positions]

        expected = chosen(group[0].inputs[name])
        allowed: Tolerances = [0] * len(positions)  # for a field that the group leaves alone
        for built in (built for built in group if name in built.step.stages):
            stage, spec = built.step.stages[name], built.step.inputs[name]
            drawn = {key: chosen(node) for key, node in built.drawn.items()}
            expected, allowed = stage.expectation(expected, spec, **drawn)
        return expected, allowed

    def seen(self, position: int) -> dict[int, Seen]:
        images = {n: self.values(built.outputs[IMAGE]) for n, built in self._steps.items()}
        return {
            n: Seen.of(self._steps[n].step.stage.name, x.samples[position], x.layout)
            for n, x in images.items()
            if x.layout  # a file's bytes have none
        }
