"""Runs of stages that one operator can replace.

A fusion looks at the steps so far, and may make their last few anew from the same drawn values.
DALI leaves out the operators whose output nothing takes, so the separate steps cost nothing.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from nvidia.dali import Pipeline, types

from ..stages.crops import CenterCrop, RandomCrop
from ..stages.flips import RandomFlip
from ..stages.operators import Normalize
from ..stages.resampling import LAYOUTS, Resampling
from ..stages.resizing import RandomResizedCrop, Resize, ResizeKeepingRatio
from ..stages.stage import Stage
from .steps import Folded, Fused, Step

_FOLDING = (
    CenterCrop, Normalize, RandomCrop, RandomFlip, RandomResizedCrop, Resize, ResizeKeepingRatio,
)  # fmt: skip


def _is_exactly(stage: Stage, *kinds: type[Stage]) -> bool:
    """A subclass, or an instance with a method replaced, may do something else."""
    return type(stage) in kinds and not any(map(callable, vars(stage).values()))


@contextlib.contextmanager
def unless_unused(stage: Stage) -> Iterator[None]:
    """DALI would run the Python operators of a replaced stage, for their side effects."""
    sinks = Pipeline.current()._sinks
    count = len(sinks)
    yield
    if _is_exactly(stage, *_FOLDING):
        del sinks[count:]


def fold(steps: Sequence[Step]) -> Folded | None:
    """Adds the last step to the run before it, or else starts a run with it."""
    step = steps[-1]
    if not _is_exactly(step.stage, *_FOLDING) or step.spec.layout not in LAYOUTS:
        return None
    assert isinstance(step.stage, _FOLDING)
    earlier = steps[-2].folded if len(steps) > 1 else None
    for before in filter(None, (earlier, Folded(0, Resampling(step.input, step.spec)))):
        if run := step.stage.folded(before.run, step.spec, **step.drawn):
            return Folded(before.length + 1, run)
    return None


def _resampling(steps: Sequence[Step]) -> Fused | None:
    folded = steps[-1].folded
    if folded is None or folded.length < 2:
        return None
    keywords, is_tuned = folded.run.keywords, folded.run.spec.dtype == types.UINT8
    crops = "roi_start" in keywords or "window_start" in keywords
    # With nothing to resize, DALI's slice and `normalize` are the faster ones for other types.
    is_worth_it = "size" in keywords or (crops and is_tuned)
    return Fused(folded.length, folded.run.node()) if is_worth_it else None


def _flip_and_normalize(steps: Sequence[Step]) -> Fused | None:
    if len(steps) < 2:
        return None
    flip, normalize = steps[-2:]
    if not (_is_exactly(flip.stage, RandomFlip) and _is_exactly(normalize.stage, Normalize)):
        return None
    assert isinstance(flip.stage, RandomFlip) and isinstance(normalize.stage, Normalize)
    keywords = normalize.stage.keywords
    # These would apply before the operator's own flip, or tie the flipped samples together.
    depends_on_place = (
        {"mirror", "roi_start", "roi_shape", "batch"} & set(keywords)
        or any(np.ndim(value) > 1 for value in keywords.values())
        or ("C" not in flip.spec.layout and any(map(np.ndim, keywords.values())))
    )
    if flip.stage.axis != "W" or normalize.drawn or depends_on_place:
        return None
    output = normalize.stage.apply(flip.input, flip.spec, mirror=flip.drawn["flip"])
    return Fused(2, output)


_FUSIONS: tuple[Callable[[Sequence[Step]], Fused | None], ...] = (_resampling, _flip_and_normalize)


def fuse(steps: Sequence[Step]) -> Fused | None:
    return next(filter(None, (fusion(steps) for fusion in _FUSIONS)), None)
