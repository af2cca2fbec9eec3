"""Decodes every file once, to find the unusable ones and those that DALI must not get."""

import hashlib
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from PIL import Image

from dali_norm._formats import UnusableFileError
from dali_norm._formats.reading import Facts, stamp_of

from ..ranks import group_rank
from ..runtime import default_threads
from ..sharing import shared_work
from ..terminal import progress_bar
from .cache import ScanCache, Stamp
from .kinds import Kind
from .workers import Answer, examine_in_workers

MASK_VIEW = "ids"
_CHUNK = 512


class Skipped(NamedTuple):
    """A file that is left out, and why."""

    path: str
    reason: str


@dataclass
class Findings:
    """Paths are absolute here. The first four fields each hold an example file of what was seen."""

    forms: dict[tuple[str, int], str] = field(default_factory=dict)  # by type and rank
    channels: dict[int, str] = field(default_factory=dict)
    mask_ranks: dict[int, str] = field(default_factory=dict)
    lose_detail: dict[str, str] = field(default_factory=dict)  # by type
    most_values: int = 1
    plain: set[str] = field(default_factory=set)  # DALI may decode these
    # Of the other files, by view and path.
    stamps: dict[tuple[str, str], Stamp | None] = field(default_factory=dict)
    reasons: dict[int, str] = field(default_factory=dict)  # by the unusable file's index

    def merge(self, later: "Findings") -> None:
        self.forms = later.forms | self.forms
        self.channels = later.channels | self.channels
        self.mask_ranks = later.mask_ranks | self.mask_ranks
        self.lose_detail = later.lose_detail | self.lose_detail
        self.most_values = max(self.most_values, later.most_values)
        self.plain |= later.plain
        self.stamps |= later.stamps
        self.reasons |= later.reasons

    def accept(self, path: str, view: str, stamp: Stamp, facts: Facts) -> None:
        self.forms.setdefault((facts.dtype, len(facts.shape)), path)
        if facts.channels is not None:
            self.channels.setdefault(facts.channels, path)
        if facts.loses_detail:
            self.lose_detail.setdefault(facts.dtype, path)
        self.most_values = max(self.most_values, math.prod(facts.shape))
        if facts.is_plain:
            self.plain.add(path)
        else:
            self.stamps[view, path] = stamp


def examine_files(
    paths: Sequence[str], view: str, max_pixels: int
) -> tuple[dict[str, Answer], dict[str, Stamp]]:
    answers: dict[str, Answer] = {}
    stamps = {}
    for path in paths:
        try:
            stamps[path] = stamp_of(path)
        except UnusableFileError as error:
            answers[path] = error
    cache = ScanCache(view, max_pixels, Image.MAX_IMAGE_PIXELS)
    answers |= cache.recall(stamps)
    if unknown := [path for path in stamps if path not in answers]:
        found = examine_in_workers(unknown, view, max_pixels, default_threads())
        new = dict(zip(unknown, found, strict=True))
        cache.remember(new, stamps)
        answers |= new
    return answers, stamps


def mask_mismatch(kind: Kind, shape: tuple[int, ...], mask: tuple[int, ...]) -> str | None:
    fitting = kind.mask_shapes(shape)
    return None if mask in fitting else f"it has shape {mask}; expected {fitting[0]}"


def _scan_chunk(
    first: int, paths: Sequence[str], masks: Sequence[str], kind: Kind, max_pixels: int
) -> Findings:
    findings = Findings()
    answers, stamps = examine_files(paths, kind.view, max_pixels)
    mask_answers, mask_stamps = examine_files(masks, MASK_VIEW, max_pixels) if masks else ({}, {})
    for index, path in enumerate(paths):
        facts = answers[path]
        if not isinstance(facts, Facts):
            findings.reasons[first + index] = str(facts)
            continue
        if masks:
            mask, ids = masks[index], mask_answers[masks[index]]
            cause = mask_mismatch(kind, facts.shape, ids.shape) if isinstance(ids, Facts) else ids
            if cause or not isinstance(ids, Facts):
                findings.reasons[first + index] = f"its mask {mask}: {cause}"
                continue
            findings.mask_ranks.setdefault(len(ids.shape), mask)
            findings.stamps[MASK_VIEW, mask] = mask_stamps[mask]
        findings.accept(path, kind.view, stamps[path], facts)
    return findings


def _in_any_order(tasks: int, work: Callable[[int], Findings]) -> list[Findings]:
    """Processes that scan the same files at once then find each other's work in the cache."""
    done = {task: work(task) for task in random.SystemRandom().sample(range(tasks), tasks)}
    return [done[task] for task in range(tasks)]


def scan_files(
    paths: Sequence[str],
    masks: Sequence[str],
    kind: Kind,
    max_pixels: int,
    *,
    distributed: bool = False,
    progress: bool = False,
) -> Findings:
    """`masks` has a path for each file, or is empty."""
    rank, world_size = group_rank() if distributed else (0, 1)
    tasks = math.ceil(len(paths) / _CHUNK)
    with progress_bar("Scanning", len(paths), progress and rank == 0) as advance:

        def work(task: int) -> Findings:
            chunk = slice(task * _CHUNK, (task + 1) * _CHUNK)
            found = _scan_chunk(chunk.start, paths[chunk], masks[chunk], kind, max_pixels)
            advance(len(paths[chunk]) * world_size)
            return found

        if world_size == 1:
            parts = _in_any_order(tasks, work)
        else:
            names = hashlib.sha256(ascii((paths, masks)).encode()).hexdigest()
            parts = shared_work(("scan", names, kind.name, max_pixels), tasks, work)
    findings = Findings()
    for part in parts:
        findings.merge(part)
    return findings
