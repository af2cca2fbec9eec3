"""Runs of stages that one operator can replace.

A fusion looks at the steps so far, and may make their last few anew from the same drawn values.
DALI leaves out the operators whose output nothing takes, so the separate steps cost nothing.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ..stages.flips import RandomFlip
from ..stages.operators import Normalize
from ..stages.stage import Stage
from .steps import Fused, Step


def _is_exactly(stage: Stage, kind: type[Stage]) -> bool:
    """A subclass, or an instance with a method replaced, may do something else."""
    return type(stage) is kind and not any(map(callable, vars(stage).values()))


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
    return Fused(2, normalize.stage.apply(flip.input, flip.spec, mirror=flip.drawn["flip"]))


_FUSIONS: tuple[Callable[[Sequence[Step]], Fused | None], ...] = (_flip_and_normalize,)


def fuse(steps: Sequence[Step]) -> Fused | None:
    return next(filter(None, (fusion(steps) for fusion in _FUSIONS)), None)
