"""What `Folder` and `Files` have in common: a path for each image and mask."""

import functools
import itertools
import os
from collections.abc import Sequence
from typing import Any

from .fields import IMAGE, MASK, image_fields
from .kinds import JPEG_EXTENSIONS
from .listing import Listing
from .source import Source


class PathSource(Source):
    def __init__(self, path: str, listing: Listing, **options: Any) -> None:
        columns = zip(
            image_fields(listing.files_each), [listing.files, *listing.more_files], strict=True
        )
        self.path, self._columns = path, {**dict(columns), MASK: listing.masks}
        # The program may change its folder later.
        self._base = os.path.join(os.getcwd(), "")
        super().__init__(listing, **options)

    def key(self, field: str, row: int) -> str:
        return self._columns[field][row]

    def stored(self, field: str, row: int) -> str:
        return self.absolute(self.key(field, row))

    def paths(self, field: str, rows: Sequence[int]) -> list[str]:
        files = map(self._columns[field].__getitem__, rows)
        return [file if file[:1] == "/" else self._base + file for file in files]

    def absolute(self, file: str) -> str:
        return file if file.startswith(os.sep) else self._base + file

    @functools.cached_property
    def has_jpegs(self) -> bool:  # type: ignore[override]
        return any(file.lower().endswith(JPEG_EXTENSIONS) for file in self._columns[IMAGE])

    def relative_path(self, file: str) -> str:
        if file == self.path:
            return os.path.basename(file)
        name = os.path.relpath(self.absolute(file), self.absolute(self.path))
        is_outside = name.startswith(os.pardir + os.sep)
        return super().relative_path(self.absolute(file)) if is_outside else name

    def refuse_overwriting(self, output: str | os.PathLike) -> None:
        if not os.path.exists(output):
            return
        for file in itertools.chain(*self._columns.values(), (s.path for s in self.skipped)):
            path = self.absolute(file)
            if os.path.exists(path) and os.path.samefile(path, output):
                raise ValueError(f"{output} is one of the inputs; expected another name.")
