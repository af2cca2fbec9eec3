"""Decodes every file once, to find the unusable ones and how the others are best read."""

import math
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image

from dali_norm._formats import UnusableFileError
from dali_norm._formats.format import MASK_VIEW
from dali_norm._formats.reading import FileInfo, Stamp, Stored, stamp_of
from dali_norm._formats.workers import Answer, Question, examine_in_workers

from ..devices import default_threads
from ..ranks import group_rank
from ..sharing import shared_work
from ..terminal import progress_bar
from .fields import IMAGE, MASK
from .kinds import Kind
from .masks import MaskOptions, Turn, turn_beside, turn_onto
from .protocol import Storage
from .requests import NO_FORM, REQUEST, form_of
from .scan_cache import ScanCache

_CHUNK = 512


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

    A row that has not been seen has no info, and a stamp of 0.
    """

    def __init__(self, rows: int) -> None:
        self.infos: list[FileInfo | None] = [None] * rows
        self.stamps = np.zeros((rows, 2), np.int64)
        self.suspects: set[int] = set()  # on which the plugin or DALI may have failed
        self.changes = 0  # how many files the graph has found replaced
        self.forms = [NO_FORM] * rows
        # Most files share theirs with many others.
        self.distinct: dict[tuple[FileInfo, Turn | None], tuple[FileInfo, bytes]] = {}

    def stamp(self, row: int) -> Stamp:
        return tuple(self.stamps[row].tolist())

    def record(self, row: int, info: FileInfo, stamp: Stamp, turn: Turn | None = None) -> None:
        if (info, turn) not in self.distinct:
            self.distinct[info, turn] = info, form_of(info, turn)
        self.infos[row], self.forms[row] = self.distinct[info, turn]
        self.stamps[row] = stamp

    def requests(self, rows: np.ndarray) -> np.ndarray:
        """But for their `file`."""
        stamps = self.stamps[rows]  # first: if a thread records meanwhile, the old one fails
        forms = bytearray().join(map(self.forms.__getitem__, rows.tolist()))
        requests = np.frombuffer(forms, REQUEST)
        requests["stamp"] = stamps
        return requests

    def merge(self, part: "ScanResult", rows: Sequence[int]) -> None:
        own = {
            id(pair[1]): self.distinct.setdefault(key, pair) for key, pair in part.distinct.items()
        }
        for row, form in zip(rows, part.forms, strict=True):
            self.infos[row], self.forms[row] = own.get(id(form), (None, NO_FORM))
        self.stamps[rows] = part.stamps

    def examples(self, rows: Iterable[int]) -> dict[FileInfo, int]:
        """The first of those rows that has each info."""
        first: dict[int, int] = {}
        for row in rows:
            first.setdefault(id(self.infos[row]), row)
        return {info: row for row in first.values() if (info := self.infos[row])}


def examine(files: Sequence[Stored], question: Question) -> list[tuple[Answer, Stamp]]:
    """From the scan's cache, or else by worker processes."""
    found: dict[Stored, tuple[Answer, Stamp]] = {}
    stamps: dict[str, Stamp] = {}
    named: dict[str, Stored] = {}
    for file in files:
        try:
            stamp = stamp_of(file)
        except UnusableFileError as error:
            found[file] = error, (0, 0)
        else:
            name = file if isinstance(file, str) else repr(stamp)
            stamps[name], named[name] = stamp, file
    cache = ScanCache(*question, Image.MAX_IMAGE_PIXELS)
    answers = cache.recall(stamps)
    if unknown := [name for name in stamps if name not in answers]:
        new = examine_in_workers([named[name] for name in unknown], question, default_threads())
        cache.remember(dict(zip(unknown, new, strict=True)), stamps)
        answers.update(zip(unknown, new, strict=True))
    found |= {file: (answers[name], stamps[name]) for name, file in named.items()}
    return [found[file] for file in files]


def usable(answer: Answer) -> FileInfo:
    if isinstance(answer, FileInfo):
        return answer
    raise UnusableFileError(str(answer))


class Scan(NamedTuple):
    results: dict[str, ScanResult]  # by field
    reasons: dict[int, str]  # by the unusable sample's row


def _is_one_file(image: Stored, mask: Stored) -> bool:
    with suppress(OSError, ValueError):
        return isinstance(image, str) and isinstance(mask, str) and os.path.samefile(image, mask)
    return False


def _scan_chunk(storage: Storage, fields: Sequence[str], rows: Sequence[int], rules: Rules) -> Scan:
    files = {field: [storage.stored(field, row) for row in rows] for field in fields}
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


def scan_rows(
    storage: Storage,
    fields: Sequence[str],
    rows: Sequence[int],
    rules: Rules,
    *,
    listed: int,
    distributed: bool,
    progress: bool,
) -> Scan:
    """Of those `rows`, among all that are `listed`."""
    rank, world_size = group_rank() if distributed else (0, 1)
    chunks = [rows[_CHUNK * n : _CHUNK * (n + 1)] for n in range(math.ceil(len(rows) / _CHUNK))]
    with progress_bar("Scanning", len(rows), progress and rank == 0) as advance:

        def work(task: int) -> Scan:
            part = _scan_chunk(storage, fields, chunks[task], rules)
            advance(len(chunks[task]) * world_size)
            return part

        keys = [storage.key(field, row) for field in fields for row in rows if world_size > 1]
        what = f"the scan of {len(rows):,} files, from {''.join(keys[:1])}"
        parts = shared_work(what, (os.getcwd(), keys, rules), len(chunks), work, distributed)
    scan = Scan({field: ScanResult(listed) for field in fields}, {})
    for chunk, part in zip(chunks, parts, strict=True):
        scan.reasons.update(part.reasons)
        for field, result in scan.results.items():
            result.merge(part.results[field], chunk)
    return scan
