"""Runs the transforms that a recipe was converted from, on the pixels that the recipe decodes."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from nvidia.dali.data_node import DataNode
from PIL import Image

from dali_norm.reference import allowed_error

from ..converting.conversion import Origin, Original
from ..inputs.step import DECODED
from ..recipes.graph import Graph
from ..recipes.plan import Plan
from ..recipes.run import Run, to_arrays
from ..sources.fields import IMAGE
from ..sources.sampling import spread
from ..sources.skipping import Skipped
from ..sources.source import Source
from ..stages.stage import Samples, Tolerances
from ..terminal import cause_of, progress_bar
from .distributions import Outline, distance, measures_of, outline_of
from .report import StageResult
from .rows import Outputs, Row

_MOST_FILES = 8
_SAMPLES = 256, 1024  # the fewest, for large photos, and the most
_PIXELS = 10**9


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """The libraries draw from three global generators, which are the user's."""
    import torch

    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed), np.random.seed(seed % 2**32), torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0]), np.random.set_state(states[1]), torch.set_rng_state(states[2])


def _transformed(original: Original, pixels: np.ndarray) -> np.ndarray:
    """In HWC."""
    x: Any = Image.fromarray(pixels)
    for transform in original.transforms:
        x = transform(x)
    values = np.asarray(x)
    return np.atleast_3d(values) if isinstance(x, Image.Image) else np.moveaxis(values, 0, 2)


def _before_mixers(plan: Plan, path: Sequence[int]) -> list[int]:
    mixers = [n for n in path if plan.steps[n].stage.extra_fields]
    return [n for n in path if not mixers or n < mixers[0]]


def _nodes(graph: Graph, lasts: Sequence[int]) -> list[DataNode]:
    """The decoded image, and that after each of those steps."""
    steps = (graph.steps[n] for n in (DECODED - 1, *lasts))
    return [(step.fused or step.outputs)[IMAGE] for step in steps]


def _images(batch: Any) -> Samples:
    return [x if batch.layout() == "HWC" else np.moveaxis(x, 0, 2) for x in to_arrays(batch)]


def _expected(
    original: Original, images: Samples, positions: list[int]
) -> tuple[Samples, Tolerances]:
    expected = [_transformed(original, images[position]) for position in positions]
    rounding = (
        2 * allowed_error(y, y.dtype, scale=255 * original.level) if y.dtype.kind == "f" else 0
        for y in expected
    )
    return expected, [original.error + own for own in rounding]


def _by_value(run: Run, originals: Origin, advance: Callable[[int], None]) -> list[StageResult]:
    rows = [Row("transform") for _ in originals]
    for files, (_, (decoded, *views)) in run:
        for row, original, view in zip(rows, originals, views, strict=True):
            expect = functools.partial(_expected, original, to_arrays(decoded))
            row.judge(Outputs(files, _images(view), "HWC"), expect)
        advance(len(files))
    return [replace(row.result(), compared="by value") for row in rows]


class _Variants:
    """Of one view: by file, the measures of ours and of the transform's, and a sample of each."""

    def __init__(self, original: Original) -> None:
        self._original = original
        self._measures: dict[str, list[list[list[float]]]] = {}
        self._shown: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def add(self, file: str, outline: Outline, ours: np.ndarray, theirs: np.ndarray) -> None:
        pair = [measures_of(x, self._original.level, outline) for x in (ours, theirs)]
        self._measures.setdefault(file, []).append(pair)
        self._shown.setdefault(file, (ours, theirs))

    def result(self) -> StageResult:
        least = min(map(len, self._measures.values()))
        both = np.array([own[:least] for own in self._measures.values()])
        found = distance(list(both[:, :, 0]), list(both[:, :, 1]))
        file = list(self._measures)[found.file]
        detail = (
            f"over {both.shape[0] * least} images, the distribution of their {found.measure} is "
            f"{found.value:.2f} from the transform's; expected at most {found.allowed:.2f}"
        )
        return StageResult(
            "transform", found.value <= found.allowed, found.value, found.allowed, file, None,
            detail, "HWC", *self._shown[file], compared="by distribution",
        )  # fmt: skip


def _by_distribution(
    run: Run, originals: Origin, advance: Callable[[int], None]
) -> list[StageResult]:
    found, outlines = list(map(_Variants, originals)), dict[str, Outline]()
    for files, (_, (decoded, *views)) in run:
        for file, pixels, *images in zip(
            files, to_arrays(decoded), *map(_images, views), strict=True
        ):
            if file not in outlines:
                outlines[file] = outline_of(pixels)
            # One run serves all the views that a transform makes.
            theirs: dict[tuple[int, ...], np.ndarray] = {}
            for variants, original, ours in zip(found, originals, images, strict=True):
                if (key := tuple(map(id, original.transforms))) not in theirs:
                    try:
                        theirs[key] = _transformed(original, pixels)
                    except Exception as error:  # a library may raise anything
                        detail = (
                            f"its reference fails with {type(error).__name__}: {cause_of(error)}"
                        )
                        return [
                            StageResult(
                                "transform", False, 0, 0, file, None, detail, "HWC", x, x,
                                checked=False, unjudged=[Skipped(file, cause_of(error))],
                            )
                            for x in images
                        ]  # fmt: skip
                variants.add(file, outlines[file], ours, theirs[key])
        advance(len(files))
    return [variants.result() for variants in found]


def transform_results(
    plan: Plan,
    origin: Origin,
    source: Source,
    indices: Sequence[int],
    *,
    batch_size: int,
    seed: int,
    progress: bool,
) -> list[StageResult]:
    """One for each view: by value on all the files, or if it draws, by distribution on a few."""
    paths = [_before_mixers(plan, path) for path in plan.paths()]
    with contextlib.closing(Run(plan, source, batch_size=1)) as run:
        is_random = [any(run.graph.draws[n] for n in path[DECODED:]) for path in paths]
    few = [indices[n] for n in spread(len(indices), _MOST_FILES)]
    count = int(np.clip(_PIXELS // source.contents.most_pixels, *_SAMPLES))
    results = dict[int, StageResult]()
    for draws, judge, chosen in [
        (False, _by_value, indices),
        (True, _by_distribution, few * -(-count // len(few))),
    ]:
        if views := [view for view, own in enumerate(is_random) if own == draws]:
            nodes = functools.partial(_nodes, lasts=[paths[view][-1] for view in views])
            run = Run(plan, source, nodes, indices=chosen, batch_size=batch_size, seed=seed)
            with (
                contextlib.closing(run),
                _seeded(seed),
                progress_bar("Running the transform", len(chosen), progress) as advance,
            ):
                results |= dict(
                    zip(views, judge(run, [origin[n] for n in views], advance), strict=True)
                )
    if not plan.has_views:
        return [results[0]]
    return [replace(results[n], name=f"view {n + 1}: transform") for n in range(len(paths))]
