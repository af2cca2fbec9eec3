"""Finds a model's configuration in a folder, or downloads only that from the Hugging Face hub."""

import json
import re
from pathlib import Path

from ..terminal import printable
from .hugging_face import class_named_in, class_of_model_type, from_hugging_face
from .settings import Preprocessing, Settings
from .timm_config import from_timm


def _downloaded(name: str, file: str) -> Path | None:
    # It is slow to import.
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    repository, _, revision = name.partition("@")
    try:
        return Path(hf_hub_download(repository, file, revision=revision or None))
    except EntryNotFoundError:  # also when the hub is out of reach
        return None
    except (OSError, ValueError) as error:
        cause = printable(" ".join(str(error).split()))
        raise ValueError(f"{name} is no folder, and the hub says: {cause}") from error


def _read(model: str, file: str) -> Settings | None:
    path = Path(model, file) if Path(model).is_dir() else _downloaded(model, file)
    if path is None or not path.is_file():
        return None
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is not a usable configuration: {error}") from error


def from_files(model: str) -> Preprocessing:
    model = re.sub("^(hf[-_]hub|local-dir):", "", model)  # as timm writes them
    config = _read(model, "config.json") or {}
    if "pretrained_cfg" in config or {"architecture", "input_size"} <= config.keys():
        return from_timm(config.get("pretrained_cfg", config))
    # As in transformers, a whole processor's file comes before the older one.
    processor = (_read(model, "processor_config.json") or {}).get("image_processor")
    if not isinstance(processor, dict):
        processor = _read(model, "preprocessor_config.json")
    if processor is None:
        where = (
            "in the folder" if Path(model).is_dir() else "on the hub, or could not reach it, for"
        )
        raise ValueError(
            "Found neither timm's config.json nor an image processor's processor_config.json or "
            f"preprocessor_config.json {where} {model}."
        )
    class_name = class_named_in(processor) or class_of_model_type(config.get("model_type"))
    return from_hugging_face(class_name, processor)
