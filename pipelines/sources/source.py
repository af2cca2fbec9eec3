"""A data set: the usable samples of any storage, their fields, and what was left out."""

import copy
import functools
import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from nvidia.dali import types

from ..arguments import integer
from ..terminal import printable
from .contents import Contents, flattened
from .fields import IMAGE, MASK, image_fields, taken
from .kinds import find_kind
from .labels import PADDING_LABEL, Labels
from .masks import mask_options
from .protocol import Storage, Table
from .sampling import held_out
from .scan import Rules, Scan, scan_rows, whose
from .skipping import Skipped, commonest_reasons, first_skipped, refuse_or_warn

_Source = TypeVar("_Source", bound="Source")


def _as_labels(labels: Labels) -> np.ndarray:
    array = np.asarray(labels)
    return array.astype(np.float32 if array.dtype.kind == "f" else np.int64, copy=False)


class Source(Storage):
    """A subclass defines `key` and `stored`, and gives its table and `Folder`'s options.

    Attributes:
        files, labels: A key and a label for each usable sample.
        masks: Likewise, or None.
        fields: Likewise, for each passenger by its name.
        rows: Each sample's place among all that were listed, the unusable ones too.
        row_array, label_array: Those two as arrays.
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
        self.kind, listed = kind, len(table.labels)
        masks = mask_options(table.has_masks, mask_ids, mask_fill, mask_orientation)
        max_pixels = find_kind(kind).max_pixels if max_pixels is None else max_pixels
        self.rules = Rules(find_kind(kind), integer("max_pixels", max_pixels, 1), masks)
        self.image_fields = image_fields(table.files_each)
        is_usable = np.ones(listed, bool)
        is_usable[list(table.reasons)] = False
        scanned = np.flatnonzero(is_usable)[: None if scan else 1].copy()
        scan_of = functools.partial(
            scan_rows, fields=self.image_fields + [MASK] * table.has_masks, rows=scanned,
            rules=self.rules, listed=listed, distributed=distributed, progress=progress,
        )  # fmt: skip
        self.scan, found = self._scanned(scan_of, table)
        self.classes, is_usable[list(table.reasons)] = table.classes, False
        scanned = scanned[is_usable[scanned]] if scan else scanned
        self.contents = Contents(self, self.scan, scanned, self.rules.kind, scan)
        found |= self._flattened(scanned, strict)
        reasons = table.reasons | found
        unusable = [Skipped(self.key(IMAGE, row), reason) for row, reason in reasons.items()]
        self.skipped = sorted(table.skipped + unusable)
        is_usable[list(found)] = False
        if not is_usable.any() or (found and not scan):
            raise self._nothing_usable(scan or not found)
        self.row_array: np.ndarray = np.arange(
            listed, dtype=np.int32 if listed < 2**31 - 1 else np.int64
        )
        self._labels, self.fields = _as_labels(table.labels), table.passengers
        self.has_masks, self._fingerprint = table.has_masks, ""
        if reasons:
            self._keep(np.flatnonzero(is_usable))
        refuse_or_warn(self.skipped, len(self), self._lost_classes(table, reasons), strict)
        self.contents.refuse_mixtures()

    def _scanned(self, scan: Callable[[Storage], Scan], table: Table) -> Scan:
        """A source that learns its labels only from its samples fills in `table` here."""
        return scan(self)

    def __len__(self) -> int:
        return len(self.row_array)

    def name(self, index: int) -> str:
        """`files[index]`, without making that list."""
        return self.key(IMAGE, int(self.row_array[index]))

    # These lists are made only if the user asks for them.
    @functools.cached_property
    def rows(self) -> list[int]:
        return self.row_array.tolist()

    @functools.cached_property
    def labels(self) -> list[Any]:
        return self._labels.tolist()

    @functools.cached_property
    def files(self) -> list[str]:
        return [self.key(IMAGE, row) for row in self.row_array.tolist()]

    @functools.cached_property
    def masks(self) -> list[str] | None:
        return [self.key(MASK, row) for row in self.row_array.tolist()] if self.has_masks else None

    def _keep(self, indices: np.ndarray) -> None:
        self.row_array, self._labels = self.row_array[indices], self.label_array[indices]
        self.fields = {name: taken(column, indices) for name, column in self.fields.items()}
        self._fingerprint = ""
        for name in "rows", "labels", "files", "masks":
            vars(self).pop(name, None)

    def _flattened(self, rows: np.ndarray, strict: bool | None) -> dict[int, str]:
        """The reasons, by row. Unlike damage, such files are refused however few they are."""
        reasons = {
            row: whose(self, field, row) + flattened(info.dtype)
            for field in (self.image_fields if self.dtype == types.FLOAT else [])
            for row in rows.tolist()
            if (info := self.scan[field].info(row)) and info.loses_detail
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
        listed = _as_labels(table.labels)
        labels = set(listed[list(unusable)].tolist() if listed.dtype.kind == "i" else ())
        unread = {file.path for file in table.skipped}
        folders = (os.path.join(self.path, name) for name in self.classes if unread)
        labels |= {label for label, folder in enumerate(folders) if folder in unread}
        lost = sorted(labels.difference(np.unique(self._labels).tolist())) if labels else []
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
        part._keep(chosen)  # noqa: SLF001
        # With the scan off, what one file showed is all that is known.
        if self.scan[IMAGE].codes[part.row_array].all():
            part.contents = Contents(part, self.scan, part.row_array, self.rules.kind)
        return part

    def split(self: _Source, fraction: float, seed: int = 0) -> tuple[_Source, _Source]:
        """Two random parts, of which the second has `fraction` of each class."""
        is_second = held_out(self.label_array, fraction, integer("seed", seed, 0))
        first, second = self.subset(~is_second), self.subset(is_second)
        first.contents = second.contents = self.contents  # chance must not give them two depths
        return first, second

    def _identity(self) -> Iterable[bytes]:
        """What tells these samples, in this order, from others."""
        names = (self.name(index).removeprefix(self.path) for index in range(len(self)))
        return (os.fsencode(f"{name.lstrip(os.sep)}\0") for name in names)

    def fingerprint(self) -> str:
        """Of the files' names and order. It stays the same when the data set is moved whole."""
        if not self._fingerprint:
            digest = hashlib.sha256()
            for piece in self._identity():
                digest.update(piece)
            self._fingerprint = digest.hexdigest()
        return self._fingerprint

    @property
    def dtype(self) -> types.DALIDataType:
        """The type to decode to: the deepest of the images', or else the files' own or float32."""
        return self.contents.dtype

    @property
    def label_array(self) -> np.ndarray:
        """int64, or float32 with a row for each sample where there are several."""
        return _as_labels(vars(self).get("labels", self._labels))

    def relative_path(self, file: str) -> str:
        """A name for the file that leads nowhere outside a folder."""
        return os.path.normpath(os.sep + file).lstrip(os.sep)

    def _inputs(self) -> Iterable[str]:
        """The paths of the files that it reads."""
        return ()

    def refuse_overwriting(self, output: str | os.PathLike) -> None:
        for path in self._inputs() if os.path.exists(output) else ():
            if os.path.exists(path) and os.path.samefile(path, output):
                raise ValueError(f"{output} is one of the inputs; expected another name.")
