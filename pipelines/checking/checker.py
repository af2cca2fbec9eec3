"""Compares each stage with its reference, fed the input that the stage really had."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dali_norm.reference import absolute_error

from ..recipes.ready import find_recipe
from ..recipes.recipe import Recipe, Run, Step
from ..runtime import batch_size_for, choose_device, file_names, require_at_least, to_arrays
from ..sources.folder import Data, as_folder
from ..stages.stage import Samples
from ..terminal import progress_bar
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
    """Runs `pipeline` on all the files, or on `limit` of them spread over the folder."""
    recipe, device = find_recipe(pipeline), choose_device(device, backend)
    folder = as_folder(data, recipe.kind, progress=progress)
    files = folder.files
    if limit is not None and limit < len(files):
        require_at_least(1, limit=limit)
        files = [files[index * len(files) // limit] for index in range(limit)]
    if batch_size is None:
        batch_size = batch_size_for(folder.most_pixels * _REFERENCE_OVERHEAD, 8)
    run = Run(recipe, folder, batch_size, device, backend, seed)
    nodes = [node for step in run.steps for node in (step.output, *step.drawn.values())]
    worst: dict[int, StageResult] = {}
    with progress_bar("Checking", len(files), progress) as advance:
        for paths, batches in run.batches(nodes, files):
            for index, result in _check_batch(run.steps, paths, iter(batches)):
                worst[index] = max(worst.get(index, result), result, key=_badness)
            advance(len(paths))
    return Report(list(worst.values()), len(files), device, backend, folder.skipped)


def _badness(result: StageResult) -> tuple[bool, float]:
    return not result.ok, result.max_error


def _check_batch(
    steps: Sequence[Step], paths: Sequence[str], batches: Iterator[Any]
) -> Iterator[tuple[int, StageResult]]:
    inputs, earlier_is_wrong = file_names(paths), False
    for index, step in enumerate(steps):
        batch = next(batches)
        outputs = to_arrays(batch)
        drawn = {name: to_arrays(next(batches)) for name in step.drawn}
        try:
            expected, allowed = _expectation(step, inputs, drawn)
        except (ValueError, OSError) as error:
            # What a wrong stage passes on may be unreadable. That stage is the one to report.
            if earlier_is_wrong:
                return
            raise ValueError(
                f"Stage {step.stage.name} could not be checked on {', '.join(paths)}: {error}"
            ) from error
        for sample in zip(paths, outputs, expected, allowed, strict=True):
            result = _compare(step, batch.layout(), *sample)
            earlier_is_wrong |= not result.ok
            yield index, result
        inputs = outputs


def _expectation(step: Step, inputs: Samples, drawn: dict[str, Samples]) -> tuple[Samples, Any]:
    expected = [np.asarray(y) for y in step.stage.reference(inputs, step.spec, **drawn)]
    allowed = step.stage.tolerance(inputs, expected, step.spec)
    for method, values in ("reference", expected), ("tolerance", allowed):
        if not isinstance(values, list) or len(values) != len(inputs):
            raise ValueError(
                f"its {method}() must return a list with one item for "
                f"each of the {len(inputs)} samples."
            )
    return expected, allowed


def _form_mismatch(step: Step, layout: str, output: np.ndarray, expected: np.ndarray) -> str | None:
    declared = step.stage.output(step.spec)
    if output.shape != expected.shape:
        return f"the shape is {output.shape}; expected {expected.shape}"
    if (output.dtype, layout) != (declared.numpy_dtype, declared.layout):
        return (
            f"the output is {output.dtype} in layout {layout!r}; the stage's output() declares "
            f"{declared.numpy_dtype} in {declared.layout!r}"
        )
    return None


def _compare(
    step: Step, layout: str, path: str, output: np.ndarray, expected: np.ndarray, allowed: Any
) -> StageResult:
    def result(error: float, tolerance: float, element: Any, detail: str) -> StageResult:
        name, ok = step.stage.name, error <= tolerance
        return StageResult(
            name, ok, error, tolerance, path, element, detail, layout, output, expected
        )

    if mismatch := _form_mismatch(step, layout, output, expected):
        return result(math.inf, 0, None, mismatch)
    if output.size == 0:
        return result(0, 0, None, "the output is empty")
    errors = absolute_error(output, expected)
    allowed = np.broadcast_to(np.nan_to_num(allowed), errors.shape)
    wrong = errors > allowed
    flat_index = np.argmax(np.where(wrong, errors, 0) if wrong.any() else errors)
    at = tuple(map(int, np.unravel_index(flat_index, errors.shape)))
    detail = (
        f"element {at} is {output[at]:.8g}; expected {expected[at]:.8g} within {allowed[at]:.3g}"
    )
    return result(float(errors[at]), float(allowed[at]), at, detail)
