"""After which step of a plan the cache keeps a sample."""

import math
from collections.abc import Sequence

import numpy as np

from ..inputs.cache import SampleCache
from ..inputs.step import DECODED, decoder_of
from ..sources.fields import IMAGE, MASK
from ..sources.source import Source
from ..stages.crops import Crop
from ..stages.resizing import Resize
from ..stages.stage import Shape, is_unchanged
from .plan import Plan, Step


def _shape_after(steps: Sequence[Step], field: str, shape: Shape) -> Shape | None:
    """None unless the steps always make the same of a sample."""
    for step in steps:
        stage = step.stages.get(field)
        after = shape if stage is None else stage.fixed_shape(shape, step.inputs[field])
        if after is None or not is_unchanged(step.stage):
            return None
        shape = after
    return shape


def cached_steps(plan: Plan, shapes: Sequence[Shape], bytes_each: float) -> int:
    """Up to the last fixed step that makes the images smaller, or that is worth what it adds.

    A costly step is, if the cache has `bytes_each` to spare, or if only a part is used after it.
    """

    def mean_size(count: int) -> float | None:
        after = [_shape_after(plan.steps[DECODED:count], IMAGE, shape) for shape in shapes]
        values = [math.prod(shape) for shape in after if shape is not None]
        item_size = plan.steps[count - 1].outputs[IMAGE].numpy_dtype.itemsize
        return sum(values) / len(values) * item_size if values else None

    best, least = DECODED, mean_size(DECODED) or 0
    for count, step in enumerate(plan.steps[DECODED:], DECODED + 1):
        if (size := mean_size(count)) is None:
            break
        is_cut_later = any(isinstance(later.stage, Crop | Resize) for later in plan.steps[count:])
        is_affordable = size <= max(least, bytes_each) or is_cut_later
        if size < least or (is_affordable and step.stage.is_costly(step.spec)):
            best, least = count, size
    return best


def cache_for(
    plan: Plan, source: Source, capacity: int, is_needed: np.ndarray, gpu: int | None
) -> SampleCache:
    """`is_needed` flags the samples that will be asked for."""
    if decoder_of([step.stage for step in plan.steps]) is None:
        raise ValueError(
            "`cache` was given, but the pipeline does not begin by decoding its files; "
            "expected Decode, DecodeBands or DecodeArray first, with its own apply()."
        )
    # Half the room, so that masks and files larger than the usual still fit.
    shapes = [info.shape for info in source.contents.typical]
    count = cached_steps(plan, shapes, capacity / is_needed.sum() / 2)
    steps, outputs = plan.steps[DECODED:count], plan.steps[count - 1].outputs

    def shape_after(field: str, shape: Shape) -> Shape:
        return _shape_after(steps, field, shape) or shape

    specs = {name: outputs[name] for name in (IMAGE, MASK) if name in outputs}
    return SampleCache(capacity, count, specs, shape_after, is_needed, gpu)
