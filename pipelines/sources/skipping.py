"""What happens when a data set has unusable files: a warning, or a refusal with the remedies."""

import collections
import contextlib
import errno
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from ..terminal import printable, warn

# By default a data set is refused if it loses more than both.
_MOST_SKIPPED, _MOST_SKIPPED_SHARE = 2, 0.05
_MOST_SHOWN = 3
_MISSING = os.strerror(errno.ENOENT)
# What differs between two reasons of one kind: a mask's path, and numbers.
_PARTICULARS = re.compile(
    r"(?<=^its (?:mask|file) ).*?: |(?<=^it has no mask ).*|(?<=masks: ).*|[\d.]+"
)


class Skipped(NamedTuple):
    """A file that is left out, and why."""

    path: str
    reason: str


class SkippedFilesWarning(UserWarning):
    """A data set has left out some files."""


def _remedy_for_missing(path: str) -> str:
    if "\\" in path:
        return "replace its backslashes with /"
    folder, name = os.path.split(path)

    def stem(name: str) -> str:
        return os.path.splitext(name.strip())[0].lower()

    with contextlib.suppress(OSError), os.scandir(folder or os.curdir) as entries:
        for entry in entries:
            if entry.name != name and stem(entry.name) in (stem(name), name.lower()):
                return f"there is {entry.name!r}, so correct its name or extension"
    return "correct its path, or `root`"


def _with_remedy(file: Skipped) -> str:
    path, reason = file
    if reason.endswith(_MISSING):
        missing = (
            reason.removesuffix(f": {_MISSING}").removeprefix("its mask ").removeprefix("its file ")
        )
        reason += f"; {_remedy_for_missing(path if reason == _MISSING else missing)}"
    elif ";" not in reason and re.search("damaged|empty file", reason):
        reason += "; replace or remove it"
    return printable(f"{path} ({reason})")


def _counted(count: int) -> str:
    return f"{count:,} {'file is' if count == 1 else 'files are'} unusable"


def first_skipped(skipped: Sequence[Skipped]) -> str:
    listed = [_with_remedy(file) for file in skipped[:_MOST_SHOWN]]
    listed += [f"and {len(skipped) - _MOST_SHOWN:,} more"] * (len(skipped) > _MOST_SHOWN)
    return f"{_counted(len(skipped))}: {', '.join(listed)}."


def commonest_reasons(skipped: Sequence[Skipped]) -> str:
    """Each with its first file and its remedy."""
    groups = collections.defaultdict(list)
    for file in skipped:
        groups[_PARTICULARS.sub("", file.reason)].append(file)
    commonest = sorted(groups.values(), key=len, reverse=True)[:_MOST_SHOWN]
    listed = [
        f"{len(files):,} like " * (len(files) > 1) + _with_remedy(files[0]) for files in commonest
    ]
    rest = len(skipped) - sum(map(len, commonest))
    listed += [f"and {rest:,} more"] * (rest > 0)
    return f"{_counted(len(skipped))}: {', '.join(listed)}."


def refuse_or_warn(
    skipped: Sequence[Skipped], kept: int, lost_classes: Sequence[str], strict: bool | None
) -> None:
    if not skipped:
        return
    if strict:
        raise ValueError(f"Refused in strict mode: {commonest_reasons(skipped)}")
    total, problem = len(skipped) + kept, None
    if lost_classes:
        others = f" and {len(lost_classes) - 1} more" * (len(lost_classes) > 1)
        problem = f"Nothing would be left of the class {lost_classes[0]!r}{others}"
    elif len(skipped) > max(_MOST_SKIPPED, _MOST_SKIPPED_SHARE * total):
        problem = f"Only {kept:,} of {total:,} samples would be left"
    if problem and strict is None:
        raise ValueError(
            f"{problem}. {commonest_reasons(skipped)} With strict=False they are left out."
        )
    warn(f"Skipping: {first_skipped(skipped)}", SkippedFilesWarning)
