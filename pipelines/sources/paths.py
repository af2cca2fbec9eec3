"""What `Folder` and `Files` have in common: a path for each image and mask."""

import functools
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .fields import IMAGE, MASK, image_fields
from .listing import Listing
from .names import Names, in_chunks
from .requests import Place, as_c_string
from .source import Source


def locate_names(names: Names, base: str, rows: np.ndarray, requests: np.ndarray) -> object:
    """As `Storage.locate`. `base` is what the names' root is relative to."""
    folder = as_c_string(os.path.join(base, names.root, ""))
    requests["file"], requests["folder"] = names.addresses(rows), folder.ctypes.data
    requests["place"] = Place.FILE
    return names, folder


class PathSource(Source):
    is_located = True

    def __init__(self, path: str, listing: Listing, **options: Any) -> None:
        fields = [*image_fields(listing.files_each), MASK]
        columns = zip(fields, [listing.files, *listing.more_files, listing.masks], strict=True)
        self._columns = {
            field: own if isinstance(own, Names) else Names(in_chunks(own))
            for field, own in columns
        }
        # The program may change its folder later.
        self.path, self._base = path, os.path.join(os.getcwd(), "")
        super().__init__(listing, **options)

    def key(self, field: str, row: int) -> str:
        return self._columns[field][row]

    def stored(self, field: str, row: int) -> str:
        return self.absolute(self.key(field, row))

    def locate(self, field: str, rows: np.ndarray, requests: np.ndarray) -> object:
        return locate_names(self._columns[field], self._base, rows, requests)

    def absolute(self, file: str) -> str:
        return file if file.startswith(os.sep) else self._base + file

    @functools.cached_property
    def has_jpegs(self) -> bool:  # type: ignore[override]
        return self._columns[IMAGE].has_jpegs

    def _identity(self) -> Iterable[bytes]:
        return self._columns[IMAGE].relative_text(self.row_array, self.path)

    def relative_path(self, file: str) -> str:
        if file == self.path:
            return os.path.basename(file)
        name = os.path.relpath(self.absolute(file), self.absolute(self.path))
        is_outside = name.startswith(os.pardir + os.sep)
        return super().relative_path(self.absolute(file)) if is_outside else name

    def _inputs(self) -> Iterator[str]:
        files = itertools.chain(*self._columns.values(), (file.path for file in self.skipped))
        return map(self.absolute, files)
