"""torchvision's transforms of colour, its policies, and its erasing and mixing."""

from collections.abc import Callable
from typing import Any

from ..stages import touches
from ..stages.blurring import GaussianBlur
from ..stages.colours import RGB, ColorJitter, Grayscale
from ..stages.erasing import RandomErasing
from ..stages.intensities import GaussianNoise
from ..stages.mixing import CutMix, MixUp
from ..stages.policies import LARGEST_SHIFT, RandAugment, TrivialAugmentWide, between, bits_kept
from ..stages.policy import Operation, Policy
from ..stages.stage import Stage
from .conversion import PILLOW, Conversion, Converter
from .values import fill_of, filter_of

_BINS = 10  # of AutoAugment's magnitudes
# Its operations that go either way: ours, the value that changes nothing, and the most change.
_SIGNED = {
    "ShearX": ("shear_x", 0, 0.3),
    "ShearY": ("shear_y", 0, 0.3),
    "TranslateX": ("translate_x_share", 0, LARGEST_SHIFT),
    "TranslateY": ("translate_y_share", 0, LARGEST_SHIFT),
    "Rotate": ("rotate", 0, 30),
    "Brightness": ("brightness", 1, 0.9),
    "Color": ("saturation", 1, 0.9),
    "Contrast": ("contrast", 1, 0.9),
    "Sharpness": ("sharpness", 1, 0.9),
}
PLAIN = {"AutoContrast": "auto_contrast", "Equalize": "equalize", "Invert": "invert"}


def _on_bytes(make: Callable[[Any], Stage]) -> Converter:
    def converter(t: Any, at: Conversion) -> Stage:
        at.require_bytes()
        at.rounds_apart()
        return make(t)

    return converter


def _operation(name: str, probability: float, magnitude: int) -> Operation:
    if name in _SIGNED:
        own, neutral, most = _SIGNED[name]
        change = between(0, most, magnitude, _BINS)
        return Operation(own, neutral, probability, change=change, signed=True)
    if name == "Posterize":
        return Operation("posterize", bits_kept(4, magnitude, _BINS), probability)
    if name == "Solarize":
        return Operation("solarize", 255 * between(1, 0, magnitude, _BINS), probability)
    return Operation(PLAIN.get(name, name), 0, probability)


def _auto_augment(t: Any, at: Conversion) -> Stage:
    at.require_bytes()
    table = vars(t).get("_policies") or t.policies
    sub_policies = ([_operation(*entry) for entry in own] for own in table)
    return Policy(*sub_policies, interpolation=filter_of(t.interpolation), fill=fill_of(t, at))


def _policy_options(t: Any, at: Conversion) -> dict[str, Any]:
    at.require_bytes()
    fill = fill_of(t, at) or (0 if at.holder == PILLOW else None)
    return {"interpolation": filter_of(t.interpolation), "fill": fill, "bins": t.num_magnitude_bins}


def _gaussian_noise(t: Any, at: Conversion) -> Stage:
    at.require_tensor()
    if not at.has_bytes:
        return GaussianNoise(t.sigma, mean=t.mean, clip=(0, 1) if t.clip else None)
    if not t.clip:
        raise ValueError("with `clip` off, bytes would wrap around; expected floats, or True")
    return GaussianNoise(255 * t.sigma, mean=255 * t.mean, truncates=True)


def _random_erasing(t: Any, at: Conversion) -> Stage:
    at.require_tensor()
    value = "random" if t.value is None else t.value
    value = value[0] if isinstance(value, list | tuple) and len(value) == 1 else value
    return RandomErasing(t.p, tuple(t.scale), tuple(t.ratio), value)


def _mix_up(t: Any, at: Conversion) -> Stage:
    at.require(not at.has_bytes, "it is given bytes, and needs floats")
    return MixUp(t.alpha, classes=t.num_classes)


def _cut_mix(t: Any, at: Conversion) -> Stage:
    at.require_tensor()
    return CutMix(t.alpha, classes=t.num_classes)


CONVERTERS: dict[str, Converter] = {
    "ColorJitter": _on_bytes(lambda t: ColorJitter(t.brightness, t.contrast, t.saturation, t.hue)),
    "Grayscale": _on_bytes(lambda t: Grayscale(t.num_output_channels)),
    "RandomGrayscale": _on_bytes(lambda t: touches.RandomGrayscale(t.p)),
    "RGB": lambda t, at: None if at.spec.channels == 3 else RGB(),
    "RandomAdjustSharpness": _on_bytes(
        lambda t: touches.RandomAdjustSharpness(t.sharpness_factor, t.p)
    ),
    "RandomAutocontrast": _on_bytes(lambda t: touches.RandomAutocontrast(t.p)),
    "RandomEqualize": _on_bytes(lambda t: touches.RandomEqualize(t.p)),
    "RandomInvert": _on_bytes(lambda t: touches.RandomInvert(t.p)),
    "RandomPosterize": _on_bytes(lambda t: touches.RandomPosterize(t.bits, t.p)),
    "RandomSolarize": _on_bytes(lambda t: touches.RandomSolarize(t.threshold, t.p)),
    "GaussianBlur": lambda t, at: GaussianBlur(tuple(t.sigma), tuple(t.kernel_size)),
    "GaussianNoise": _gaussian_noise,
    "AutoAugment": _auto_augment,
    "RandAugment": lambda t, at: RandAugment(t.num_ops, t.magnitude, **_policy_options(t, at)),
    "TrivialAugmentWide": lambda t, at: TrivialAugmentWide(**_policy_options(t, at)),
    "RandomErasing": _random_erasing,
    "MixUp": _mix_up,
    "CutMix": _cut_mix,
}
