"""Decodes every file once, to find the unusable ones and how the others are best read."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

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
from .requests import REQUEST
from .scan_cache import ScanCache, recall_arrays, remember_arrays
from .scan_result import ScanResult

_CHUNK, _CHUNK_BYTES = 512, 256 << 20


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


def _chunk_size(storage: Storage, rows: np.ndarray) -> int:
    """Contents are in memory while they are scanned."""
    first = storage.fetch([IMAGE], rows[:1].tolist())[0][IMAGE] if len(rows) > 1 else None
    size = len(first) + 1 if isinstance(first, bytes) else 1
    return min(max(_CHUNK_BYTES // size, 1), _CHUNK)


def _files_of(storage: Storage, fields: Sequence[str], rows: np.ndarray) -> object:
    """Ranks share a scan where this is the same."""
    if storage.signature:
        return storage.signature, fields, hashlib.sha256(rows.data).digest()
    return os.getcwd(), [storage.key(field, row) for field in fields for row in rows.tolist()]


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
        settings = signature[0], fields, rules, Image.MAX_IMAGE_PIXELS, REQUEST.descr
        entries = [((settings, field), signature[1]) for field in fields]
        if all(recalled := recall_arrays(entries)):
            for result, saved in zip(scan.results.values(), filter(None, recalled), strict=True):
                result.load(*saved)
        rows = rows[scan.results[IMAGE].codes[rows] == 0]  # the unusable ones get another look
    rank, world_size = group_rank() if distributed else (0, 1)
    size = _chunk_size(storage, rows)
    chunks = [rows[start : start + size] for start in range(0, len(rows), size)]
    with progress_bar("Scanning", len(rows), progress and rank == 0) as advance:

        def work(task: int) -> Scan:
            part = _scan_chunk(storage, fields, chunks[task].tolist(), rules)
            advance(len(chunks[task]) * world_size)
            return part

        first = storage.key(IMAGE, int(rows[0])) if len(rows) else ""
        what = f"the scan of {len(rows):,} files, from {first}"
        topic = (_files_of(storage, fields, rows), rules, size) if world_size > 1 else None
        parts = shared_work(what, topic, len(chunks), work, distributed)
    for chunk, part in zip(chunks, parts, strict=True):
        scan.reasons.update(part.reasons)
        for field, result in scan.results.items():
            result.merge(part.results[field], chunk)
    if signature and len(scan.reasons) < len(rows):
        for entry, result in zip(entries, scan.results.values(), strict=True):
            remember_arrays(*entry, *result.saved())
    return scan
