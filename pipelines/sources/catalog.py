"""Keeps the scan's findings true during a run, for files that it did not see or that change."""

import warnings
from collections.abc import Sequence

import numpy as np

from dali_norm._formats import UnusableFileError, reading
from dali_norm._formats.reading import Facts

from ..terminal import printable
from .kinds import KINDS, Kind
from .scan import MASK_VIEW, Findings, examine_files


def warn_of_lost_detail(path: str, dtype: str) -> None:
    warnings.warn(
        f"{printable(path)} holds {dtype} values that lose detail as float32, which the operators "
        "work in. Subtract their offset before saving them.",
        stacklevel=4,
    )


class Catalog:
    """Its methods may run on several threads. They raise `UnusableFileError` for a bad file."""

    def __init__(self, findings: Findings, kind: str, max_pixels: int) -> None:
        self.findings, self._kind, self.max_pixels = findings, kind, max_pixels

    @property
    def kind(self) -> Kind:
        return KINDS[self._kind]

    def is_plain(self, path: str) -> bool:
        """Whether DALI may decode the file. If not, it is safe to `read`."""
        found, view = self.findings, self.kind.view
        if path in found.plain:
            return True
        if (view, path) not in found.stamps:
            reading.stamp_of(path)  # opening a pipe would hang
            if reading.plain_form(path, view) in found.forms:
                found.plain.add(path)
                return True
        self._examine_if_changed(path, view)
        return False

    def read(self, path: str) -> np.ndarray:
        return reading.read(path, self.kind.view, self.max_pixels)

    def shape_of(self, plain_file: str) -> tuple[int, ...]:
        return reading.plain_shape(plain_file)

    def read_mask(self, path: str) -> np.ndarray:
        try:
            self._examine_if_changed(path, MASK_VIEW)
            return reading.read(path, MASK_VIEW, self.max_pixels)
        except UnusableFileError as error:
            raise UnusableFileError(f"its mask {path}: {error}") from error

    def _examine_if_changed(self, path: str, view: str) -> None:
        if self.findings.stamps.get((view, path)) == reading.stamp_of(path):
            return
        answers, stamps = examine_files([path], view, self.max_pixels)
        facts = answers[path]
        if not isinstance(facts, Facts):
            raise UnusableFileError(str(facts))
        self._refuse_misfit(path, view, facts)
        self.findings.stamps[view, path] = stamps[path]

    def _refuse_misfit(self, path: str, view: str, facts: Facts) -> None:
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
        if facts.loses_detail and facts.dtype not in found.lose_detail:
            found.lose_detail[facts.dtype] = path
            warn_of_lost_detail(path, facts.dtype)

    def reconsider(self, paths: Sequence[str], dali_failed_on_a_file: bool) -> bool:
        """After a batch has failed, takes its bad files from DALI. Returns whether it has any."""
        found, view = self.findings, self.kind.view
        answers, _ = examine_files(paths, view, self.max_pixels)
        suspects = [
            path
            for path, facts in answers.items()
            if not isinstance(facts, Facts) or (path in found.plain and not facts.is_plain)
        ]
        # DALI does not say which sample it cannot decode.
        if not suspects and dali_failed_on_a_file:
            suspects = [path for path in paths if path in found.plain]
        found.plain.difference_update(suspects)
        found.stamps |= {(view, path): None for path in suspects}
        return bool(suspects)
