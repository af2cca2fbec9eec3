"""Takes the items of a user's data set apart, and gives their images the form of files."""

import io
import numbers
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import tifffile
from PIL import Image

from . import pixels
from .bundles import Bundle, bundled
from .format import MASK_VIEW, UnusableFileError
from .reading import OUT_OF_HANDLES

Key: TypeAlias = int | str
_DEFAULTS = {"image": 0, "label": 1}
_AS_TIFF = ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "I", "I;16", "I;16B", "F")


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def as_array(value: Any, view: str) -> np.ndarray:
    """A picture gets its channels last, and a mask loses a single one."""
    if not is_tensor(value):
        return np.asarray(value)
    values = value.detach().cpu().numpy()
    if view == MASK_VIEW:
        return values[0] if values.ndim == 3 and len(values) == 1 else values
    return np.moveaxis(values, 0, 2) if view != "array" and values.ndim == 3 else values


def _saved(save: Callable[[io.BytesIO], object]) -> bytes:
    save(content := io.BytesIO())
    return content.getvalue()


def _picture_file(picture: Image.Image, view: str) -> bytes:
    if picture.mode in ("L", "RGB") and view in ("image", "bands"):
        return _array_file(np.asarray(picture), view)
    copy = picture.convert(picture.mode if picture.mode in _AS_TIFF else "RGB")
    copy.info = {}  # such as an orientation, which its mask may lack
    return _saved(lambda file: copy.save(file, "TIFF"))


def _array_file(values: np.ndarray, view: str) -> bytes:
    if values.ndim == 1 and values.dtype == np.uint8 and view != "array":  # as `read_file` gives
        return values.tobytes()
    if view in ("array", MASK_VIEW):
        return _saved(lambda file: np.save(file, values))
    if (
        values.ndim not in (2, 3)
        or not values.size
        or (view == "image" and values.shape[2:] > (4,))
    ):
        raise UnusableFileError(
            f"it has shape {values.shape}; expected HW, or HWC with up to 4 channels"
        )
    if view == "image" and values.dtype.kind == "f":
        raise UnusableFileError(
            f"it is {values.dtype}, as after ToTensor; leave that to the pipeline, or give "
            'kind="bands"'
        )
    values = values[..., 0] if values.shape[2:] == (1,) else values
    if pixels.is_plain(values):
        return pixels.tiff_of(values)
    channels = values.shape[2] if values.ndim == 3 else 1
    is_rgb = view == "image" and channels > 2
    extras = ["unassalpha" if view == "image" else "unspecified"] * (channels - 1 - 2 * is_rgb)
    return _saved(
        lambda file: tifffile.imwrite(
            file, values, photometric="rgb" if is_rgb else "minisblack", metadata=None,
            planarconfig="contig" if channels > 1 else None, extrasamples=extras or None,
        )
    )  # fmt: skip


def as_file(value: Any, view: str) -> bytes:
    """The content of a file that holds those very values."""
    if isinstance(value, Image.Image):
        return _picture_file(value, view)
    if isinstance(value, Mapping) and value.keys() == {"bytes", "path"}:  # Hugging Face's
        value = value["bytes"] or value["path"]
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str | os.PathLike):
        with open(value, "rb") as file:
            return file.read()
    if value is None:
        raise UnusableFileError("it is None")
    values = as_array(value, view) if hasattr(value, "__array__") else None
    if values is None or values.dtype.kind not in "buif":
        raise TypeError(
            f"it has a {type(value).__name__} for an image; expected bytes, a path, a Pillow image "
            "or an array of numbers"
        )
    return _array_file(values, view)


def _plain(value: Any) -> Any:
    """A worker's tensor would arrive with its whole storage."""
    value = value.detach().cpu().numpy() if is_tensor(value) else value
    return value.item() if getattr(value, "ndim", None) == 0 else value


class Items:
    """`keys` are the places in an item of "image", "label" and "mask", or None."""

    def __init__(
        self, dataset: Any, keys: Mapping[str, Key | None], fields: Sequence[Key], view: str
    ) -> None:
        self.dataset, self.keys, self.fields, self.view = dataset, keys, fields, view

    def __len__(self) -> int:
        return len(self.dataset)

    def _part(self, item: Any, key: Key | None, role: str = "fields") -> Any:
        is_default = key == _DEFAULTS.get(role)
        item = item._asdict() if isinstance(key, str) and hasattr(item, "_asdict") else item
        has_keys = isinstance(item, Mapping) and item.keys() != {"bytes", "path"}
        item = item if has_keys or isinstance(item, list | tuple) else [item]
        key = role if is_default and has_keys and key not in item else key
        is_there = (
            key in item
            if has_keys
            else isinstance(key, numbers.Integral) and -len(item) <= key < len(item)
        )
        if role == "label" and is_default and key in (self.keys["image"], self.keys["mask"]):
            return 0
        if key is not None and is_there:
            return item[key]
        # Under another name, a label would be lost in silence.
        if role == "label" and (key is None or (is_default and len(item) == 1)):
            return 0
        has = f"the keys {list(item)}" if has_keys else f"{len(item)} parts"
        raise LookupError(
            f"`{role}` asks for {key!r}, but the item has {has}"
            + "; or give None" * (role == "label")
        )

    def values(self, item: Any) -> list[Any]:
        """Its label, and then its other fields."""
        label = self._part(item, self.keys["label"], "label")
        if isinstance(label, Image.Image) or getattr(label, "ndim", 0) > 1:
            raise TypeError("its label is an image; name that part by `mask`, or give label=None")
        return list(map(_plain, [label, *(self._part(item, key) for key in self.fields)]))

    def _views(self) -> dict[str, str]:
        return {"image": self.view} | ({} if self.keys["mask"] is None else {"mask": MASK_VIEW})

    def files(self, item: Any) -> dict[str, bytes]:
        return {
            role: as_file(self._part(item, self.keys[role], role), view)
            for role, view in self._views().items()
        }

    def answer(self, methods: Sequence[str], row: int) -> list[Any]:
        """Those methods', from one reading. Each may instead be why the sample is unusable."""
        item = _attempt(self.dataset.__getitem__, row, row)
        if isinstance(item, UnusableFileError):
            return [item] * len(methods)
        return [_attempt(getattr(self, method), item, row) for method in methods]

    def bundle(self, rows: Sequence[int]) -> Bundle:
        answers = (self.answer(["files"], row)[0] for row in rows)
        return bundled(roles := self._views(), [by_role(roles, own) for own in answers])


def by_role(roles: Iterable[str], files: dict[str, bytes] | UnusableFileError) -> dict[str, Any]:
    return dict.fromkeys(roles, files) if isinstance(files, UnusableFileError) else files


def _attempt(call: Callable[[Any], Any], argument: object, row: int) -> Any:
    """Pillow reports damage as OSError."""
    try:
        return call(argument)
    except UnusableFileError as error:
        return error
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in OUT_OF_HANDLES:
            return UnusableFileError(str(error))
        raise RuntimeError(
            f"The data set fails on sample {row}: {type(error).__name__}: {error}"
        ) from error
