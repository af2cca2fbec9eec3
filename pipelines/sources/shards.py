"""A data set that is WebDataset tar files."""

import functools
import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from dali_norm._formats.reading import Member

from ..sharing import shared_work
from ..terminal import described, printable, progress_bar
from .fields import IMAGE, MASK, passengers
from .kinds import find_kind
from .labels import class_names, labels_beside, read_labels
from .names import Names
from .protocol import Table
from .requests import Place
from .shard_index import DECODERS, Choice, Index, index_of, remembered, shard_stamp
from .skipping import Skipped
from .source import Source

Path = str | os.PathLike
_ARCHIVES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")


def _expanded(pattern: str) -> Iterator[str]:
    """As by a shell: ``{08..10}`` and ``{a,b}``."""
    if os.path.exists(pattern) or not (found := _BRACES.search(pattern)):
        yield pattern
        return
    first, last, listed = found.groups()
    parts = (
        listed.split(",")
        if listed
        else (str(n).zfill(len(first)) for n in range(int(first), int(last) + 1))
    )
    for part in parts:
        yield from _expanded(pattern[: found.start()] + part + pattern[found.end() :])


def _archives_in(folder: str) -> list[str]:
    names = (name for name in os.listdir(folder) if name.lower().endswith(_ARCHIVES))
    return sorted(os.path.join(folder, name) for name in names if not name.startswith("."))


def _paths_of(pattern: str) -> Iterator[str]:
    for path in _expanded(pattern):
        if os.path.isdir(path):
            found = _archives_in(path)
        else:
            found = [path] if os.path.exists(path) else sorted(glob.glob(path))
        if not found:
            local = "; expected files on this machine" * ("://" in path or path.startswith("pipe:"))
            raise FileNotFoundError(f"There is no shard at {printable(path)}{local}.")
        yield from found


def names_shards(path: str, kind: str) -> bool:
    """Whether it is an archive or a pattern of them, or a folder of them and of no other data."""
    if not os.path.isdir(path):
        return path.lower().endswith(_ARCHIVES)
    data = tuple(itertools.chain(*find_kind(kind).extensions))
    with os.scandir(path) as entries:
        visible = (entry for entry in entries if not entry.name.startswith("."))
        has_other = any(entry.is_dir() or entry.name.lower().endswith(data) for entry in visible)
    return not has_other and bool(_archives_in(path))


def _extension(name: str, value: object, is_value: bool = False) -> str:
    if not isinstance(value, str) or not value.strip("."):
        raise TypeError(f"`{name}` has {described(value)}; expected an extension, such as 'png'.")
    extension = value.lower().lstrip(".")
    if is_value and extension.rpartition(".")[2] not in DECODERS:
        raise ValueError(
            f"`{name}` has {value!r}; expected one that ends in {', '.join(DECODERS)}."
        )
    return extension


def _column(indices: Sequence[Index], extension: str) -> list[Any]:
    return list(itertools.chain.from_iterable(own.column(extension) for own in indices))


def _labels(
    indices: Sequence[Index], label: str | None, reasons: dict[int, str], names: list[str] | None
) -> tuple[np.ndarray, list[str]]:
    if all("classes" in own.arrays for own in indices):
        return read_labels(np.hstack([own.arrays["classes"] for own in indices]), names)
    labels = _column(indices, label) if label else []
    if label in (None, "cls") and labels.count(None) == len(labels):
        return read_labels(np.zeros(sum(own.length for own in indices), np.int64), names)
    if label and label.endswith("txt"):  # an editor ends a name in a new line
        labels = [own and own.strip() for own in labels]
    return labels_beside(labels, reasons, names, f".{label}")


class Shards(Source):
    """WebDataset's tar files, read in place. A sample's members share a name up to its first dot.

    Args:
        shards: A brace pattern, a glob, a folder, or a list of any of these.
        image: An extension. By default each sample's one picture, other than its mask.
        label: The extension of an integer, or of a name or JSON value. With none, all are 0.
        mask: An extension.
        fields: Extensions that end in cls, txt or json, whose values come back as `batch.fields`.
        distributed: Shares the indexing and the scan with torch.distributed's other ranks.

    The other options are those of `Folder`.

    Example:
        ``Shards("train-{0000..1023}.tar", fields=["txt"])``
    """

    is_located = True

    def __init__(
        self,
        shards: Path | Iterable[Path],
        image: str | None = None,
        label: str | None = "cls",
        mask: str | None = None,
        fields: Iterable[str] = (),
        *,
        kind: str = "images",
        classes: Iterable[str] | None = None,
        distributed: bool = True,
        **options: Any,
    ) -> None:
        patterns = [shards] if isinstance(shards, Path) else shards
        listed = [path for pattern in patterns for path in _paths_of(os.fsdecode(pattern))]
        if not listed:
            raise ValueError("`shards` is empty; expected at least one tar file.")
        wanted = [fields] if isinstance(fields, str) else fields
        choice = Choice(
            image and _extension("image", image),
            mask and _extension("mask", mask),
            label and _extension("label", label, is_value=True),
            tuple(_extension("fields", own, is_value=True) for own in wanted),
            tuple(itertools.chain(*find_kind(kind).extensions)) + find_kind(kind).unread,
        )
        self._shards = Names([list(map(os.path.abspath, listed))])
        self.path = os.path.commonpath(list(map(os.path.dirname, self._shards)))
        indices = self._indices(choice, distributed, options.get("progress", False))
        self._stamps = np.array([index.stamp for index in indices])
        self._firsts = np.cumsum([0, *(index.length for index in indices)])
        roles = [IMAGE, MASK][: 1 + bool(mask)]
        self._places = {n: np.vstack([own.arrays[f"{n} places"] for own in indices]) for n in roles}
        self._names = {
            n: Names(own.arrays[f"{n} names"].tobytes() for own in indices) for n in roles
        }
        self.signature = (self._shards.text.tobytes(), choice), self._stamps.tobytes()
        table = self._table(indices, choice, classes, options.get("strict"))
        super().__init__(table, kind=kind, distributed=distributed, **options)

    def _indices(self, choice: Choice, distributed: bool, progress: bool) -> list[Index]:
        paths = list(self._shards)
        stamps = {path: shard_stamp(path) for path in paths}
        if len(known := remembered(stamps, choice)) == len(stamps):
            return [known[path] for path in paths]
        with progress_bar("Indexing", len(paths), progress) as advance:

            def work(number: int) -> Index:
                index = known.get(paths[number]) or index_of(paths[number], choice)
                advance(1)
                return index

            # With the stamps, since each host may have copies of its own.
            topic = paths, stamps, choice
            return shared_work(f"the index of {paths[0]}", topic, len(paths), work, distributed)

    def _table(
        self,
        indices: Sequence[Index],
        choice: Choice,
        classes: Iterable[str] | None,
        strict: bool | None,
    ) -> Table:
        table, count = Table(has_masks=bool(choice.mask)), int(self._firsts[-1])
        for path, index, first in zip(self._shards, indices, self._firsts.tolist(), strict=False):
            table.reasons |= {first + number: reason for number, reason in index.reasons}
            table.skipped += [Skipped(path, index.damage)] * bool(index.damage)
        # Nobody knows how many samples that loses.
        if table.skipped and strict is not False:
            path, reason = map(printable, table.skipped[0])
            more = f" So may be {len(table.skipped) - 1:,} more." * (len(table.skipped) > 1)
            raise ValueError(
                f"The shard {path} is incomplete: {reason}.{more} Copy it again, or give "
                "strict=False to take the samples that are whole."
            )
        if not count:
            raise ValueError(
                f"{printable(self._shards[0])} holds no samples, nor does any other shard."
            )
        names = None if classes is None else class_names(classes)
        table.labels, table.classes = _labels(indices, choice.label, table.reasons, names)
        table.passengers = passengers(
            {own: _column(indices, own) for own in choice.fields}, table.reasons
        )
        return table

    def _shard_of(self, rows: Any) -> Any:
        return self._firsts.searchsorted(rows, "right") - 1

    def key(self, field: str, row: int) -> str:
        return f"{self._shards[self._shard_of(row)]}/{self._names[field][row]}"

    def stored(self, field: str, row: int) -> Member:
        shard, (start, size) = self._shard_of(row), self._places[field][row].tolist()
        return Member(self._shards[shard], start, size, int(self._stamps[shard, 1]))

    def locate(self, field: str, rows: np.ndarray, requests: np.ndarray) -> object:
        requests["file"] = self._shards.addresses(self._shard_of(rows))
        requests["place"], requests["start"] = Place.MEMBER, self._places[field][rows, 0]
        return self._shards

    @functools.cached_property
    def has_jpegs(self) -> bool:  # type: ignore[override]
        return self._names[IMAGE].has_jpegs

    def _identity(self) -> Iterator[bytes]:
        yield from self._shards.relative_text(np.arange(len(self._shards)), self.path)
        yield self._shard_of(self.row_array).astype("<i8").tobytes()
        yield from self._names[IMAGE].relative_text(self.row_array, "")

    def relative_path(self, file: str) -> str:
        return super().relative_path(file.removeprefix(self.path))

    def _inputs(self) -> Iterable[str]:
        return self._shards
