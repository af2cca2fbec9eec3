"""What a source of samples must provide. `Source` does the rest."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import numpy as np

from dali_norm._formats import UnusableFileError
from dali_norm._formats.bundles import Bundle, bundled
from dali_norm._formats.reading import Stored

from .fields import Column
from .labels import Labels
from .skipping import Skipped

Fetched: TypeAlias = Mapping[str, Stored | UnusableFileError]  # by field


def present(file: Stored | UnusableFileError) -> Stored:
    if isinstance(file, UnusableFileError):
        raise file
    return file


class Storage(Protocol):
    """Where the samples' images and masks are. Rows count all that are listed, usable or not.

    Attributes:
        is_located: Whether it defines `locate`.
        signature: If it can tell at once that no file has changed: what tells it from other
            storages, and bytes that change with any file. Its scan is then remembered as a whole.
    """

    is_located: bool = False
    signature: tuple[object, bytes] | None = None

    @abstractmethod
    def key(self, field: str, row: int) -> str:
        """A name for it, in messages and outputs."""

    @abstractmethod
    def stored(self, field: str, row: int) -> Stored:
        """Its file's absolute path, its place in an archive, or its content: one kind for all rows.

        Several threads may call this at once. It may raise `UnusableFileError`.
        """

    def fetch(self, fields: Sequence[str], rows: Sequence[int]) -> list[Fetched]:
        """`stored` for many rows."""

        def one(field: str, row: int) -> Stored | UnusableFileError:
            try:
                return self.stored(field, row)
            except UnusableFileError as error:
                return error

        return [{field: one(field, row) for field in fields} for row in rows]

    def bundle(self, fields: Sequence[str], rows: Sequence[int]) -> Bundle:
        """`fetch` as the loader takes it, unless the storage `is_located`."""
        return bundled(fields, self.fetch(fields, rows))

    def locate(self, field: str, rows: np.ndarray, requests: np.ndarray) -> object:
        """Points those rows' requests at their files, with no Python for each.

        Returns what they point to, for the caller to keep alive.
        """
        raise TypeError(f"{type(self).__name__} must be asked for its files, by `bundle`.")


@dataclass
class Table:
    """What is known of each row before any file is read. It has a label for each."""

    labels: Labels = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    passengers: dict[str, Column] = field(default_factory=dict)
    has_masks: bool = False
    files_each: int = 1  # that make one image
    reasons: dict[int, str] = field(default_factory=dict)  # by row, of those known to be unusable
    skipped: list[Skipped] = field(default_factory=list)  # what has no row
