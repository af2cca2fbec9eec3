"""Gathers what is found of one stage, batch by batch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from ..sources.skipping import Skipped
from ..stages.stage import DataSpec, NoReferenceError, Samples, StageDefinitionError, Tolerances
from ..terminal import cause_of
from .comparing import compare, to_keep
from .report import StageResult

# The right values and their tolerances, for the samples at those places of a batch.
Expecting: TypeAlias = Callable[[list[int]], tuple[Samples, Tolerances]]


class Outputs(NamedTuple):
    """A batch to judge. `declared` is the type and layout that it must have, if any."""

    files: Sequence[str]
    samples: Samples
    layout: str
    declared: DataSpec | None = None
    masks: Samples | None = None  # to draw over them


def _attempt(expect: Expecting, positions: list[int]) -> tuple[Samples, Tolerances] | Exception:
    try:
        return expect(positions)
    except (StageDefinitionError, MemoryError):
        raise
    except Exception as error:
        return error


class Row:
    """`unchecked` says why agreeing with the reference proves nothing, if that is so."""

    def __init__(self, name: str, unchecked: str | None = None) -> None:
        self.name, self.unchecked = name, unchecked
        self._worst: StageResult | None = None
        self._wrong: dict[str, None] = {}
        self._unjudged: dict[str, str] = {}

    def judge(self, outputs: Outputs, expect: Expecting, where: str = "") -> set[str]:
        """Returns the files on which the output is wrong."""
        expected, wrong = self._expected(outputs.files, expect), set()
        for position, (file, output) in enumerate(zip(outputs.files, outputs.samples, strict=True)):
            # Without a reference, the type and the layout can still be judged.
            right, allowed = expected.get(position, (output, 0))
            result = compare(
                self.name, outputs.declared, outputs.layout, file, output, right, allowed
            )
            if not result.ok:
                wrong.add(file)
                self._wrong[file] = None
            worst = self._worst
            if worst is None or (not result.ok, result.max_error) > (not worst.ok, worst.max_error):
                mask = outputs.masks[position] if outputs.masks else None
                self._worst = to_keep(replace(result, detail=where + result.detail), mask)
        return wrong

    def condemn(self, outputs: Outputs, position: int, detail: str) -> None:
        """For a fault that no element shows. One that some element does says more."""
        file, x = outputs.files[position], outputs.samples[position]
        self._wrong[file] = None
        if self._worst is None or self._worst.ok:
            self._worst = StageResult(
                self.name, False, math.inf, 0, file, None, detail, outputs.layout, x, x
            )

    def _expected(
        self, files: Sequence[str], expect: Expecting
    ) -> dict[int, tuple[np.ndarray, float | np.ndarray]]:
        positions = list(range(len(files)))
        found = _attempt(expect, positions)
        if isinstance(found, NoReferenceError):
            self.unchecked = "it has no reference"
            return {}
        if isinstance(found, Exception):
            for position in list(positions):
                if isinstance(alone := _attempt(expect, [position]), Exception):
                    self._note_failure([files[position]], alone)
                    positions.remove(position)
            found = _attempt(expect, positions) if positions else ([], [])
        if isinstance(found, Exception):
            self._note_failure([files[position] for position in positions], found)
            return {}
        return dict(zip(positions, zip(*found, strict=True), strict=True))

    def _note_failure(self, files: list[str], error: Exception) -> None:
        reason = f"{type(error).__name__}: {cause_of(error)}"
        self._unjudged |= dict.fromkeys(files, reason)

    def excuse(self, files: set[str]) -> None:
        """What a wrong stage passes on may be unreadable. That stage is the one to report."""
        for file in files & self._unjudged.keys():
            del self._unjudged[file]
            self.unchecked = "its input is wrong"

    def result(self) -> StageResult:
        assert self._worst is not None
        unjudged = tuple(Skipped(*item) for item in self._unjudged.items())
        result = replace(self._worst, wrong_files=tuple(self._wrong), unjudged=unjudged)
        if not result.ok:
            return result
        if unjudged:
            file, reason = unjudged[0]
            detail = f"its reference fails with {reason}"
            return replace(result, ok=False, checked=False, file=file, element=None, detail=detail)
        if self.unchecked:
            return replace(
                result, checked=False, max_error=math.nan, element=None, detail=self.unchecked
            )
        return result
