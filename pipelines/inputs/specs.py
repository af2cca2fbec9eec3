"""A source's fields as the first stage finds them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from nvidia.dali import types

from dali_norm._formats.mask_ids import narrowest_type

from ..sources.fields import IMAGE, LABEL, MASK
from ..sources.source import Source
from ..stages.decoders import Decoding
from ..stages.stage import IS_PADDING, DataSpec, Encoded, Stage


def _mask_layout(image_layout: str, rank: int) -> str:
    layout = image_layout if rank == len(image_layout) else image_layout.replace("C", "")
    if len(layout) != rank:
        raise ValueError(
            f"The masks have {rank} axes, but the data has layout {image_layout!r}; expected the "
            "same axes, with or without C."
        )
    return layout


def decoded_layout(stages: Sequence[Stage], image: DataSpec) -> str:
    for stage in stages:
        if isinstance(stage, Decoding):
            return stage.output(image).layout
    raise ValueError(
        "The data has masks, but no stage reads them; expected a recipe with Decode, DecodeBands "
        "or DecodeArray."
    )


def source_specs(
    source: Source, stages: Sequence[Stage], device: str, backend: str
) -> dict[str, DataSpec]:
    """Images start encoded, and masks as their ids. Labels stay on the CPU."""
    contents, on_cpu = source.contents, DataSpec(backend=backend)
    is_path = isinstance(source.stored(IMAGE, source.rows[0]), str)
    encoded = Encoded(
        contents.dtype, min(contents.ranks), contents.needs_numpy, source.has_jpegs, is_path
    )
    # Data without labels is all of class 0.
    classes = len(source.classes) or int(not any(source.labels))
    label_type = types.to_dali_type(source.label_array.dtype)
    specs = {
        IMAGE: replace(on_cpu, device=device, encoded=encoded),
        LABEL: replace(on_cpu, dtype=label_type, role=LABEL, classes=classes),
        IS_PADDING: replace(on_cpu, dtype=types.BOOL, role=IS_PADDING),
    }
    if source.masks is not None:
        layout = _mask_layout(decoded_layout(stages, specs[IMAGE]), min(contents.mask_ranks))
        fill = source.rules.masks.fill
        dtype = types.to_dali_type(max(contents.mask_dtype, np.dtype(narrowest_type(fill))))
        specs[MASK] = DataSpec(dtype, layout, device=device, backend=backend, role=MASK, fill=fill)
    return specs
