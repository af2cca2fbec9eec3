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
from ..terminal import printable


def _mask_layout(image_layout: str, rank: int) -> str:
    layout = image_layout if rank == len(image_layout) else image_layout.replace("C", "")
    if len(layout) != rank:
        raise ValueError(
            f"The masks have {rank} axes, but the data has layout {image_layout!r}; expected the "
            "same axes, with or without C."
        )
    return layout


def decoding_stage(stages: Sequence[Stage]) -> Decoding | None:
    return next((stage for stage in stages if isinstance(stage, Decoding)), None)


def _encoded(source: Source) -> Encoded:
    contents = source.contents
    # Any float may be NaN, in a file that the scan did not see.
    may_have_nan = not contents.is_whole and contents.dtype in (types.FLOAT, types.FLOAT16)
    return Encoded(
        contents.dtype,
        min(contents.ranks),
        contents.needs_numpy,
        source.has_jpegs,
        is_path=isinstance(source.stored(IMAGE, int(source.row_array[0])), str),
        files_each=len(source.image_fields),
        channels=sum(min(own, default=0) for own in contents.channels.values()) or None,
        axes=contents.axes,
        has_tags=any(info.nodata is not None for info in contents.files),
        has_nan=may_have_nan or any(info.has_nan for info in contents.files),
    )


def _refuse_misfits(source: Source, decoder: Decoding, image: DataSpec) -> None:
    for info, file in source.contents.files.items():
        if reason := decoder.misfit(info, image):
            raise ValueError(f"Stage {decoder.name} cannot take {printable(file)}: {reason}.")


def source_specs(
    source: Source, stages: Sequence[Stage], device: str, backend: str
) -> dict[str, DataSpec]:
    """Images start encoded, and masks as their ids. Labels stay on the CPU."""
    contents, on_cpu = source.contents, DataSpec(backend=backend)
    # Data without labels is all of class 0.
    classes = len(source.classes) or int(not source.label_array.any())
    label_type = types.to_dali_type(source.label_array.dtype)
    specs = {
        IMAGE: replace(on_cpu, device=device, encoded=_encoded(source)),
        LABEL: replace(on_cpu, dtype=label_type, role=LABEL, classes=classes),
        IS_PADDING: replace(on_cpu, dtype=types.BOOL, role=IS_PADDING),
    }
    if decoder := decoding_stage(stages):
        _refuse_misfits(source, decoder, specs[IMAGE])
    if source.has_masks:
        if decoder is None:
            raise ValueError(
                "The data has masks, but no stage reads them; expected a recipe with Decode, "
                "DecodeBands or DecodeArray."
            )
        layout = _mask_layout(decoder.stored(specs[IMAGE]).layout, min(contents.mask_ranks))
        fill = source.rules.masks.fill
        dtype = types.to_dali_type(max(contents.mask_dtype, np.dtype(narrowest_type(fill))))
        specs[MASK] = DataSpec(dtype, layout, device=device, backend=backend, role=MASK, fill=fill)
    return specs
