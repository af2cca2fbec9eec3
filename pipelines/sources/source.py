"""A data set: its usable files, their labels and masks, and what was left out."""

import copy
import hashlib
import os
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from nvidia.dali import types

from ..runtime import require_at_least
from ..terminal import printable
from .catalog import Catalog, flattened
from .kinds import find_kind
from .listing import Listing
from .masks import MaskOptions
from .scan import Rules, Skipped, scan_files
from .skipping import commonest_reasons, first_skipped, refuse_or_warn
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
        masks: MaskOptions,
        scan: bool,
        strict: bool | None,
        max_pixels: int | None,
        distributed: bool,
        progress: bool,
    ) -> None:
        self.path, self.kind, self.classes = path, kind, listing.classes
        # The program may change its folder later.
        self._base = os.path.join(os.getcwd(), "")
        max_pixels = find_kind(kind).max_pixels if max_pixels is None else max_pixels
        (max_pixels,) = require_at_least(1, max_pixels=max_pixels)
        rules = Rules(find_kind(kind).name, max_pixels, masks)
        rows = [row for row in range(len(listing.files)) if row not in listing.reasons]
        scanned = rows if scan else rows[:1]
        paths = [self.absolute(listing.files[row]) for row in scanned]
        findings = scan_files(
            paths, [self.absolute(listing.masks[row]) for row in scanned] if listing.masks else [],
            rules, distributed=distributed, progress=progress,
        )  # fmt: skip
        self.catalog = Catalog(findings, rules)
        found = findings.reasons | self._flattened(paths, strict)
        reasons = listing.reasons | {scanned[index]: reason for index, reason in found.items()}
        unusable = [Skipped(listing.files[row], reason) for row, reason in reasons.items()]
        self.skipped = sorted(listing.skipped + unusable)
        self.files, self.labels, self.masks = listing.files, listing.labels, listing.masks
        self.rows, self.listed = list(range(len(self.files))), len(self.files)
        self._keep([row for row in rows if row not in reasons])
        if len(found) == len(scanned):
            raise self._nothing_usable(scan or not scanned)
        refuse_or_warn(self.skipped, len(self), self._lost_classes(listing, reasons), strict)
        self._refuse_mixtures()

    def __len__(self) -> int:
        return len(self.files)

    def _keep(self, indices: Sequence[int]) -> None:
        self.files = [self.files[index] for index in indices]
        self.labels = [self.labels[index] for index in indices]
        self.rows = [self.rows[index] for index in indices]
        self.masks = None if self.masks is None else [self.masks[index] for index in indices]

    def _flattened(self, paths: Sequence[str], strict: bool | None) -> dict[int, str]:
        """The reasons, by index. Unlike damage, such files are refused however few they are."""
        lose_detail = self.catalog.findings.lose_detail
        if not lose_detail or self.dtype != types.FLOAT:
            return {}
        reasons = {i: flattened(lose_detail[p]) for i, p in enumerate(paths) if p in lose_detail}
        if strict is not False:
            raise ValueError(first_skipped([Skipped(paths[i], why) for i, why in reasons.items()]))
        return reasons

    def _nothing_usable(self, is_scanned: bool) -> ValueError:
        reasons = commonest_reasons(self.skipped)
        if not is_scanned:
            return ValueError(f"The scan is off, but {reasons}")
        hint = " The percentiles pipeline reads bands, and volumes arrays." * ("kind=" in reasons)
        where = printable(self.path) or "the list"
        return ValueError(f"Nothing in {where} can be used: {reasons}{hint}")

    def _lost_classes(self, listing: Listing, unusable: Iterable[int]) -> list[str]:
        """Those that had samples, or a folder that cannot be read, and now have none."""
        labels = {label for row in unusable if isinstance(label := listing.labels[row], int)}
        unread = {file.path for file in listing.skipped}
        folders = (os.path.join(self.path, name) for name in self.classes if unread)
        labels |= {label for label, folder in enumerate(folders) if folder in unread}
        lost = sorted(labels.difference(self.labels)) if labels else []
        return [self.classes[label] if self.classes else str(label) for label in lost]

    def _refuse_mixtures(self) -> None:
        found = self.catalog.findings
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

    @property
    def examples(self) -> dict[tuple[str, int], str]:
        """A file of each type and rank."""
        return self.catalog.findings.forms

    @property
    def dtype(self) -> types.DALIDataType:
        """The type to decode to: the deepest of the images', or else the files' own or float32."""
        return self.catalog.dtype

    @property
    def rank(self) -> int:
        """The number of axes of a decoded file."""
        return next(iter(self.examples))[1]

    @property
    def mask_rank(self) -> int:
        return next(iter(self.catalog.findings.mask_ranks))

    @property
    def mask_fill(self) -> int:
        return self.catalog.rules.masks.fill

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

    def read_mask(self, index: int) -> np.ndarray:
        assert self.masks is not None
        paths = self.absolute(self.masks[index]), self.absolute(self.files[index])
        return self.catalog.read_mask(*paths)

    def refuse_overwriting(self, output: str | os.PathLike) -> None:
        if not os.path.exists(output):
            return
        for file in (*self.files, *(self.masks or ()), *(s.path for s in self.skipped)):
            path = self.absolute(file)
            if os.path.exists(path) and os.path.samefile(path, output):
                raise ValueError(f"{output} is one of the inputs; expected another name.")
