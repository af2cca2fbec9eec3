"""Hugging Face's image processors, as their Pillow versions work."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arguments import Size
from ..stages.crops import CenterCrop
from ..stages.mask_ids import ReduceLabels
from ..stages.resizing import Resize
from ..stages.stage import Stage
from .settings import Preprocessing, Settings, by_channel, cannot_follow, one_of, positive

_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}  # by Pillow's numbers
_COMMON = {
    "do_resize": True, "size": 224, "default_to_square": True, "resample": 3,
    "do_center_crop": False, "crop_size": 224, "do_rescale": True, "rescale_factor": 1 / 255,
    "do_normalize": True, "image_mean": 0.5, "image_std": 0.5,
}  # fmt: skip
_CROPPING = {"default_to_square": False, "do_center_crop": True}
_OPENAI = {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
# What each class assumes where its configuration is silent.
_PROCESSORS: dict[str, dict[str, Any]] = {
    "ViT": {"resample": 2},
    "DeiT": {"size": 256, "do_center_crop": True},
    "Beit": {},
    "CLIP": _CROPPING | _OPENAI,
    "Bit": _CROPPING | _OPENAI,
    "Blip": {"size": 384} | _OPENAI,
    "Siglip": {"size": (224, 224), "default_to_square": False},
    "ConvNext": {"size": 384, "default_to_square": False, "crop_pct": 0.875},
    "MobileNetV1": {"size": 256, "resample": 2} | _CROPPING,
    "MobileNetV2": {"size": 256, "resample": 2} | _CROPPING,
}
# Older repositories name only the model's type.
_BY_MODEL_TYPE = {
    "vit": "ViT", "vit_mae": "ViT", "vit_msn": "ViT", "swin": "ViT", "swinv2": "ViT",
    "deit": "DeiT", "beit": "Beit", "clip": "CLIP", "bit": "Bit", "dinov2": "Bit", "blip": "Blip",
    "siglip": "Siglip", "convnext": "ConvNext", "convnextv2": "ConvNext", "resnet": "ConvNext",
    "regnet": "ConvNext", "mobilenet_v1": "MobileNetV1", "mobilenet_v2": "MobileNetV2",
}  # fmt: skip
_HARMLESS = {
    "image_processor_type", "feature_extractor_type", "processor_class", "_processor_class",
    "do_convert_rgb", "do_reduce_labels", "reduce_labels", "return_tensors", "device",
    "disable_grouping", "input_data_format", "transformers_version", "crop_pct",
    "_valid_processor_keys",
}  # fmt: skip
_WITH_MASKS = "Beit", "MobileNetV2"
_FROM_THIS_SIZE_CONVNEXT_SQUASHES = 384


def class_of_model_type(model_type: object) -> str:
    return f"{_BY_MODEL_TYPE[one_of('model_type', model_type, _BY_MODEL_TYPE)]}ImageProcessor"


def class_named_in(config: Settings) -> str | None:
    return config.get("image_processor_type") or config.get("feature_extractor_type")


def _size(name: str, value: Any, is_square: bool) -> Size:
    """(height, width), or the shorter side."""
    if isinstance(value, int):
        return (value, value) if is_square else value
    if isinstance(value, list | tuple):
        return value
    if not isinstance(value, Mapping):
        raise cannot_follow(name, value, "an integer, or sides by name")
    given = {key: side for key, side in value.items() if side is not None}
    if given.keys() == {"height", "width"}:
        return given["height"], given["width"]
    if given.keys() == {"shortest_edge"} and name == "size":
        return given["shortest_edge"]
    raise cannot_follow(
        name, given, "a height and width" + ", or a shortest_edge" * (name == "size")
    )


def _resizing(family: str, given: Settings) -> list[Stage]:
    interpolation = _FILTERS[one_of("resample", given["resample"], _FILTERS)]
    size = _size("size", given["size"], given["default_to_square"])
    if family != "ConvNext":
        return [Resize(size, interpolation=interpolation)]
    if not isinstance(size, int):
        raise cannot_follow("size", given["size"], "a shortest_edge")
    if size >= _FROM_THIS_SIZE_CONVNEXT_SQUASHES:
        return [Resize((size, size), interpolation=interpolation)]
    resize = Resize(
        int(size / positive("crop_pct", given["crop_pct"])), interpolation=interpolation
    )
    return [resize, CenterCrop(size, rounding="down")]


def from_hugging_face(class_name: str, config: Settings) -> Preprocessing:
    family = re.sub("(ImageProcessor(Fast|Pil)?|FeatureExtractor)$", "", class_name)
    if family not in _PROCESSORS:
        raise cannot_follow("image_processor_type", class_name, f"one of {', '.join(_PROCESSORS)}")
    # A switch that is null is off, whatever the class's default.
    config = {k: v for k, v in config.items() if v is not None or k.startswith(("do_", "default_"))}
    one_of("data_format", config.pop("data_format", "channels_first"), ["channels_first"])
    for name in config.keys() - _COMMON.keys() - _HARMLESS:
        if config[name]:
            raise cannot_follow(name, config[name], "no such setting")
    given = _COMMON | _PROCESSORS[family] | config
    reduces = family in _WITH_MASKS and given.get("do_reduce_labels")
    stages: list[Stage] = [ReduceLabels()] if reduces else []
    stages += _resizing(family, given) if given["do_resize"] else []
    if given["do_center_crop"]:
        stages.append(CenterCrop(_size("crop_size", given["crop_size"], True), rounding="down"))
    factor = positive("rescale_factor", given["rescale_factor"]) if given["do_rescale"] else 1
    mean, stddev = (
        by_channel(name, given[name]) if given["do_normalize"] else np.array([unchanged])
        for name, unchanged in (("image_mean", 0), ("image_std", 1))
    )
    return Preprocessing(stages, mean / factor, stddev / factor)
