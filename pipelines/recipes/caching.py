"""After which step of a plan the cache keeps a sample."""

import math
from collections.abc import Sequence

import numpy as np

from ..arguments import MOST_PIXELS
from ..inputs.cache import SampleCache
from ..inputs.step import DECODED, decoder_of
from ..sources.contents import Contents
from ..sources.fields import IMAGE, MASK
from ..sources.source import Source
from ..stages.array_decoders import ValueDecoding
from ..stages.crops import Crop
from ..stages.decoders import Decoding
from ..stages.foreground import ROWS_OF_INDICES
from ..stages.resizing import Resizing
from ..stages.stage import FOREGROUND, DataSpec, Shape, is_unchanged
from .plan import Plan, Step, cut, moves_mask, needs_foreground


def _shape_after(steps: Sequence[Step], field: str, shape: Shape) -> Shape | None:
    """None unless the steps always make the same of a sample."""
    for step in steps:
        stage = step.stages.get(field)
        after = shape if stage is None else stage.fixed_shape(shape, step.inputs[field])
        if after is None or step.view or not is_unchanged(step.stage):
            return None
        shape = after
    return shape


def cached_steps(plan: Plan, contents: Contents, bytes_each: float) -> int:
    """Up to the last fixed step that makes the images smaller, or that is worth what it adds.

    A costly step is, if the cache has `bytes_each` to spare, or if only a part is used after it.
    """

    typical = [_decoded_shape(plan, info.shape) for info in contents.typical]

    def is_too_large(count: int) -> bool:
        """A resize may stretch a thin image so far that only the crop fused with it can be made."""
        shape = (
            _shape_after(plan.steps[DECODED:count], IMAGE, _decoded_shape(plan, contents.thinnest))
            or ()
        )
        sides = zip(plan.steps[count - 1].outputs[IMAGE].layout, shape, strict=False)
        return math.prod(side for axis, side in sides if axis in "HW") > MOST_PIXELS

    def mean_size(count: int) -> float | None:
        steps = plan.steps[DECODED:count]
        after = [_shape_after(steps, IMAGE, shape) for shape in typical]
        values = [math.prod(shape) for shape in after if shape is not None]
        item_size = plan.steps[count - 1].outputs[IMAGE].numpy_dtype.itemsize
        return sum(values) / len(values) * item_size if values else None

    best, least = DECODED, mean_size(DECODED) or 0
    for count, step in enumerate(plan.steps[DECODED:], DECODED + 1):
        if (size := mean_size(count)) is None:
            break
        if isinstance(step.stage, Resizing) and is_too_large(count):
            continue
        is_cut_later = any(isinstance(later.stage, Crop | Resizing) for later in plan.steps[count:])
        is_affordable = size <= max(least, bytes_each) or is_cut_later
        if size < least or (is_affordable and step.stage.is_costly(step.spec)):
            best, least = count, size
    return best


def finding(step: int, name: str) -> str:
    """The name under which a cache keeps one of that step's `findings`."""
    return f"{name} of step {step}"


def _small_fields(plan: Plan, count: int) -> dict[str, DataSpec]:
    """What the first steps find out, and where the foreground lies if a later one asks."""
    specs = {
        finding(number, name): spec
        for number, step in enumerate(plan.steps[:count])
        for name, spec in step.stage.findings().items()
    }
    moving = next(filter(moves_mask, cut(plan.groups, count)[1]), None)
    return specs | ({FOREGROUND: ROWS_OF_INDICES} if moving and needs_foreground(moving) else {})


def _decoded_shape(plan: Plan, shape: Shape) -> Shape:
    """Of a stored one, roughly: in the output's layout, but with all bands and on its own grid."""
    decoder, spec = plan.steps[DECODED - 1].stage, plan.inputs[IMAGE]
    assert isinstance(decoder, Decoding)
    extents = dict(zip(decoder.stored(spec).layout, shape, strict=True))
    extents["C"] = extents.get("C", 1) * spec.encoded.files_each
    return tuple(extents[axis] for axis in decoder.output(spec).layout)


def cache_for(
    plan: Plan, source: Source, capacity: int, is_needed: np.ndarray, gpu: int | None
) -> SampleCache:
    """`is_needed` flags the samples that will be asked for."""
    if (decoder := decoder_of([step.stage for step in plan.steps])) is None:
        raise ValueError(
            "`cache` was given, but the pipeline does not begin by decoding its files; "
            "expected Decode, DecodeBands or DecodeArray first, with its own apply()."
        )
    # Half the room, so that masks and files larger than the usual still fit.
    count = cached_steps(plan, source.contents, capacity / is_needed.sum() / 2)
    steps, outputs = plan.steps[DECODED:count], plan.steps[count - 1].outputs

    def shape_after(field: str, shape: Shape) -> Shape:
        return _shape_after(steps, field, shape) or shape

    specs = {name: outputs[name] for name in (IMAGE, MASK) if name in outputs}
    extra = _small_fields(plan, count)
    is_as_stored = not isinstance(decoder, ValueDecoding) or decoder.is_as_stored(
        plan.inputs[IMAGE]
    )
    known = shape_after if is_as_stored and not extra else None
    return SampleCache(capacity, count, specs | extra, known, is_needed, gpu)
