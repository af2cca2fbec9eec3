"""Keeps the scan's findings true during a run, for files that it did not see or that change."""

from collections.abc import Sequence

import numpy as np
from nvidia.dali import types

from dali_norm._formats import UnusableFileError, reading
from dali_norm._formats.reading import MASK_VIEW, Facts

from .kinds import Kind
from .masks import turn_onto
from .scan import Findings, Rules, examine_files

# After so many changed files, all are likely to be copies, as on a node's own disk.
_MANY_CHANGES = 4


def flattened(dtype: str) -> str:
    return (
        f"its {dtype} values lose their detail as float32, which the operators work in; subtract "
        "their offset before saving them"
    )


class Catalog:
    """Its methods may run on several threads. They raise `UnusableFileError` for a bad file."""

    def __init__(self, findings: Findings, rules: Rules) -> None:
        self.findings, self.rules, self._changes = findings, rules, 0

    @property
    def kind(self) -> Kind:
        return self.rules.kind

    @property
    def dtype(self) -> types.DALIDataType:
        return self.kind.dtype_for({dtype for dtype, _ in self.findings.forms})

    def is_plain(self, path: str) -> bool:
        """Whether DALI may decode the file as it is now. If not, it is safe to `read`."""
        found, view, stamp = self.findings, self.kind.view, reading.stamp_of(path)
        if found.plain.get(path) == stamp:
            return True
        found.plain.pop(path, None)
        if (view, path) not in found.stamps:
            facts = reading.plain_facts(path, view, self.rules.max_pixels)
            if facts and (facts.dtype, len(facts.shape)) in found.forms:
                self._remember(path, view, facts)
                found.plain[path] = stamp
                return True
        self._examine_if_changed(path, view)
        return False

    def read(self, path: str) -> np.ndarray:
        return reading.read(path, self.kind.view, self.rules.max_pixels)

    def read_mask(self, path: str, image: str) -> np.ndarray:
        """Its ids, lying on the image as that was when `is_plain` last looked."""
        facts, (_, max_pixels, options) = self.findings.facts, self.rules
        try:
            self._examine_if_changed(path, MASK_VIEW)
            pair = facts[self.kind.view, image], facts[MASK_VIEW, path]
            turn = turn_onto(*pair, self.kind, options.orientation)
            return turn.of(reading.read(path, MASK_VIEW, max_pixels, options.ids))
        except UnusableFileError as error:
            raise UnusableFileError(f"its mask {path}: {error}") from error

    def shape_of(self, image: str) -> tuple[int, ...]:
        """Of an image that has a mask."""
        return self.findings.facts[self.kind.view, image].shape

    def has_changed(self, path: str, view: str) -> bool:
        found = self.findings
        known = found.stamps.get((view, path)) or found.plain.get(path)
        try:
            return known is not None and known != reading.stamp_of(path)
        except UnusableFileError:  # it is gone, not replaced
            return False

    def _remember(self, path: str, view: str, facts: Facts) -> None:
        if self.findings.mask_ranks:
            self.findings.facts[view, path] = facts

    def _examine_if_changed(self, path: str, view: str) -> None:
        if self.findings.stamps.get((view, path)) == reading.stamp_of(path):
            return
        mask_ids = self.rules.masks.ids if view == MASK_VIEW else ()
        answers, stamps = examine_files([path], view, self.rules.max_pixels, mask_ids)
        facts = answers[path]
        if not isinstance(facts, Facts):
            raise UnusableFileError(str(facts))
        self._refuse_misfit(view, facts)
        self._remember(path, view, facts)
        self.findings.stamps[view, path] = stamps[path]

    def _refuse_misfit(self, view: str, facts: Facts) -> None:
        """The graph was built for what the scan saw."""
        found = self.findings
        ranks = list(found.mask_ranks) if view == MASK_VIEW else [rank for _, rank in found.forms]
        if len(facts.shape) != ranks[0]:
            raise UnusableFileError(f"{len(facts.shape)} axes, but the others have {ranks[0]}")
        if view == MASK_VIEW:
            return
        if found.channels and facts.channels not in (None, *found.channels):
            raise UnusableFileError(
                f"{facts.channels} bands, but the others have {min(found.channels)}"
            )
        if facts.loses_detail and self.dtype == types.FLOAT:
            raise UnusableFileError(flattened(facts.dtype))

    def reconsider(self, paths: Sequence[str], dali_failed_on_a_file: bool) -> bool:
        """After a batch has failed, takes its bad files from DALI. Returns whether it has any."""
        found, view = self.findings, self.kind.view
        answers, stamps = examine_files(paths, view, self.rules.max_pixels)
        suspects = [
            path
            for path, facts in answers.items()
            if not isinstance(facts, Facts) or (path in found.plain and not facts.is_plain)
        ]
        changed = [path for path, stamp in stamps.items() if found.plain.get(path, stamp) != stamp]
        # DALI does not say which sample it cannot decode.
        if not suspects and not changed and dali_failed_on_a_file:
            suspects = [path for path in paths if path in found.plain]
        for path in *suspects, *changed:
            found.plain.pop(path, None)
        found.stamps |= {(view, path): None for path in suspects}
        self._changes += len(changed)
        if self._changes >= _MANY_CHANGES:  # a look at each costs less than a restart for each
            found.plain, self._changes = {}, 0
        return bool(suspects or changed)
