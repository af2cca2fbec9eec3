"""Finds the samples of one WebDataset tar file, from its headers and its small members."""

import json
import os
import tarfile
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from dali_norm._formats import UnusableFileError
from dali_norm._formats.reading import Stamp, stamp_of

from ..terminal import printable
from .scan_cache import recall_arrays, remember_arrays

_COMPRESSED = (
    b"\x1f\x8b",
    *(b"BZh%d1AY" % level for level in range(1, 10)),
    b"\xfd7zXZ",
    b"\x28\xb5\x2f\xfd",
)
_LARGEST_VALUE, _MOST_PADDING = 16 << 20, 4 << 20
DECODERS: dict[str, Callable[[str], Any]] = {"cls": int, "txt": str, "json": json.loads}


class Choice(NamedTuple):
    """Which members make a sample, by their extensions. `pictures` are the endings of an image."""

    image: str | None
    mask: str | None
    label: str | None
    fields: tuple[str, ...]
    pictures: tuple[str, ...]


class Index(NamedTuple):
    """`arrays` has the images' and masks' names, and each one's start and size.

    `values` has, by extension, one for each sample or None. If all have a .cls, those are among the
    `arrays` instead, as "classes". `reasons` has pairs of a sample's number and why it is unusable.
    `damage` says why the shard's end is missing.
    """

    stamp: Stamp
    arrays: dict[str, np.ndarray]
    values: dict[str, list[Any]]
    reasons: list[tuple[int, str]]
    damage: str

    @property
    def length(self) -> int:
        return len(self.arrays["image places"])

    def column(self, extension: str) -> list[Any]:
        is_array = extension not in self.values
        return self.arrays["classes"].tolist() if is_array else self.values[extension]


def _headers(file: BinaryIO, path: str, size: int) -> tuple[list[tarfile.TarInfo], str]:
    """tarfile takes a cut or damaged header for the end."""
    if file.read(8).startswith(_COMPRESSED):
        raise ValueError(
            f"{printable(path)} is compressed, so its samples cannot be read in any order. "
            "Decompress it to a plain .tar, as with gunzip; images hardly grow by that."
        )
    file.seek(0)
    members, end = list[tarfile.TarInfo](), 0
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                members.append(member)
                end = archive.offset
    except (tarfile.TarError, ValueError, OverflowError):
        pass
    if not members and end == 0 and size < tarfile.BLOCKSIZE * 2:
        return members, "it is cut short, or no tar file"
    file.seek(min(end, size))
    rest = file.read(_MOST_PADDING)
    if len(rest) < tarfile.BLOCKSIZE:
        return members, f"it is cut short, at byte {size:,}"
    is_whole = not rest.strip(b"\0") and len(rest) < _MOST_PADDING
    return members, "" if is_whole else f"it is damaged, or no tar file, from byte {end:,} on"


def _samples(members: list[tarfile.TarInfo]) -> list[tuple[str, list[tuple[str, Any]]]]:
    """Each key, with its members by extension. GNU tar may not have them side by side."""
    samples: list[tuple[str, list[tuple[str, Any]]]] = []
    latest: dict[str, list[tuple[str, Any]]] = {}
    for member in members:
        folder, slash, base = member.name.rpartition("/")
        stem, dot, extension = base.partition(".")
        is_meta = base.startswith("__") and base.endswith("__")
        if member.isdir() or is_meta or not (stem and dot):
            continue
        key, extension = folder + slash + stem, extension.lower()
        is_next = key in latest and samples[-1][0] != key and extension in dict(latest[key])
        if key not in latest or is_next:
            latest[key] = []
            samples.append((key, latest[key]))
        latest[key].append((extension, member))
    return samples


def _only(found: list[tarfile.TarInfo], what: str) -> tarfile.TarInfo:
    if len(found) != 1:
        names = ", ".join(member.name for member in found[:3]) + ", ..." * (len(found) > 3)
        remedy = "; a key ends at the first dot, and `image` chooses one" * (what == "picture")
        raise ValueError(
            f"it has more than one {what}: {names}{remedy}" if found else f"it has no {what}"
        )
    if not found[0].isreg() or found[0].issparse():
        raise ValueError(f"its {what} is a link, or no plain file; pack it with --hard-dereference")
    return found[0]


def _value(file: BinaryIO, member: tarfile.TarInfo, extension: str) -> Any:
    if member.size > _LARGEST_VALUE:
        raise ValueError(f"its .{extension} has {member.size:,} bytes; expected at most 16 MiB")
    data = os.pread(file.fileno(), member.size, member.offset_data)
    try:
        return DECODERS[extension.rpartition(".")[2]](data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its .{extension} is damaged: {error}") from error


def _read(file: BinaryIO, path: str, stamp: Stamp, choice: Choice) -> Index:
    members, damage = _headers(file, path, stamp[0])
    samples = _samples(members)
    # The last one may lack members.
    samples = [own for own in samples if not damage or members[-1] not in dict(own[1]).values()]
    fields = {"image": choice.image} | ({"mask": choice.mask} if choice.mask else {})
    names: dict[str, list[str]] = {field: [] for field in fields}
    places = {field: np.zeros((len(samples), 2), np.int64) for field in fields}
    values: dict[str, list[Any]] = {
        own: [None] * len(samples) for own in (choice.label, *choice.fields) if own
    }
    reasons = []
    for number, (key, own) in enumerate(samples):
        for listed in names.values():
            listed.append(key)
        try:
            if key.startswith("/") or ".." in key.split("/"):
                raise ValueError("its name leads outside the shard; pack it under a relative one")
            for field, wanted in fields.items():
                found = [
                    member
                    for extension, member in own
                    if extension == wanted
                    or (
                        not wanted
                        and extension != choice.mask
                        and f".{extension}".endswith(choice.pictures)
                    )
                ]
                member = _only(found, f".{wanted}" if wanted else "picture")
                names[field][number], places[field][number] = (
                    member.name,
                    (member.offset_data, member.size),
                )
            for wanted, column in values.items():
                found = [member for extension, member in own if extension == wanted]
                # Whether labels are missing shows only from all the shards.
                if found or wanted in choice.fields:
                    column[number] = _value(file, _only(found, f".{wanted}"), wanted)
        except ValueError as error:
            reasons.append((number, str(error)))
    arrays = {f"{field} places": own for field, own in places.items()}
    for field, listed in names.items():
        text = "\0".join([*(name.replace("\0", "") for name in listed), ""])
        arrays[f"{field} names"] = np.frombuffer(os.fsencode(text), np.uint8)
    if choice.label == "cls" and all(own is not None and abs(own) < 2**63 for own in values["cls"]):
        arrays["classes"] = np.array(values.pop("cls"), np.int64)
    return Index(stamp, arrays, values, reasons, damage)


def shard_stamp(path: str) -> Stamp:
    try:
        return stamp_of(path)
    except UnusableFileError:
        if os.path.isfile(path):  # an empty one, which `_headers` reports as cut
            return 0, 0
        raise ValueError(
            f"{printable(path)} is not a regular file, so it cannot be read in any order."
        ) from None


def remembered(stamps: Mapping[str, Stamp], choice: Choice) -> dict[str, Index]:
    """By path, of the shards that have kept their size and their time."""
    found = recall_arrays([((path, choice), stamp) for path, stamp in stamps.items()])
    pairs = zip(stamps.items(), found, strict=True)
    return {path: Index(stamp, own[0], *own[1]) for (path, stamp), own in pairs if own}


def index_of(path: str, choice: Choice) -> Index:
    stamp = shard_stamp(path)
    # Another process may just have read it.
    if found := remembered({path: stamp}, choice):
        return found[path]
    with open(path, "rb", buffering=0) as file:
        index = _read(file, path, stamp, choice)  # type: ignore[arg-type]
    remember_arrays((path, choice), stamp, index.arrays, index[2:])
    return index
