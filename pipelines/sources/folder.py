"""A data set on disk: its usable files, their labels, and what was left out."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

from nvidia.dali import types

from dali_norm._arguments import DATA_TYPES

from .. import ranks
from ..runtime import require_at_least
from ..terminal import printable
from .listing import EXTENSIONS, list_files
from .scan import Findings, scan_files

MAX_PIXELS = {"images": 100_000_000, "arrays": 1_000_000_000}
_OPERATOR_TYPES = {dtype.name: dali_type for dali_type, dtype in DATA_TYPES.items()}


class Folder:
    """An image, a flat folder or a folder of class folders.

    Args:
        kind: "images", or "arrays" for .npy files.
        scan: Reads every file once, to skip those that cannot be used. Without it, all are taken
            to be good and of the first one's type.
        strict: Refuses the folder instead of skipping a file.
        max_pixels: Larger files are skipped, from their header.
        distributed: Splits the scan over torch.distributed's ranks. All must then make the call.
        progress: Shows a progress bar.

    Attributes:
        files, labels: In the order of torchvision's ImageFolder. A flat folder's labels are 0.
        classes: The class folders' names.
        skipped: The `path` and `reason` of each file left out.
    """

    def __init__(
        self,
        path: str | os.PathLike,
        *,
        kind: str = "images",
        scan: bool = True,
        strict: bool = False,
        max_pixels: int | None = None,
        distributed: bool = False,
        progress: bool = False,
    ) -> None:
        if kind not in EXTENSIONS:
            raise ValueError(f"`kind` is {kind!r}; expected 'images' or 'arrays'.")
        max_pixels = MAX_PIXELS[kind] if max_pixels is None else max_pixels
        require_at_least(1, max_pixels=max_pixels)
        self.path, self.kind, self._max_pixels = os.fspath(path), kind, max_pixels
        listing = list_files(self.path, kind)
        if not listing.files:
            raise ValueError(self._why_empty())
        scanned = listing.files if scan else listing.files[:1]
        rank, world_size = ranks.group_rank() if distributed else (0, 1)
        own = scan_files(scanned[rank::world_size], kind, max_pixels, progress and rank == 0)
        findings = Findings(listing.skipped)
        for part in ranks.gather(own) if distributed else [own]:
            findings.merge(part)
        self.skipped = sorted(findings.skipped)
        self.examples, self.most_pixels = findings.examples, findings.most_pixels
        self.needs_numpy = findings.needs_numpy
        self._refuse_unusable(strict, scan)
        left_out = {file.path for file in self.skipped}
        pairs = zip(listing.files, listing.labels, strict=True)
        self.labels = [label for file, label in pairs if file not in left_out]
        self.files = [file for file in listing.files if file not in left_out]
        self.classes = listing.classes

    def __len__(self) -> int:
        return len(self.files)

    def _why_empty(self) -> str:
        if self.kind == "arrays":
            return f"{self.path} holds no .npy files."
        if list_files(self.path, "arrays").files:
            return (
                f"{self.path} holds no images, only .npy files; the volumes pipeline reads those."
            )
        return f"{self.path} holds no images."

    def _refuse_unusable(self, strict: bool, scan: bool) -> None:
        if not self.examples and not scan:
            raise ValueError(f"The scan is off, but {self.describe_skipped()}")
        if not self.examples:
            raise ValueError(f"Nothing in {self.path} can be used: {self.describe_skipped()}")
        if strict and self.skipped:
            raise ValueError(f"Refused in strict mode: {self.describe_skipped()}")
        by_rank = {rank: file for (_, rank), file in self.examples.items()}
        if len(by_rank) > 1:
            found = ", ".join(f"{file} has {rank}" for rank, file in by_rank.items())
            raise ValueError(f"The arrays differ in their number of axes: {found}.")

    def describe_skipped(self, most: int = 3) -> str:
        count = len(self.skipped)
        listed = [f"{printable(file.path)} ({file.reason})" for file in self.skipped[:most]]
        listed += [f"and {count - most} more"] if count > most else []
        return f"{count} {'file is' if count == 1 else 'files are'} unusable: {', '.join(listed)}."

    @property
    def dtype(self) -> Any:
        """The type to decode to: the deepest of the images', or else the arrays' or float32."""
        found = {dtype for dtype, _ in self.examples}
        if self.kind == "images":
            return types.UINT16 if "uint16" in found else types.UINT8
        return _OPERATOR_TYPES.get(found.pop(), types.FLOAT) if len(found) == 1 else types.FLOAT

    @property
    def rank(self) -> int:
        """The number of axes of a decoded file."""
        return next(iter(self.examples))[1]

    def relative_path(self, file: str) -> str:
        return os.path.basename(file) if file == self.path else os.path.relpath(file, self.path)

    def name_the_culprit(self, batch: Sequence[str], error: Exception) -> None:
        """After a batch has failed, raises if one of its files is to blame. DALI names none."""
        for file in scan_files(batch, self.kind, self._max_pixels, progress=False).skipped:
            raise ValueError(
                f"{printable(file.path)} is unusable ({file.reason}). Either the scan was off or "
                "the file has changed since."
            ) from error

    def refuse_overwriting(self, output: str | os.PathLike) -> None:
        if not os.path.exists(output):
            return
        for file in (*self.files, *(skipped.path for skipped in self.skipped)):
            if os.path.exists(file) and os.path.samefile(file, output):
                raise ValueError(f"{output} is one of the inputs; expected another name.")


Data = Folder | str | os.PathLike


def as_folder(data: Data, kind: str, **options: Any) -> Folder:
    """Opens a path, warning of the files skipped. A Folder's owner has `skipped` to look at."""
    if isinstance(data, Folder):
        if data.kind != kind:
            raise ValueError(f"The Folder lists {data.kind}; expected Folder(..., kind={kind!r}).")
        return data
    folder = Folder(data, kind=kind, **options)
    if folder.skipped:
        warnings.warn(f"Skipping: {folder.describe_skipped()}", stacklevel=3)
    return folder
