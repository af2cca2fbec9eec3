"""Decodes every file once, to find the unusable ones and how the others are best read."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from dali_norm._formats import UnusableFileError
from dali_norm._formats.format import MASK_VIEW
from dali_norm._formats.reading import FileInfo, Stamp, Stored, name_of, stamp_of
from dali_norm._formats.workers import Answer, Question, examine_in_workers

from ..devices import default_threads
from ..ranks import group_rank
from ..sharing import shared_work
from ..terminal import progress_bar
from .fields import IMAGE, MASK
from .kinds import Kind
from .masks import MaskOptions, Turn, turn_beside, turn_onto
from .protocol import Storage, present
from .requests import NO_FORM, REQUEST, form_of
from .scan_cache import ScanCache, as_tuples, info_from, recall_arrays, remember_arrays

_CHUNK, _CHUNK_BYTES = 512, 256 << 20
_CODING = threading.Lock()


class Rules(NamedTuple):
    """How the files of a data set are read."""

    kind: Kind
    max_pixels: int
    masks: MaskOptions

    def question(self, field: str) -> Question:
        """The arguments with which that field's files are read."""
        is_mask = field == MASK
        return MASK_VIEW if is_mask else self.kind.view, self.max_pixels, self.masks.ids * is_mask

    def turn(self, field: str, image: FileInfo, own: FileInfo) -> Turn | None:
        """What lays that field's file on the sample's first."""
        if field == MASK:
            return turn_onto(image, own, self.kind, self.masks.orientation)
        return None if field == IMAGE else turn_beside(image, own, self.kind)


def whose(storage: Storage, field: str, row: int) -> str:
    """Begins a reason that is about that field's file."""
    noun = "mask" if field == MASK else "file"
    return "" if field == IMAGE else f"its {noun} {storage.key(field, row)}: "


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
        for row in rows[np.sort(np.unique(self.codes[rows], return_index=True)[1])].tolist():
            found.setdefault(self.info(row), row)
        return {info: row for info, row in found.items() if info}


def examine(
    files: Sequence[Stored | UnusableFileError], question: Question
) -> list[tuple[Answer, Stamp]]:
    """From the scan's cache, or else by worker processes."""
    named: dict[str, Stored] = {}
    stamps: dict[str, Stamp] = {}
    names: list[str | UnusableFileError] = []
    for file in files:
        try:
            stamp = stamp_of(stored := present(file))
        except UnusableFileError as error:
            names.append(error)
        else:
            names.append(name := repr(stamp) if isinstance(stored, bytes) else name_of(stored))
            stamps[name], named[name] = stamp, stored
    cache = ScanCache(*question, Image.MAX_IMAGE_PIXELS)
    answers = cache.recall(stamps)
    if unknown := [name for name in stamps if name not in answers]:
        new = examine_in_workers([named[name] for name in unknown], question, default_threads())
        cache.remember(dict(zip(unknown, new, strict=True)), stamps)
        answers.update(zip(unknown, new, strict=True))
    return [(answers[own], stamps[own]) if isinstance(own, str) else (own, (0, 0)) for own in names]


def usable(answer: Answer) -> FileInfo:
    if isinstance(answer, FileInfo):
        return answer
    raise UnusableFileError(str(answer))


class Scan(NamedTuple):
    results: dict[str, ScanResult]  # by field
    reasons: dict[int, str]  # by the unusable sample's row


def _is_one_file(image: object, mask: object) -> bool:
    if not isinstance(image, str):
        return image == mask and not isinstance(image, bytes)
    with suppress(OSError, ValueError):
        return isinstance(mask, str) and os.path.samefile(image, mask)
    return False


def _scan_chunk(storage: Storage, fields: Sequence[str], rows: Sequence[int], rules: Rules) -> Scan:
    fetched = storage.fetch(fields, rows)
    files = {field: [own[field] for own in fetched] for field in fields}
    answers = {field: examine(files[field], rules.question(field)) for field in fields}
    scan = Scan({field: ScanResult(len(rows)) for field in fields}, {})
    for index, row in enumerate(rows):
        turns, (image, image_stamp) = {}, answers[IMAGE][index]
        try:
            for field in fields:
                answer, stamp = answers[field][index]
                is_alike = field == MASK and stamp == image_stamp
                if is_alike and _is_one_file(files[IMAGE][index], files[MASK][index]):
                    raise UnusableFileError("it is the image itself; give `masks` the files of ids")
                turns[field] = rules.turn(field, usable(image), usable(answer))
        except UnusableFileError as error:
            scan.reasons[row] = f"{whose(storage, field, row)}{error}"
            continue
        for field, result in scan.results.items():
            answer, stamp = answers[field][index]
            result.record(index, usable(answer), stamp, turns[field])
    return scan


def _recalled(key: object, state: bytes, results: dict[str, ScanResult]) -> None:
    arrays, listed = recall_arrays(key, state) or ({}, {})
    for field, distinct in listed.items():
        result = results[field]
        codes = [
            result.code_for(info_from(info), turn and Turn(*as_tuples(turn)))
            for info, turn in distinct
        ]
        result.codes = np.array([0, *codes], np.int32)[arrays[f"{field} codes"]]
        result.stamps = arrays[f"{field} stamps"].copy()


def _remember(key: object, state: bytes, results: dict[str, ScanResult]) -> None:
    arrays = {
        f"{field} {name}": getattr(result, name)
        for field, result in results.items()
        for name in ("codes", "stamps")
    }
    remember_arrays(key, state, arrays, {field: own.distinct[1:] for field, own in results.items()})


def _chunk_size(storage: Storage, rows: np.ndarray) -> int:
    """Contents are in memory while they are scanned."""
    first = storage.fetch([IMAGE], rows[:1].tolist())[0][IMAGE] if len(rows) > 1 else None
    size = len(first) + 1 if isinstance(first, bytes) else 1
    return min(max(_CHUNK_BYTES // size, 1), _CHUNK)


def scan_rows(
    storage: Storage,
    fields: Sequence[str],
    rows: np.ndarray,
    rules: Rules,
    *,
    listed: int,
    distributed: bool,
    progress: bool,
) -> Scan:
    """Of those `rows`, among all that are `listed`."""
    scan = Scan({field: ScanResult(listed) for field in fields}, {})
    signature = storage.signature if len(rows) > 1 else None
    if signature:
        key = signature[0], fields, rules, Image.MAX_IMAGE_PIXELS
        _recalled(key, signature[1], scan.results)
        rows = rows[scan.results[IMAGE].codes[rows] == 0]  # the unusable ones get another look
    rank, world_size = group_rank() if distributed else (0, 1)
    size = _chunk_size(storage, rows)
    chunks = [rows[first : first + size] for first in range(0, len(rows), size)]
    with progress_bar("Scanning", len(rows), progress and rank == 0) as advance:

        def work(task: int) -> Scan:
            part = _scan_chunk(storage, fields, chunks[task].tolist(), rules)
            advance(len(chunks[task]) * world_size)
            return part

        keys = [
            storage.key(field, row) for field in fields if world_size > 1 for row in rows.tolist()
        ]
        what = f"the scan of {len(rows):,} files, from {''.join(keys[:1])}"
        parts = shared_work(what, (os.getcwd(), keys, rules, size), len(chunks), work, distributed)
    for chunk, part in zip(chunks, parts, strict=True):
        scan.reasons.update(part.reasons)
        for field, result in scan.results.items():
            result.merge(part.results[field], chunk)
    if signature and len(scan.reasons) < len(rows):
        _remember(key, signature[1], scan.results)
    return scan
