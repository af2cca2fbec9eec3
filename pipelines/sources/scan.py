"""Decodes every file once, to find the unusable ones and those that DALI must not get."""

import hashlib
import math
import os
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from PIL import Image

from dali_norm._formats import UnusableFileError
from dali_norm._formats.mask_ids import MaskIds
from dali_norm._formats.reading import MASK_VIEW, Facts, stamp_of

from ..ranks import group_rank
from ..runtime import default_threads
from ..sharing import shared_work
from ..terminal import progress_bar
from .cache import ScanCache, Stamp
from .kinds import KINDS, Kind
from .masks import MaskOptions, turn_onto
from .workers import Answer, examine_in_workers

_CHUNK = 512


class Skipped(NamedTuple):
    """A file that is left out, and why."""

    path: str
    reason: str


class Rules(NamedTuple):
    """How the files of a data set are read."""

    kind_name: str
    max_pixels: int
    masks: MaskOptions

    @property
    def kind(self) -> Kind:
        return KINDS[self.kind_name]


@dataclass
class Findings:
    """Paths are absolute here. The first three fields hold an example file of each thing seen."""

    forms: dict[tuple[str, int], str] = field(default_factory=dict)  # by type and rank
    channels: dict[int, str] = field(default_factory=dict)
    mask_ranks: dict[int, str] = field(default_factory=dict)
    lose_detail: dict[str, str] = field(default_factory=dict)  # as float32; each with its type
    most_values: int = 1
    plain: dict[str, Stamp] = field(default_factory=dict)  # DALI may decode these
    # Of the other files, by view and path.
    stamps: dict[tuple[str, str], Stamp | None] = field(default_factory=dict)
    # Only where there are masks, to lay them on their images. By view and path.
    facts: dict[tuple[str, str], Facts] = field(default_factory=dict)
    reasons: dict[int, str] = field(default_factory=dict)  # by the unusable file's index

    def merge(self, later: "Findings") -> None:
        self.forms = later.forms | self.forms
        self.channels = later.channels | self.channels
        self.mask_ranks = later.mask_ranks | self.mask_ranks
        self.lose_detail |= later.lose_detail
        self.most_values = max(self.most_values, later.most_values)
        self.plain |= later.plain
        self.stamps |= later.stamps
        self.facts |= later.facts
        self.reasons |= later.reasons

    def accept(self, path: str, view: str, stamp: Stamp, facts: Facts) -> None:
        self.forms.setdefault((facts.dtype, len(facts.shape)), path)
        if facts.channels is not None:
            self.channels.setdefault(facts.channels, path)
        if facts.loses_detail:
            self.lose_detail[path] = facts.dtype
        self.most_values = max(self.most_values, math.prod(facts.shape))
        if facts.is_plain:
            self.plain[path] = stamp
        else:
            self.stamps[view, path] = stamp


def examine_files(
    paths: Sequence[str], view: str, max_pixels: int, mask_ids: MaskIds = ()
) -> tuple[dict[str, Answer], dict[str, Stamp]]:
    answers: dict[str, Answer] = {}
    stamps = {}
    for path in paths:
        try:
            stamps[path] = stamp_of(path)
        except UnusableFileError as error:
            answers[path] = error
    cache = ScanCache(view, max_pixels, Image.MAX_IMAGE_PIXELS, mask_ids)
    answers |= cache.recall(stamps)
    if unknown := [path for path in stamps if path not in answers]:
        found = examine_in_workers(unknown, (view, max_pixels, mask_ids), default_threads())
        new = dict(zip(unknown, found, strict=True))
        cache.remember(new, stamps)
        answers |= new
    return answers, stamps


def _usable(answer: Answer) -> Facts:
    if isinstance(answer, Facts):
        return answer
    raise UnusableFileError(str(answer))


def _scan_chunk(first: int, paths: Sequence[str], masks: Sequence[str], rules: Rules) -> Findings:
    findings, view = Findings(), rules.kind.view
    answers, stamps = examine_files(paths, view, rules.max_pixels)
    mask_answers, mask_stamps = (
        examine_files(masks, MASK_VIEW, rules.max_pixels, rules.masks.ids) if masks else ({}, {})
    )

    def accept_mask(path: str, image: Facts, mask: str) -> None:
        if mask_stamps.get(mask) == stamps[path] and os.path.samefile(mask, path):
            raise UnusableFileError("it is the image itself; give `masks` the files of ids")
        facts = _usable(mask_answers[mask])
        turn_onto(image, facts, rules.kind, rules.masks.orientation)
        findings.mask_ranks.setdefault(len(facts.shape), mask)
        findings.stamps[MASK_VIEW, mask] = mask_stamps[mask]
        findings.facts |= {(view, path): image, (MASK_VIEW, mask): facts}

    for index, path in enumerate(paths):
        whose = ""
        try:
            facts = _usable(answers[path])
            if masks:
                whose = f"its mask {masks[index]}: "
                accept_mask(path, facts, masks[index])
            findings.accept(path, view, stamps[path], facts)
        except UnusableFileError as error:
            findings.reasons[first + index] = f"{whose}{error}"
    return findings


def _in_any_order(tasks: int, work: Callable[[int], Findings]) -> list[Findings]:
    """Processes that scan the same files at once then find each other's work in the cache."""
    done = {task: work(task) for task in random.SystemRandom().sample(range(tasks), tasks)}
    return [done[task] for task in range(tasks)]


def scan_files(
    paths: Sequence[str],
    masks: Sequence[str],
    rules: Rules,
    *,
    distributed: bool,
    progress: bool,
) -> Findings:
    """`masks` has a path for each file, or is empty."""
    rank, world_size = group_rank() if distributed else (0, 1)
    tasks = math.ceil(len(paths) / _CHUNK)
    with progress_bar("Scanning", len(paths), progress and rank == 0) as advance:

        def work(task: int) -> Findings:
            chunk = slice(task * _CHUNK, (task + 1) * _CHUNK)
            found = _scan_chunk(chunk.start, paths[chunk], masks[chunk], rules)
            advance(len(paths[chunk]) * world_size)
            return found

        if world_size == 1:
            parts = _in_any_order(tasks, work)
        else:
            names = hashlib.sha256(ascii((paths, masks)).encode()).hexdigest()
            what = f"the scan of {len(paths):,} files, from {paths[0] if paths else 'none'}"
            parts = shared_work(what, (names, rules), tasks, work)
    findings = Findings()
    for part in parts:
        findings.merge(part)
    return findings
