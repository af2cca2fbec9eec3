"""Reads a Hugging Face `Dataset` by its columns, and its encoded images where they lie."""

import ctypes
import functools
import os
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from dali_norm._formats.reading import Stored, stamp_of

from .fields import IMAGE, LABEL, MASK
from .names import Names, in_chunks
from .paths import locate_names
from .requests import Place

# The columns that the defaults stand for, by their names or else by their type.
_DEFAULTS = {IMAGE: (["image"], "Image"), LABEL: (["label", "labels"], "ClassLabel")}
_NUMBERS = ("bool", "int", "uint", "float")


def is_hugging_face(dataset: object) -> bool:
    return isinstance(dataset, getattr(sys.modules.get("datasets"), "Dataset", ()))


def _of_type(dataset: Any, name: str) -> list[str]:
    return [column for column, own in dataset.features.items() if type(own).__name__ == name]


def _default_column(dataset: Any, role: str, taken: Collection[object]) -> str | None:
    names, kind = _DEFAULTS[role]
    free = [own for own in dataset.column_names if own not in taken]
    options = [own for own in names if own in free][:1]
    options = options or [own for own in _of_type(dataset, kind) if own in free]
    types = (getattr(dataset.features[own], "dtype", "") for own in free)
    # A column of numbers may hold the labels, which would be lost in silence.
    may_lack = role == LABEL and not any(str(own).startswith(_NUMBERS) for own in types)
    if len(options) > 1 or not (options or may_lack):
        raise ValueError(
            f"The data set has the columns {dataset.column_names}; expected `{role}` to name one "
            f"of them{', or to be None' * (role == LABEL)}."
        )
    return options[0] if options else None


def columns_of(
    dataset: Any, keys: Mapping[str, Any], fields: Collection[object]
) -> tuple[dict[str, Any], list[str] | None]:
    """The keys with columns in place of the defaults, and the names of the classes."""
    found, is_raw = dict(keys), dataset.format["type"] != "custom"
    if keys[IMAGE] == 0:
        found[IMAGE] = _default_column(dataset, IMAGE, [keys[MASK]])
    if keys[LABEL] == 1:
        labels = {*_DEFAULTS[LABEL][0], *_of_type(dataset, "ClassLabel")}
        taken = [found[IMAGE], keys[MASK], *(own for own in fields if own not in labels)]
        found[LABEL] = _default_column(dataset, LABEL, taken)
    for role, column in found.items() if is_raw else ():
        if column is not None and column not in dataset.column_names:
            raise ValueError(f"`{role}` is {column!r}; expected one of {dataset.column_names}.")
    return found, getattr(dataset.features.get(found[LABEL]), "names", None)


def with_arrays(dataset: Any, columns: Collection[object]) -> Any:
    """Those of its `Array` columns would come as lists, or in a wider type."""
    arrays = [
        own
        for own in dataset.features
        if own in columns and hasattr(dataset.features[own], "shape")
    ]
    if not arrays or dataset.format["type"] == "custom":
        return dataset
    return dataset.with_format("numpy", arrays, output_all_columns=True, dtype=None)


def values_of(dataset: Any, columns: Sequence[str | None]) -> list[list[Any]]:
    """No column gives zeros."""
    tables = (
        None if own is None else dataset.select_columns([own]).with_format("arrow")[:]
        for own in columns
    )
    return [[0] * len(dataset) if own is None else own.column(0).to_pylist() for own in tables]


class Contents:
    """A column of files' bytes. Arrow never moves or changes them."""

    def __init__(self, dataset: Any, column: str) -> None:
        self._dataset, self.column = dataset, column

    def __reduce__(self) -> tuple[type, tuple[Any, str]]:
        return Contents, (self._dataset, self.column)  # the addresses are this process's

    def part(self, name: str) -> Any:
        whole = self._dataset.data.column(self.column)
        if hasattr(whole.type, "get_field_index"):
            return whole.flatten()[whole.type.get_field_index(name)]
        return whole

    @functools.cached_property
    def order(self) -> np.ndarray:
        """`shuffle`, `select` and `filter` leave the table as it is."""
        chosen = self._dataset._indices  # noqa: SLF001
        return np.arange(len(self._dataset)) if chosen is None else chosen.column(0).to_numpy()

    @functools.cached_property
    def places(self) -> np.ndarray:
        """The address and the size of each."""
        self._chunks, parts = self.part("bytes").chunks, []
        for chunk in filter(len, self._chunks):
            _, offsets, data = chunk.buffers()
            width = np.int64 if str(chunk.type) == "large_binary" else np.int32
            bounds = np.frombuffer(offsets, width, len(chunk) + 1, chunk.offset * width().nbytes)
            start = 0 if data is None else data.address
            parts.append(np.column_stack([start + bounds[:-1].astype(np.int64), np.diff(bounds)]))
        return np.vstack(parts)[self.order]

    def stored(self, row: int) -> Stored:
        return ctypes.string_at(*self.places[row].tolist())

    def locate(self, rows: np.ndarray, requests: np.ndarray) -> object:
        requests["file"], sizes = self.places[rows].T
        requests["place"] = Place.MEMORY
        requests["stamp"][requests["stamp"][:, 0] != sizes] = 0
        return self


class Paths:
    """A column that only names its files, as `imagefolder` makes."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._names, self._base = Names(in_chunks(paths)), os.getcwd()

    def stored(self, row: int) -> Stored:
        return os.path.join(self._base, self._names[row])

    def locate(self, rows: np.ndarray, requests: np.ndarray) -> object:
        return locate_names(self._names, self._base, rows, requests)


def _encoded_column(dataset: Any, column: str) -> Contents | Paths | None:
    """None for decoded values, URLs, or a mixture of contents and paths."""
    contents, whole = Contents(dataset, column), dataset.data.column(column)
    if column not in _of_type(dataset, "Image"):
        return contents if str(whole.type) in ("binary", "large_binary") else None
    without_bytes = contents.part("bytes").null_count
    if without_bytes == whole.null_count:
        return contents
    if without_bytes < len(whole) or contents.part("path").null_count:
        return None
    paths = contents.part("path").take(contents.order).to_pylist()
    return None if "://" in paths[0] else Paths(paths)


def encoded_columns(dataset: Any, keys: Mapping[str, Any]) -> dict[str, Contents | Paths]:
    """By field. Nothing, if the set's own code has to make an image or a mask."""
    if not is_hugging_face(dataset) or dataset.format["type"] == "custom":
        return {}
    found = {role: _encoded_column(dataset, keys[role]) for role in (IMAGE, MASK) if keys[role]}
    return {role: own for role, own in found.items() if own} if all(found.values()) else {}


def signature_of(dataset: Any, columns: Mapping[str, Contents | Paths]) -> tuple[Any, bytes] | None:
    """As `Source.signature`, for contents that are mapped from files."""
    contents = [own for own in columns.values() if isinstance(own, Contents)]
    if not contents or len(contents) < len(columns) or not dataset.cache_files:
        return None
    files = [own["filename"] for own in dataset.cache_files]
    if not all(map(os.path.isfile, files)):
        return None
    parts = [np.array(list(map(stamp_of, files))), contents[0].order]
    state = b"".join(own.tobytes() for own in [*parts, *(own.places[:, 1] for own in contents)])
    return (files, [own.column for own in contents], len(dataset)), state
