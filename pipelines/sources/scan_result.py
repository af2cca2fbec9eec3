"""What the scan has found, in arrays."""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from dali_norm._formats.packing import Packing
from dali_norm._formats.reading import FileInfo, Stamp

from .masks import Turn
from .requests import NO_FORM, REQUEST, form_of
from .scan_cache import as_tuples

_CODING = threading.Lock()


class ScanResult:
    """What is known of one field's files, by row. It holds for a file while its stamp does.

    Most files share their info with many others, so a row has only its place in `distinct`. One
    that has not been seen has the first, with no info, and a stamp of 0.
    """

    def __init__(self, rows: int) -> None:
        self.codes, self.stamps = np.zeros(rows, np.int32), np.zeros((rows, 2), np.int64)
        self.suspects: set[int] = set()  # on which the plugin or DALI may have failed
        self.changes = 0  # how many files the graph has found replaced
        self.distinct: list[tuple[FileInfo | None, Turn | None]] = [(None, None)]
        self._forms, self._code_of = [NO_FORM], {self.distinct[0]: 0}

    def info(self, row: int) -> FileInfo | None:
        return self.distinct[self.codes[row]][0]

    def stamp(self, row: int) -> Stamp:
        return tuple(self.stamps[row].tolist())

    def code_for(self, info: FileInfo | None, turn: Turn | None) -> int:
        with _CODING:
            if info is not None and (info, turn) not in self._code_of:
                self._forms.append(form_of(info, turn))
                self.distinct.append((info, turn))
                self._code_of[info, turn] = len(self.distinct) - 1
            return self._code_of[info, turn]

    def record(self, row: int, info: FileInfo, stamp: Stamp, turn: Turn | None = None) -> None:
        self.codes[row] = self.code_for(info, turn)
        self.stamps[row] = stamp

    def requests(self, rows: np.ndarray) -> np.ndarray:
        """But for their `file`."""
        stamps = self.stamps[rows]  # first: if a thread records meanwhile, the old one fails
        forms = bytearray().join(map(self._forms.__getitem__, self.codes[rows].tolist()))
        requests = np.frombuffer(forms, REQUEST)
        requests["stamp"] = stamps
        return requests

    def merge(self, part: "ScanResult", rows: Any) -> None:
        self.codes[rows] = np.array([self.code_for(*pair) for pair in part.distinct])[part.codes]
        self.stamps[rows] = part.stamps

    def examples(self, rows: np.ndarray) -> dict[FileInfo, int]:
        """The first of those rows that has each info."""
        found: dict[FileInfo | None, int] = {}
        firsts = np.full(len(self.distinct), len(rows))
        np.minimum.at(firsts, self.codes[rows], np.arange(len(rows)))
        rows = rows[np.sort(firsts[firsts < len(rows)])]
        for row, code in zip(rows.tolist(), self.codes[rows].tolist(), strict=True):
            found.setdefault(self.distinct[code][0], row)
        return {info: row for info, row in found.items() if info}

    def saved(self) -> tuple[dict[str, np.ndarray], list[list[Any]]]:
        """Arrays, and for JSON each column's values. Infos differ in few of their columns."""
        columns = list(zip(*((*info, turn) for info, turn in self.distinct if info), strict=True))
        values = [{own: n for n, own in enumerate(dict.fromkeys(column))} for column in columns]
        choices = [list(map(own.get, column)) for own, column in zip(values, columns, strict=True)]
        arrays: dict[str, np.ndarray] = {"codes": self.codes, "stamps": self.stamps}
        arrays["choices"] = np.array(choices, np.int32)
        arrays["forms"] = np.frombuffer(b"".join(self._forms), f"V{REQUEST.itemsize}")
        return arrays, list(map(list, values))

    def load(self, arrays: Mapping[str, np.ndarray], values: list[list[Any]]) -> None:
        """What `saved` gave."""
        listed = dict(zip((*FileInfo._fields, "turn"), values, strict=True))
        named: dict[str, list[Any]] = {
            name: list(map(tuple if name == "shape" else as_tuples, own))
            for name, own in listed.items()
        }
        for name, kind in ("packing", Packing), ("turn", Turn):
            named[name] = [own and kind(*own) for own in named[name]]
        *columns, turns = (
            map(own.__getitem__, choices)
            for own, choices in zip(named.values(), arrays["choices"].tolist(), strict=True)
        )
        self.distinct[1:] = zip(map(FileInfo, *columns), turns, strict=True)
        self._code_of = {pair: code for code, pair in enumerate(self.distinct)}
        self.codes, self.stamps = arrays["codes"].copy(), arrays["stamps"].copy()
        self._forms = arrays["forms"].tolist()
