"""A data set: its usable files, their labels and masks, and what was left out."""

import copy
import hashlib
import os
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from nvidia.dali import types

from ..runtime import require_at_least
from ..terminal import printable
from .catalog import Catalog, warn_of_lost_detail
from .kinds import find_kind
from .listing import Listing
from .scan import Skipped, scan_files
from .splitting import held_out

_Source = TypeVar("_Source", bound="Source")


def unusable_now(file: Skipped) -> ValueError:
    return ValueError(
        f"{printable(file.path)} is unusable ({printable(file.reason)}). Either the scan was off "
        "or the file has changed since."
    )


class Source:
    """What `Folder` and `Files` have in common.

    Attributes:
        files, labels: One for each usable sample.
        masks: Likewise, or None.
        rows: Each sample's place among all that were listed, the unusable ones too.
        classes: The name of each label.
        skipped: The `path` and `reason` of each file left out.
    """

    def __init__(
        self,
        path: str,
        listing: Listing,
        *,
        kind: str,
        scan: bool,
        strict: bool,
        max_pixels: int | None,
        distributed: bool,
        progress: bool,
    ) -> None:
        self.path, self.kind, self.classes = path, kind, listing.classes
        # The program may change its folder later.
        self._base = os.path.join(os.getcwd(), "")
        max_pixels = find_kind(kind).max_pixels if max_pixels is None else max_pixels
        (max_pixels,) = require_at_least(1, max_pixels=max_pixels)
        rows = [row for row in range(len(listing.files)) if row not in listing.reasons]
        scanned = rows if scan else rows[:1]
        findings = scan_files(
            [self.absolute(listing.files[row]) for row in scanned],
            [self.absolute(listing.masks[row]) for row in scanned] if listing.masks else [],
            find_kind(kind), max_pixels, distributed=distributed, progress=progress,
        )  # fmt: skip
        self.catalog = Catalog(findings, kind, max_pixels)
        reasons = listing.reasons | {scanned[i]: reason for i, reason in findings.reasons.items()}
        unusable = [Skipped(listing.files[row], reason) for row, reason in reasons.items()]
        self.skipped = sorted(listing.skipped + unusable)
        self._refuse_unusable(strict, scan)
        for dtype, file in findings.lose_detail.items():
            warn_of_lost_detail(file, dtype)
        self.files, self.labels, self.masks = listing.files, listing.labels, listing.masks
        self.rows, self.listed = list(range(len(self.files))), len(self.files)
        self._keep([row for row in rows if row not in reasons])

    def __len__(self) -> int:
        return len(self.files)

    def _keep(self, indices: Sequence[int]) -> None:
        self.files = [self.files[index] for index in indices]
        self.labels = [self.labels[index] for index in indices]
        self.rows = [self.rows[index] for index in indices]
        self.masks = None if self.masks is None else [self.masks[index] for index in indices]

    def _refuse_unusable(self, strict: bool, scan: bool) -> None:
        found = self.catalog.findings
        if not found.forms and not scan:
            raise ValueError(f"The scan is off, but {self.describe_skipped()}")
        if not found.forms:
            where = printable(self.path) or "the list"
            is_another_kind = any("kind=" in file.reason for file in self.skipped)
            hint = " The percentiles pipeline reads bands, and volumes arrays." * is_another_kind
            raise ValueError(f"Nothing in {where} can be used: {self.describe_skipped()}{hint}")
        if strict and self.skipped:
            raise ValueError(f"Refused in strict mode: {self.describe_skipped()}")
        for what, examples in (
            ("arrays differ in their number of axes", {r: f for (_, r), f in found.forms.items()}),
            ("files differ in their number of bands", found.channels),
            ("masks differ in their number of axes", found.mask_ranks),
        ):
            if len(examples) > 1:
                listed = ", ".join(f"{printable(file)} has {n}" for n, file in examples.items())
                raise ValueError(f"The {what}: {listed}.")

    def subset(self: _Source, indices: ArrayLike) -> _Source:
        """The samples at those indices, in that order, or those whose flag is true."""
        chosen = np.asarray(indices)
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "bui"):
            raise TypeError("`indices` must be a sequence of integers, or a flag for each file.")
        try:
            chosen = np.arange(len(self))[chosen] if chosen.size else chosen
        except IndexError as error:
            raise ValueError(f"`indices` do not fit the {len(self)} files: {error}.") from error
        if chosen.size == 0:
            raise ValueError("`indices` select no file; expected at least one.")
        part = copy.copy(self)
        part._keep(chosen.tolist())
        return part

    def split(self: _Source, fraction: float, seed: int = 0) -> tuple[_Source, _Source]:
        """Two random parts, of which the second has `fraction` of each class."""
        (seed,) = require_at_least(0, seed=seed)
        is_second = held_out(self.label_array, fraction, seed)
        return self.subset(~is_second), self.subset(is_second)

    def fingerprint(self) -> str:
        """Of the files' names and order. It stays the same when the data set is moved whole."""
        names = "".join(f"{file.removeprefix(self.path).lstrip(os.sep)}\0" for file in self.files)
        return hashlib.sha256(os.fsencode(names)).hexdigest()

    def describe_skipped(self, most: int = 3) -> str:
        count = len(self.skipped)
        listed = [printable(f"{file.path} ({file.reason})") for file in self.skipped[:most]]
        listed += [f"and {count - most} more"] if count > most else []
        return f"{count} {'file is' if count == 1 else 'files are'} unusable: {', '.join(listed)}."

    @property
    def examples(self) -> dict[tuple[str, int], str]:
        """A file of each type and rank."""
        return self.catalog.findings.forms

    @property
    def dtype(self) -> types.DALIDataType:
        """The type to decode to: the deepest of the images', or else the files' own or float32."""
        return self.catalog.kind.dtype_for({dtype for dtype, _ in self.examples})

    @property
    def rank(self) -> int:
        """The number of axes of a decoded file."""
        return next(iter(self.examples))[1]

    @property
    def mask_rank(self) -> int:
        return next(iter(self.catalog.findings.mask_ranks))

    @property
    def label_array(self) -> np.ndarray:
        """int64, or float32 with a row for each sample where there are several."""
        array = np.asarray(self.labels)
        return array.astype(np.float32 if array.dtype.kind == "f" else np.int64)

    @property
    def most_pixels(self) -> int:
        return -(-self.catalog.findings.most_values // self.catalog.kind.values_per_pixel)

    @property
    def needs_numpy(self) -> bool:
        """Whether DALI cannot decode some of the files."""
        return any(view == self.catalog.kind.view for view, _ in self.catalog.findings.stamps)

    def absolute(self, file: str) -> str:
        return file if file.startswith(os.sep) else self._base + file

    def relative_path(self, file: str) -> str:
        """A name for the file that leads nowhere outside a folder."""
        if file == self.path:
            return os.path.basename(file)
        name = os.path.relpath(self.absolute(file), self.absolute(self.path))
        is_outside = name.startswith(os.pardir + os.sep)
        return os.path.normpath(self.absolute(file)).lstrip(os.sep) if is_outside else name

    def name_the_culprit(self, batch: Sequence[str], error: Exception) -> None:
        """After a batch has failed, raises if one of its files is to blame. DALI names none."""
        paths = [self.absolute(file) for file in batch]
        found = scan_files(paths, [], self.catalog.kind, self.catalog.max_pixels)
        for index, reason in found.reasons.items():
            raise unusable_now(Skipped(batch[index], reason)) from error

    def refuse_overwriting(self, output: str | os.PathLike) -> None:
        if not os.path.exists(output):
            return
        for file in (*self.files, *(self.masks or ()), *(s.path for s in self.skipped)):
            path = self.absolute(file)
            if os.path.exists(path) and os.path.samefile(path, output):
                raise ValueError(f"{output} is one of the inputs; expected another name.")
