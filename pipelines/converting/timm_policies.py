"""timm's `rand-`, `original`, `v0` and `3a` policies."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..stages.policy import Operation, Policy
from ..stages.stage import Stage
from .conversion import PILLOW, Conversion, is_altered, key_of
from .torchvision_pixels import PLAIN
from .values import filter_of

_ENHANCED = {
    "Color": "saturation",
    "Contrast": "contrast",
    "Brightness": "brightness",
    "Sharpness": "sharpness",
}


def _entry(name: str, amount: float, change: float, **options: Any) -> dict[str, Any]:
    return {"name": name, "amount": amount, "change": change, **options}


def _entries(hparams: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """By timm's names, how an `Operation`'s value follows from its magnitude."""
    pixels, share = hparams.get("translate_const", 0), hparams.get("translate_pct", 0.45)
    return {
        **{name: {"name": own} for name, own in PLAIN.items()},
        **{name: _entry(own, 0.1, 1.8) for name, own in _ENHANCED.items()},
        **{
            f"{name}Increasing": _entry(own, 1, 0.9, signed=True, limits=(0.1, 1e30))
            for name, own in _ENHANCED.items()
        },
        "Rotate": _entry("rotate", 0, 30, signed=True),
        "ShearX": _entry("shear_x", 0, 0.3, signed=True),
        "ShearY": _entry("shear_y", 0, 0.3, signed=True),
        "TranslateX": _entry("shift_x", 0, pixels, signed=True),
        "TranslateY": _entry("shift_y", 0, pixels, signed=True),
        "TranslateXRel": _entry("shift_x_share", 0, share, signed=True),
        "TranslateYRel": _entry("shift_y_share", 0, share, signed=True),
        "Posterize": _entry("posterize", 0, 4, truncates=True),
        "PosterizeIncreasing": _entry("posterize", 4, -4, truncates=True),
        "PosterizeOriginal": _entry("posterize", 4, 4, truncates=True),
        "Solarize": _entry("solarize", 0, 256, truncates=True, limits=(0, 256)),
        "SolarizeIncreasing": _entry("solarize", 256, -256, truncates=True, limits=(0, 256)),
        "SolarizeAdd": _entry("solarize_add", 0, 110, truncates=True, limits=(0, 128)),
        "Desaturate": _entry("saturation", 0.5, -0.5, limits=(0, 0.5)),
        "GaussianBlur": _entry("blur", 0.1, 1.9, limits=(0.1, 2)),
        "GaussianBlurRand": _entry("blur", 0, 2, limits=(0, 2), uniform_from=0.1),
    }


def _operation(op: Any) -> Operation:
    if key_of(type(op)) != "timm.AugmentOp" or is_altered(op):
        raise ValueError(f"it holds a {type(op).__name__} that is not timm's own")
    functions = (getattr(own, "func", own) for own in (op.aug_fn, op.level_fn) if own)
    entry = _entries(op.hparams).get(op.name)
    if entry is None or any(own.__module__ != type(op).__module__ for own in functions):
        raise ValueError(f"no stage does what its operation {op.name} does")
    level = {
        "magnitude": op.magnitude,
        "spread": op.magnitude_std,
        "largest": op.magnitude_max or 10,
    }
    return Operation(probability=min(op.prob, 1), **entry, **level if "change" in entry else {})


def _policy(sub_policies: Sequence[Sequence[Any]], at: Conversion, **options: Any) -> Stage:
    at.require(at.holder == PILLOW, "it is given a tensor, and needs a Pillow image")
    operations = [list(map(_operation, own)) for own in sub_policies]
    first, *others = (op.kwargs for own in sub_policies for op in own)
    if any(other != first for other in others):
        raise ValueError("its operations differ in their fill or their interpolation")
    filters = list(map(filter_of, np.ravel(np.array(first["resample"], object))))
    interpolation = filters[0] if len(filters) == 1 else filters
    return Policy(*operations, interpolation=interpolation, fill=first["fillcolor"], **options)


def auto_augment(t: Any, at: Conversion) -> Stage:
    return _policy(t.policy, at)


def rand_augment(t: Any, at: Conversion) -> Stage | None:
    weights = None if t.choice_weights is None else np.asarray(t.choice_weights).tolist()
    options = {"count": t.num_layers, "weights": weights, "repeats": weights is None}
    return _policy([[op] for op in t.ops], at, **options) if t.num_layers else None
