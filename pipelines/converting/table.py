"""Every class that converts, and the conversion of whole transforms."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..stages.composing import Views
from ..stages.decoders import Decode
from ..stages.stage import Stage
from . import timm_transforms, torchvision_geometry, torchvision_pixels, torchvision_structure
from .conversion import Conversion, Converter, Origin, Original, is_altered, key_of

CONVERTERS: dict[str, Converter] = {
    **{
        f"torchvision.{name}": converter
        for module in (torchvision_geometry, torchvision_pixels, torchvision_structure)
        for name, converter in module.CONVERTERS.items()
    },
    **{f"timm.{name}": converter for name, converter in timm_transforms.CONVERTERS.items()},
    "torch.Sequential": torchvision_structure.in_turn,
    "torch.Identity": lambda t, at: None,
}


def _parts(transforms: Iterable[Any]) -> Iterator[Any]:
    for own in transforms:
        is_plain = key_of(type(own)) == "torchvision.Compose" and not is_altered(own)
        yield from _parts(own.transforms) if is_plain else [own]


def _original(transforms: Iterable[Any]) -> Original:
    at, taken = Conversion(CONVERTERS), []
    for part in _parts(transforms):
        if any(stage.extra_fields for stage in at.branch([part]).stages):
            break
        at.take(part)
        taken.append(part)
    at.finish()
    return Original(taken, at.level, at.error)


def stages_for(transforms: Sequence[Any], views: Sequence[Any]) -> tuple[list[Stage], Origin]:
    shared = Conversion(CONVERTERS).branch(transforms)
    branches = [shared.branch([view]) for view in views]
    if shared.refusals:
        listed = "".join(f"\n- {refusal}." for refusal in dict.fromkeys(shared.refusals))
        raise ValueError(f"The transform cannot be converted:{listed}")
    for end in branches or [shared]:
        end.finish()
    stages = [Decode(bits=8), *shared.stages]
    if not views:
        return stages, [_original(transforms)]
    origin = [_original([*transforms, view]) for view in views]
    return [*stages, Views(*(branch.as_stage() for branch in branches))], origin
