"""Compares each stage with its reference, fed the input that the stage really had."""

import functools
from collections.abc import Iterator, Sequence

from nvidia.dali.data_node import DataNode
from nvidia.dali.tensors import TensorListCPU, TensorListGPU

from ..recipes.chain import Chain
from ..recipes.ready import find_recipe
from ..recipes.recipe import Recipe
from ..recipes.run import Run
from ..recipes.steps import Field, Step
from ..runtime import batch_size_for, choose_device, spread, to_arrays
from ..sources.folder import Data, as_source
from ..stages.operators import Mean, Moments
from ..stages.stage import MASK, DataSpec, Samples, Tolerances, is_built_in
from ..terminal import cause_of, progress_bar
from .marks import MarkedPair, Values, fault_in, spatial_shape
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
    pairs = _mask_checks(run.chain, min(batch_size, len(source)))
    with progress_bar("Checking", len(indices), progress) as advance:
        for paths, batches in run:
            batch = _BatchCheck(run.chain, paths, batches)
            batch.judge(rows)
            for index, pair in pairs.items():
                pair.judge(batch, index, rows[index])
            remarks += batch.remarks()
            advance(len(paths))
    for index, pair in pairs.items():
        rows[index].unchecked = rows[index].unchecked or pair.unchecked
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
        self.chain, self._steps, self._paths = chain, chain.steps, paths
        watched = list(zip(_watched(chain), batches, strict=True))
        self._samples = {id(node): to_arrays(batch) for node, batch in watched}
        self._layouts = {id(node): batch.layout() for node, batch in watched}

    def values(self, node: DataNode) -> Values:
        return Values(self._samples[id(node)], self._layouts[id(node)])

    def outputs(self, node: DataNode, declared: DataSpec | None = None) -> Outputs:
        return Outputs(self._paths, *self.values(node), declared)

    def judge(self, rows: Sequence[Row]) -> None:
        wrong: set[str] = set()
        for index, row in enumerate(rows):
            earlier = set(wrong)
            for run, output, where in self._parts_of(index):
                outputs = self.outputs(output, run[-1].stage.output(run[-1].spec))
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


def _mask_before(chain: Chain, index: int) -> Field | None:
    moves = [step.others[MASK] for step in chain.steps[:index] if MASK in step.others]
    return Field(moves[-1].output, moves[-1].stage.output(moves[-1].spec)) if moves else None


def _mask_checks(chain: Chain, batch_size: int) -> dict[int, "_MaskCheck"]:
    """For the steps that are given a decoded mask, up to one that leaves only statistics."""
    checks = {}
    for index, step in enumerate(chain.steps):
        if isinstance(step.stage, Mean | Moments):
            break
        if (mask := _mask_before(chain, index)) and mask.spec.layout and step.spec.layout:
            checks[index] = _MaskCheck(step, mask, batch_size)
    return checks


class _MaskCheck:
    """Whether one step leaves the masks on their images. `unchecked` says why that is unknown."""

    def __init__(self, step: Step, mask: Field, batch_size: int) -> None:
        self._pair: MarkedPair | None = MarkedPair(step, mask, batch_size)
        is_ours = is_built_in(type(step.stage))
        self.unchecked = None if is_ours else "a marked image does not show where its pixels go"

    def judge(self, batch: _BatchCheck, index: int, row: Row) -> None:
        step = batch.chain.steps[index]
        before, after = (_mask_before(batch.chain, n) for n in (index, index + 1))
        assert before is not None and after is not None
        nodes = step.input, before.node, step.output, after.node
        images, masks, *_ = four = [batch.values(node) for node in nodes]
        shapes = [[spatial_shape(x.shape, layout) for x in samples] for samples, layout in four]
        if shapes[0] != shapes[1]:  # an earlier stage is to blame
            return
        drawn = {name: batch.values(node) for name, node in step.drawn.items()}
        for place, share in enumerate(self._wrong_shares(images.samples, masks.samples, drawn)):
            old, _, image, mask = (own[place] for own in shapes)
            if fault := fault_in(old, image, mask, share):
                row.condemn(batch.outputs(step.output), place, fault)

    def _wrong_shares(
        self, images: Samples, masks: Samples, drawn: dict[str, Values]
    ) -> list[float | None]:
        shares: list[float | None] = [None] * len(images)
        try:
            shares = self._pair.wrong_shares(images, masks, drawn) if self._pair else shares
        except MemoryError:
            raise
        except Exception as error:  # a user's stage may raise anything
            self._pair, self.unchecked = None, f"it fails on a marked pair: {cause_of(error)}"
        if any(share is not None for share in shares):
            self.unchecked = None
        return shares
