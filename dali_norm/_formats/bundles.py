"""Many samples' files in one buffer, so that their reader spends no Python on each."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .format import UnusableFileError
from .reading import Stored, stamp_of


class Bundle(NamedTuple):
    """`starts` and `stamps` are by field, with a row for each sample.

    A file that is no content has a stamp of 0, and is in `others` by its field and its sample.
    """

    data: np.ndarray
    starts: dict[str, np.ndarray]
    stamps: dict[str, np.ndarray]
    others: dict[tuple[str, int], Stored | UnusableFileError]

    def files(self, sample: int) -> dict[str, Stored | UnusableFileError]:
        return {field: self._file(field, sample) for field in self.starts}

    def _file(self, field: str, sample: int) -> Stored | UnusableFileError:
        start, size = self.starts[field][sample], self.stamps[field][sample, 0]
        return self.data[start : start + size].tobytes() if size else self.others[field, sample]


def bundled(
    fields: Iterable[str], samples: Sequence[Mapping[str, Stored | UnusableFileError]]
) -> Bundle:
    contents, starts, stamps, end = list[bytes](), {}, {}, 0
    others: dict[tuple[str, int], Stored | UnusableFileError] = {}
    for field in fields:
        found = []
        for number, sample in enumerate(samples):
            if isinstance(file := sample[field], bytes) and file:
                contents.append(file)
                found.append((end, *stamp_of(file)))
                end += len(file)
            else:
                others[field, number] = file
                found.append((0, 0, 0))
        table = np.array(found, np.int64)
        starts[field], stamps[field] = table[:, 0], table[:, 1:]
    return Bundle(np.frombuffer(b"".join(contents), np.uint8), starts, stamps, others)
