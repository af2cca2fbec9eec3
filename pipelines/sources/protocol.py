"""What a source of samples must provide. `Source` does the rest."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from dali_norm._formats.reading import Stored

from .fields import Column
from .labels import Label
from .skipping import Skipped


class Storage(Protocol):
    """Where the samples' images and masks are. Rows count all that are listed, usable or not."""

    @abstractmethod
    def key(self, field: str, row: int) -> str:
        """A name for it, in messages and outputs."""

    @abstractmethod
    def stored(self, field: str, row: int) -> Stored:
        """Its file's absolute path, or else content: the one or the other for all rows.

        Several threads may call this at once.
        """

    def paths(self, field: str, rows: Sequence[int]) -> list[str]:
        """`stored` for many rows, where that gives paths."""
        return [str(self.stored(field, row)) for row in rows]


@dataclass
class Table:
    """What is known of each row before any file is read. It has a label for each."""

    labels: list[Label] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    passengers: dict[str, Column] = field(default_factory=dict)
    has_masks: bool = False
    files_each: int = 1  # that make one image
    reasons: dict[int, str] = field(default_factory=dict)  # by row, of those known to be unusable
    skipped: list[Skipped] = field(default_factory=list)  # what has no row
