"""Adds stages to a graph: each draws once, then applies to every field that it concerns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nvidia.dali.data_node import DataNode

from ..sources.feed import Feed
from ..sources.source import Source
from ..stages.conditionals import call_with_conditionals
from ..stages.inputs import Decoding, Read
from ..stages.stage import IMAGE, LABEL, MASK, DataSpec, Stage, follower_of, is_built_in, output_of
from .fusion import fold, fuse, unless_unused
from .steps import Field, Step


@dataclass
class Chain:
    """The steps, and the fields as the last of them leaves them."""

    steps: list[Step]
    fields: dict[str, Field]


def _step(stage: Stage, field: Field, drawn: dict[str, DataNode]) -> Step:
    output = call_with_conditionals(stage.apply, *field, **drawn)
    if not isinstance(output, DataNode):
        raise TypeError(
            f"Stage {stage.name} returned {type(output).__name__}; expected a DataNode."
        )
    return Step(stage, field.spec, field.node, drawn, output)


def _require_one_decoding(stage: Stage, spec: DataSpec, is_encoded: bool) -> None:
    if is_built_in(type(stage)) and is_encoded and not isinstance(stage, Read | Decoding):
        raise ValueError(
            f"Stage {stage.name} is given the bytes of a file; expected Decode, DecodeBands or "
            "DecodeArray before it." + " Recipe.apply takes encoded files." * (spec.feed is None)
        )
    if isinstance(stage, Decoding) and spec.layout:
        raise ValueError(f"Stage {stage.name} is given decoded data; expected only one decoder.")


def add_stages(stages: Sequence[Stage], fields: dict[str, Field]) -> Chain:
    steps, fields = list[Step](), dict(fields)
    for stage in stages:
        image = fields[IMAGE]
        is_encoded = not image.spec.layout and all(isinstance(s.stage, Read) for s in steps)
        _require_one_decoding(stage, image.spec, is_encoded)
        spec = output_of(stage, image.spec)
        with unless_unused(stage):
            step = _step(stage, image, call_with_conditionals(stage.draw, *image))
            steps.append(step)
            step.folded = fold(steps)
            step.fused = fuse(steps)
        for name, field in fields.items():
            if name != IMAGE and (own := follower_of(stage, name, image.spec)):
                step.others[name] = _step(own, field, step.drawn)
                fields[name] = Field(step.others[name].output, own.output(field.spec))
        node = step.fused.output if step.fused else step.output
        spec = replace(spec, known_sides=step.folded and (node, step.folded.run.sides))
        # The feed decodes files as they are on disk, which another stage's bytes may not be.
        spec = spec if isinstance(stage, Read) else replace(spec, feed=None)
        fields[IMAGE] = Field(node, spec)
    if MASK in fields and not fields[MASK].spec.layout:
        raise ValueError(
            "The data has masks, but no stage reads them; expected a recipe with Decode, "
            "DecodeBands or DecodeArray."
        )
    return Chain(steps, fields)


def first_fields(source: Source, feed: Feed, device: str, backend: str) -> dict[str, Field]:
    """Images start as file names, and masks as indices. Masks and labels stay on the CPU."""
    spec = DataSpec(backend=backend, feed=feed)
    image = replace(
        spec, device=device, stored_dtype=source.dtype, stored_rank=source.rank,
        needs_numpy=source.needs_numpy, is_padding=feed.is_padding,
    )  # fmt: skip
    # Data without labels is all of class 0.
    classes = len(source.classes) or int(not any(source.labels))
    label = replace(spec, dtype=feed.label_type, classes=classes)
    fields = {IMAGE: Field(feed.paths(), image), LABEL: Field(feed.labels(), label)}
    if source.masks is not None:
        mask = replace(spec, stored_rank=source.mask_rank, padding=source.mask_fill)
        fields[MASK] = Field(feed.indices(), mask)
    return fields
