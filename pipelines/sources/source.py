"""A data set: the usable samples of any storage, their fields, and what was left out."""

import copy
import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from nvidia.dali import types

from ..arguments import integer
from ..terminal import printable
from .contents import Contents, flattened
from .fields import IMAGE, MASK, image_fields, taken
from .kinds import find_kind
from .labels import PADDING_LABEL
from .masks import mask_options
from .protocol import Storage, Table
from .sampling import held_out
from .scan import Rules, scan_rows, whose
from .skipping import Skipped, commonest_reasons, first_skipped, refuse_or_warn

_Source = TypeVar("_Source", bound="Source")


class Source(Storage):
    """A subclass defines `key` and `stored`, and gives its table and `Folder`'s options.

    Attributes:
        files, labels: A key and a label for each usable sample.
        masks: Likewise, or None.
        fields: Likewise, for each passenger by its name.
        rows: Each sample's place among all that were listed, the unusable ones too.
        classes: The name of each label.
        skipped: The `path` and `reason` of each file left out.
    """

    path = ""  # what the keys have in common
    has_jpegs = True  # a guess, which only chooses the faster decoder

    def __init__(
        self,
        table: Table,
        *,
        kind: str = "images",
        mask_ids: Mapping | None = None,
        mask_fill: int = PADDING_LABEL,
        mask_orientation: str | None = None,
        scan: bool = True,
        strict: bool | None = None,
        max_pixels: int | None = None,
        distributed: bool = False,
        progress: bool = False,
    ) -> None:
        self.kind, self.classes, listed = kind, table.classes, len(table.labels)
        masks = mask_options(table.has_masks, mask_ids, mask_fill, mask_orientation)
        max_pixels = find_kind(kind).max_pixels if max_pixels is None else max_pixels
        self.rules = Rules(find_kind(kind), integer("max_pixels", max_pixels, 1), masks)
        self.image_fields = image_fields(table.files_each)
        rows = [row for row in range(listed) if row not in table.reasons]
        scanned = rows if scan else rows[:1]
        self.scan, found = scan_rows(
            self, self.image_fields + [MASK] * table.has_masks, scanned, self.rules,
            listed=listed, distributed=distributed, progress=progress,
        )  # fmt: skip
        self.contents = Contents(self, self.scan, scanned, self.rules.kind, scan)
        found |= self._flattened(scanned, strict)
        reasons = table.reasons | found
        unusable = [Skipped(self.key(IMAGE, row), reason) for row, reason in reasons.items()]
        self.skipped = sorted(table.skipped + unusable)
        if len(found) == len(scanned):
            raise self._nothing_usable(scan or not scanned)
        self.rows, self.labels, self.fields = list(range(listed)), table.labels, table.passengers
        self._keep([row for row in rows if row not in reasons])
        refuse_or_warn(self.skipped, len(self), self._lost_classes(table, reasons), strict)
        self.contents.refuse_mixtures()

    def __len__(self) -> int:
        return len(self.rows)

    def _keep(self, indices: Sequence[int]) -> None:
        self.rows, self.labels = taken(self.rows, indices), taken(self.labels, indices)
        self.fields = {name: taken(column, indices) for name, column in self.fields.items()}
        self.files = [self.key(IMAGE, row) for row in self.rows]
        self.masks = [self.key(MASK, row) for row in self.rows] if MASK in self.scan else None

    def _flattened(self, rows: Sequence[int], strict: bool | None) -> dict[int, str]:
        """The reasons, by row. Unlike damage, such files are refused however few they are."""
        reasons = {
            row: whose(self, field, row) + flattened(info.dtype)
            for field in (self.image_fields if self.dtype == types.FLOAT else [])
            for row in rows
            if (info := self.scan[field].infos[row]) and info.loses_detail
        }
        if reasons and strict is not False:
            files = [Skipped(self.key(IMAGE, row), reason) for row, reason in reasons.items()]
            raise ValueError(first_skipped(files))
        return reasons

    def _nothing_usable(self, is_scanned: bool) -> ValueError:
        reasons = commonest_reasons(self.skipped)
        if not is_scanned:
            return ValueError(f"The scan is off, but {reasons}")
        hint = " The percentiles pipeline reads bands, and volumes arrays." * ("kind=" in reasons)
        where = printable(self.path) or "the list"
        return ValueError(f"Nothing in {where} can be used: {reasons}{hint}")

    def _lost_classes(self, table: Table, unusable: Iterable[int]) -> list[str]:
        """Those that had samples, or a folder that cannot be read, and now have none."""
        labels = {label for row in unusable if isinstance(label := table.labels[row], int)}
        unread = {file.path for file in table.skipped}
        folders = (os.path.join(self.path, name) for name in self.classes if unread)
        labels |= {label for label, folder in enumerate(folders) if folder in unread}
        lost = sorted(labels.difference(self.labels)) if labels else []
        return [self.classes[label] if self.classes else str(label) for label in lost]

    def subset(self: _Source, indices: ArrayLike) -> _Source:
        """The samples at those indices, in that order, or those whose flag is true."""
        chosen = np.asarray(indices)
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "bui"):
            raise TypeError("`indices` must be a sequence of integers, or a flag for each file.")
        try:
            chosen = np.arange(len(self))[chosen] if chosen.size else chosen
        except IndexError as error:
            raise ValueError(f"`indices` do not fit the {len(self)} files: {error}.") from error
        if chosen.size == 0:
            raise ValueError("`indices` select no file; expected at least one.")
        part = copy.copy(self)
        part._keep(chosen.tolist())  # noqa: SLF001
        # With the scan off, what one file showed is all that is known.
        if all(self.scan[IMAGE].infos[row] for row in part.rows):
            part.contents = Contents(part, self.scan, part.rows, self.rules.kind)
        return part

    def split(self: _Source, fraction: float, seed: int = 0) -> tuple[_Source, _Source]:
        """Two random parts, of which the second has `fraction` of each class."""
        is_second = held_out(self.label_array, fraction, integer("seed", seed, 0))
        first, second = self.subset(~is_second), self.subset(is_second)
        first.contents = second.contents = self.contents  # chance must not give them two depths
        return first, second

    def fingerprint(self) -> str:
        """Of the files' names and order. It stays the same when the data set is moved whole."""
        names = "".join(f"{file.removeprefix(self.path).lstrip(os.sep)}\0" for file in self.files)
        return hashlib.sha256(os.fsencode(names)).hexdigest()

    @property
    def dtype(self) -> types.DALIDataType:
        """The type to decode to: the deepest of the images', or else the files' own or float32."""
        return self.contents.dtype

    @property
    def label_array(self) -> np.ndarray:
        """int64, or float32 with a row for each sample where there are several."""
        array = np.asarray(self.labels)
        return array.astype(np.float32 if array.dtype.kind == "f" else np.int64)

    def relative_path(self, file: str) -> str:
        """A name for the file that leads nowhere outside a folder."""
        return os.path.normpath(os.sep + file).lstrip(os.sep)
