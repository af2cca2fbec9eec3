"""What a check found."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..sources.skipping import Skipped
from ..terminal import printable
from ..writing import Json


class Remark(NamedTuple):
    """What is odd about a file's output, and from which stage on."""

    file: str
    stage: str
    output: str

    def __str__(self) -> str:
        return f"from stage {self.stage} on, the output for {self.file} is {self.output}"


def _some(items: list[str], most: int) -> list[str]:
    return items[:most] + [f"and {len(items) - most} more"] * (len(items) > most)


@dataclass(frozen=True)
class StageResult:
    """A stage at its worst element: the one with the largest error, among the wrong ones if any.

    `output`, `reference` and any `mask` are the sample that it lies in. Of a large volume they are
    the block around it that starts at `corner`. Unless the stage is `checked`, `detail` says why
    not. `unjudged` has the files on which the reference itself failed. A transform's row says
    how it was `compared`: "by value", or "by distribution", where the error is a distance.
    """

    name: str
    ok: bool
    max_error: float
    tolerance: float
    file: str
    element: tuple[int, ...] | None
    detail: str
    layout: str
    output: np.ndarray = field(repr=False)
    reference: np.ndarray = field(repr=False)
    checked: bool = True
    wrong_files: Sequence[str] = field(default=(), repr=False)
    unjudged: Sequence[Skipped] = field(default=(), repr=False)
    mask: np.ndarray | None = field(default=None, repr=False)
    corner: tuple[int, ...] | None = field(default=None, repr=False)
    compared: str | None = field(default=None, repr=False)

    def to_json(self) -> Json:
        # JSON has no infinity.
        return {
            "name": self.name,
            "max_error": self.max_error if math.isfinite(self.max_error) else None,
            "tolerance": self.tolerance,
            "ok": self.ok,
            "file": self.file,
            "element": self.element,
            "detail": self.detail,
            "checked": self.checked,
            "wrong_files": self.wrong_files,
            "unjudged": [file._asdict() for file in self.unjudged],
            **({"compared": self.compared} if self.compared else {}),
        }


@dataclass(frozen=True)
class Report:
    """True if no stage is wrong. An `unchecked` one may still be."""

    stages: list[StageResult]
    files: int
    device: str
    backend: str
    skipped: list[Skipped]
    remarks: Sequence[Remark] = ()
    noun: str = field(default="file", repr=False)  # for what `files` counts

    @property
    def first_failure(self) -> StageResult | None:
        return next((stage for stage in self.stages if not stage.ok), None)

    @property
    def ok(self) -> bool:
        return self.first_failure is None

    def __bool__(self) -> bool:
        return self.ok

    @property
    def unchecked(self) -> list[StageResult]:
        return [stage for stage in self.stages if not stage.checked]

    def __str__(self) -> str:
        """Any remarks, and then the summary line."""
        unjudged = [
            f"The reference of stage {stage.name} fails on {file.path}: {file.reason}"
            for stage in self.stages
            for file in stage.unjudged
        ]
        remarks = [f"Remark: {remark}." for remark in self.remarks]
        last = self._verdict() + self._left_out()
        lines = *_some(remarks, 5), *_some(unjudged, 5), last
        return "\n".join(map(printable, lines))

    def _verdict(self) -> str:
        wrong = self.first_failure
        if wrong and not wrong.checked:
            return f"Stage {wrong.name} could not be checked on {wrong.file}."
        if wrong:
            others = ", ".join(_some([f for f in wrong.wrong_files if f != wrong.file], 3))
            also = f" Also on {others}." if others else ""
            return f"Stage {wrong.name} is wrong on {wrong.file}: {wrong.detail}.{also}"
        count, checked = len(self.stages), len(self.stages) - len(self.unchecked)
        stages = "All stages" if checked == count else f"{checked} of {count} stages"
        files = f"{self.files} {self.noun}{'s' * (self.files != 1)}"
        ways = " and ".join(dict.fromkeys(own.compared for own in self.stages if own.compared))
        also = f" The transform agrees {ways}." * bool(ways)
        return f"{stages} match the reference on {files} ({self.backend}, {self.device}).{also}"

    def _left_out(self) -> str:
        listed = [f"{stage.name} ({stage.detail})" for stage in self.unchecked if stage.ok]
        text = f" {len(listed)} unchecked: {', '.join(listed)}." if listed else ""
        files = "file was" if len(self.skipped) == 1 else "files were"
        return text + (f" {len(self.skipped):,} unusable {files} skipped." if self.skipped else "")

    def assert_ok(self) -> None:
        """Raises AssertionError, naming the first wrong stage, its file and its worst element."""
        if not self.ok:
            raise AssertionError(str(self))

    def to_json(self) -> Json:
        return {
            "ok": self.ok,
            "stages": [stage.to_json() for stage in self.stages],
            "skipped": [file._asdict() for file in self.skipped],
            "unchecked": len(self.unchecked),
            "remarks": [remark._asdict() for remark in self.remarks],
            "files": self.files,
            "device": self.device,
            "backend": self.backend,
        }
