"""Finds the files that would kill a run, by reading their headers and decoding them once."""

import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from nvidia.dali import Pipeline, fn, types

from ..runtime import batch_size_for, default_threads, file_names
from ..terminal import progress_bar
from .headers import Header, UnusableFileError, read_header

_CHUNK = 256


class Skipped(NamedTuple):
    """A file that is left out, and why."""

    path: str
    reason: str


@dataclass
class Findings:
    """`examples` has the first good file of each (type, rank)."""

    skipped: list[Skipped] = field(default_factory=list)
    examples: dict[tuple[str, int], str] = field(default_factory=dict)
    most_pixels: int = 1
    needs_numpy: bool = False

    def accept(self, path: str, header: Header) -> None:
        self.examples.setdefault((header.dtype, header.rank), path)
        self.most_pixels = max(self.most_pixels, header.pixels)
        self.needs_numpy |= header.needs_numpy

    def merge(self, other: "Findings") -> None:
        self.skipped += other.skipped
        self.examples = other.examples | self.examples
        self.most_pixels = max(self.most_pixels, other.most_pixels)
        self.needs_numpy |= other.needs_numpy


class _TrialDecoder:
    """Only DALI's decoder knows what it accepts: Pillow reads files that it refuses."""

    def __init__(self) -> None:
        self._pipeline: Pipeline | None = None

    def failures(self, paths: Sequence[str]) -> list[str]:
        if self._decodes(paths):
            return []
        if len(paths) == 1:
            return list(paths)
        # DALI does not say which sample failed.
        middle = len(paths) // 2
        return self.failures(paths[:middle]) + self.failures(paths[middle:])

    def _decodes(self, paths: Sequence[str]) -> bool:
        if self._pipeline is None:
            self._pipeline = Pipeline(_CHUNK, default_threads(), None, prefetch_queue_depth=1)
            with self._pipeline:
                encoded = fn.io.file.read(fn.external_source(name="paths", dtype=types.UINT8))
                self._pipeline.set_outputs(fn.decoders.image(encoded))
        try:
            self._pipeline.run(paths=file_names(paths))
        except (RuntimeError, ValueError, IndexError):
            self._pipeline = None
            return False
        return True


def scan_files(paths: Sequence[str], kind: str, max_pixels: int, progress: bool) -> Findings:
    def inspect(path: str) -> Header | Skipped:
        try:
            return read_header(path, kind, max_pixels)
        except UnusableFileError as error:
            return Skipped(path, str(error))

    findings, decoder = Findings(), _TrialDecoder()
    with (
        ThreadPoolExecutor(default_threads()) as pool,
        progress_bar("Scanning", len(paths), progress) as advance,
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", module="PIL")
        for start in range(0, len(paths), _CHUNK):
            chunk, headers = paths[start : start + _CHUNK], {}
            for path, result in zip(chunk, pool.map(inspect, chunk), strict=True):
                if isinstance(result, Skipped):
                    findings.skipped.append(result)
                else:
                    headers[path] = result
            for path in _undecodable(decoder, headers) if kind == "images" else []:
                findings.skipped.append(Skipped(path, "DALI's decoder fails on it"))
                del headers[path]
            for path, header in headers.items():
                findings.accept(path, header)
            advance(len(chunk))
    return findings


def _undecodable(decoder: _TrialDecoder, headers: dict[str, Header]) -> list[str]:
    paths = list(headers)
    step = batch_size_for(max((header.pixels for header in headers.values()), default=1), _CHUNK)
    batches = (paths[start : start + step] for start in range(0, len(paths), step))
    return [path for batch in batches for path in decoder.failures(batch)]
