"""Reads one sample, and keeps the scan true of files that it did not see or that change."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dali_norm._formats import UnusableFileError, reading
from dali_norm._formats.reading import FileInfo, Stored

from ..sources.fields import IMAGE, MASK
from ..sources.masks import turn_onto
from ..sources.scan import examine, usable
from ..sources.source import Source
from ..terminal import printable

# After so many changed files, all are likely to be copies, as on a node's own disk.
_MANY_CHANGES = 4


class Sample(NamedTuple):
    """What the threads have ready. DALI reads and decodes the rest, or the cache has it."""

    content: bytes = b""  # of an image that has no path
    values: np.ndarray | None = None  # of an image that DALI cannot decode
    mask: np.ndarray | None = None


class SampleReader:
    """It takes rows, may run on several threads, and raises `UnusableFileError` for a bad file.

    `convert` gives decoded values the graph's type; without it no image is decoded. `mask_axes`
    are those of an image that its mask has; without them no mask is read.
    """

    def __init__(
        self,
        source: Source,
        convert: Callable[[np.ndarray], np.ndarray] | None,
        mask_axes: Sequence[int] | None,
    ) -> None:
        self._source, self._convert, self._mask_axes = source, convert, mask_axes
        self._images, self._rules = source.scan[IMAGE], source.rules

    def sample(self, row: int, is_cached: bool = False) -> Sample:
        if is_cached:
            return Sample(mask=self._mask_of_cached(row))
        file, values = self._source.stored(IMAGE, row), None
        self._info(IMAGE, row, file)
        if self._convert is not None and not self._images.dali_decodes[row]:
            values = reading.read(file, *self._rules.question(IMAGE))
            values = np.ascontiguousarray(self._convert(values))
        return Sample(file if isinstance(file, bytes) else b"", values, self.mask(row))

    def mask(self, row: int) -> np.ndarray | None:
        """Its ids, lying on the image as that was last seen."""
        image, rules = self._images.infos[row], self._rules
        if self._mask_axes is None or image is None:
            return None
        try:
            file = self._source.stored(MASK, row)
            turn = turn_onto(
                image, self._info(MASK, row, file), rules.kind, rules.masks.orientation
            )
            mask = np.ascontiguousarray(turn.of(reading.read(file, *rules.question(MASK))))
        except UnusableFileError as error:
            raise UnusableFileError(f"its mask {self._source.key(MASK, row)}: {error}") from error
        if mask.shape != tuple(image.shape[axis] for axis in self._mask_axes):
            raise ValueError(
                f"{printable(self._source.key(IMAGE, row))} has shape {image.shape} and its mask "
                f"{mask.shape}, so its channels are not where the layout has them; name its axes, "
                "as in DecodeArray('DHWC')."
            )
        return mask

    def _mask_of_cached(self, row: int) -> np.ndarray | None:
        if self._mask_axes is not None and all(self._has_changed(f, row) for f in (MASK, IMAGE)):
            raise UnusableFileError("it and its mask are newer than the cache, which close() drops")
        return self.mask(row)

    def _has_changed(self, field: str, row: int) -> bool:
        known = self._source.scan[field].stamp(row)
        try:
            return known[0] != 0 and known != reading.stamp_of(self._source.stored(field, row))
        except UnusableFileError:  # it is gone, not replaced
            return False

    def _info(self, field: str, row: int, file: Stored) -> FileInfo:
        """Of the file as it is now. If DALI may not decode it, it is safe to read here."""
        scan, contents = self._source.scan[field], self._source.contents
        stamp, info, question = reading.stamp_of(file), scan.infos[row], self._rules.question(field)
        if info is None or scan.stamp(row) != stamp:
            may_try_dali = field == IMAGE and scan.dali_decodes[row]
            info = reading.plain_info(file, *question[:2]) if may_try_dali else None
            if info is None or info.dtype not in contents.dtypes:
                ((answer, stamp),) = examine([file], question)
                info = usable(answer)._replace(dali_decodes=False)
            if reason := contents.misfit(field, info):
                raise UnusableFileError(reason)
            scan.record(row, info, stamp)
        return info

    def reconsider(self, rows: Sequence[int], dali_failed_on_a_file: bool) -> bool:
        """After a batch has failed, takes its bad files from DALI. Returns whether it has any."""
        scan, suspects, changed = self._images, [], []
        files = [self._source.stored(IMAGE, row) for row in rows]
        for row, (info, stamp) in zip(
            rows, examine(files, self._rules.question(IMAGE)), strict=True
        ):
            if not isinstance(info, FileInfo) or (scan.dali_decodes[row] and not info.dali_decodes):
                suspects.append(row)
            elif scan.dali_decodes[row] and scan.stamp(row) not in (stamp, (0, 0)):
                changed.append(row)
        # DALI does not say which sample it cannot decode.
        if not suspects and not changed and dali_failed_on_a_file:
            suspects = [row for row in rows if scan.dali_decodes[row]]
        scan.dali_decodes[suspects], scan.stamps[suspects + changed] = False, 0
        scan.changes += len(changed)
        if scan.changes >= _MANY_CHANGES:  # a look at each costs less than a restart for each
            scan.stamps[scan.dali_decodes], scan.changes = 0, 0
        return bool(suspects or changed)
