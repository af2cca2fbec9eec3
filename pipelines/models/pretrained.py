"""A model's own evaluation preprocessing, as a recipe."""

import os
from collections.abc import Mapping
from typing import Any

from nvidia.dali import types

from ..recipes.recipe import Recipe
from ..stages.crops import CenterCrop
from ..stages.decoders import Decode
from ..stages.operators import Normalize
from ..stages.resizing import Resize
from ..stages.stage import Stage
from .files import from_files
from .hugging_face import class_named_in, from_hugging_face
from .settings import Preprocessing, by_channel, cannot_follow
from .timm_config import from_timm


def _from_torchvision(transform: Any) -> Preprocessing:
    kind = type(transform).__name__
    if kind not in ("ImageClassification", "SemanticSegmentation"):
        raise cannot_follow("transforms", kind, "ImageClassification or SemanticSegmentation")
    stages: list[Stage] = [
        *(
            Resize(side, interpolation=transform.interpolation)
            for side in transform.resize_size or ()
        ),
        *(CenterCrop(side) for side in getattr(transform, "crop_size", ())),
    ]
    mean, stddev = (255 * by_channel(name, getattr(transform, name)) for name in ("mean", "std"))
    return Preprocessing(stages, mean, stddev)


def _preprocessing_of(model: Any) -> Preprocessing:
    if isinstance(model, str | os.PathLike):
        return from_files(os.fspath(model))
    if isinstance(model, Mapping) and "input_size" in model:
        # `create_transform`'s default, which is not that of a model's `pretrained_cfg`.
        return from_timm({"interpolation": "bilinear", **model})
    if isinstance(model, Mapping) and (class_name := class_named_in(model)):
        return from_hugging_face(class_name, model)
    if hasattr(model, "pretrained_cfg"):
        return from_timm(model.pretrained_cfg)
    module = type(model).__module__
    library = module.partition(".")[0]
    if library == "torchvision" and callable(getattr(model, "transforms", None)):
        return _from_torchvision(model.transforms())
    if library == "torchvision" and hasattr(model, "resize_size"):
        return _from_torchvision(model)
    processor = getattr(model, "image_processor", model)  # CLIP's processor has a tokenizer too
    if hasattr(processor, "preprocess") and hasattr(processor, "to_dict"):
        return from_hugging_face(type(processor).__name__, processor.to_dict())
    raise TypeError(
        f"`model` is a {type(model).__name__}; expected a timm model or data config, a Hugging "
        "Face image processor, torchvision weights, a hub name or a folder."
        + " Give a transform of your own to convert()."
        * ("transforms" in module)
    )


def pretrained(model: object, *, dtype: types.DALIDataType = types.FLOAT) -> Recipe:
    """The recipe that gives a model the tensors of its own Pillow-based transform.

    Args:
        model: A timm model or data config, a Hugging Face image processor, torchvision weights, or
            a hub name or folder with timm's config.json or a preprocessor_config.json.

    Example:
        ``Loader("photos", pretrained("timm/resnet18.a1_in1k"), shuffle=False)``
    """
    stages, mean, stddev = _preprocessing_of(model)
    normalize = Normalize(
        mean=mean.tolist(), stddev=stddev.tolist(), output_layout="CHW", dtype=dtype,
        unit_scale_warning=False,  # the model's own numbers, whatever they look like
    )  # fmt: skip
    return Recipe(Decode(bits=8), *stages, normalize)
