"""What a check found."""

import math
from dataclasses import dataclass, field

import numpy as np

from ..sources.scan import Skipped
from ..terminal import printable
from ..writing import Json


@dataclass(frozen=True)
class StageResult:
    """A stage at its worst element: the one with the largest error, among the wrong ones if any.

    `output` and `reference` are the whole sample that it lies in.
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
        }


@dataclass(frozen=True)
class Report:
    """True if every stage matched its reference."""

    stages: list[StageResult]
    files: int
    device: str
    backend: str
    skipped: list[Skipped]

    @property
    def first_failure(self) -> StageResult | None:
        return next((stage for stage in self.stages if not stage.ok), None)

    @property
    def ok(self) -> bool:
        return self.first_failure is None

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        if wrong := self.first_failure:
            return printable(f"Stage {wrong.name} is wrong on {wrong.file}: {wrong.detail}.")
        files = f"{self.files} file{'s' * (self.files != 1)}"
        return f"All stages match the reference on {files} ({self.backend}, {self.device})."

    def assert_ok(self) -> None:
        """Raises AssertionError, naming the first wrong stage, its file and its worst element."""
        if not self.ok:
            raise AssertionError(str(self))

    def to_json(self) -> Json:
        return {
            "ok": self.ok,
            "stages": [stage.to_json() for stage in self.stages],
            "skipped": [file._asdict() for file in self.skipped],
            "files": self.files,
            "device": self.device,
            "backend": self.backend,
        }
