"""Looks at one sample in Python, and keeps the scan true of files that it did not see or change."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dali_norm._formats import UnusableFileError, reading
from dali_norm._formats.reading import FileInfo, Stamp, Stored

from ..sources.fields import IMAGE, MASK
from ..sources.masks import Turn
from ..sources.protocol import Fetched, present
from ..sources.requests import REQUEST, form_of, point_at, request_for, set_nodata
from ..sources.scan import examine, usable, whose
from ..sources.source import Source
from ..stages.array_decoders import ValueDecoding
from ..stages.decoders import Decoding
from ..stages.stage import DataSpec
from ..terminal import printable
from .native import Decompression
from .routes import Route, Routes

# After so many changed files, all are likely to be copies, as on a node's own disk.
_MANY_CHANGES = 4


class Part(NamedTuple):
    """One field of a sample, ready for the graph."""

    request: np.ndarray
    route: int
    memory: np.ndarray  # that the request points to. From Python's decoder, the values


class SampleReader:
    """It takes rows, may run on several threads, and raises `UnusableFileError` for a bad file.

    `decoder` is the recipe's, if it has one, and `image` describes its input. `mask_axes` are those
    of a stored image that its mask has.
    """

    def __init__(
        self,
        source: Source,
        routes: Mapping[str, Routes],
        decoder: Decoding | None,
        image: DataSpec,
        mask_axes: Sequence[int],
    ) -> None:
        self._source, self._rules, self._decoder, self._image = source, source.rules, decoder, image
        self.routes, self.mask_axes = routes, mask_axes
        self._nodata = decoder.fixed_nodata if isinstance(decoder, ValueDecoding) else None

    def requests(self, field: str, rows: np.ndarray) -> np.ndarray:
        """But for their `file`."""
        requests = self._source.scan[field].requests(rows)
        if self._nodata is not None and field != MASK:
            set_nodata(requests, self._nodata)
        return requests

    def sample(self, row: int, files: Fetched | None = None) -> dict[str, Part]:
        parts, files = {}, files or self._source.fetch(list(self.routes), [row])[0]
        for field in self.routes:
            try:
                parts[field] = self._part(field, row, present(files[field]))
            except UnusableFileError as error:
                self._source.scan[IMAGE].stamps[row] = 0
                raise UnusableFileError(f"{whose(self._source, field, row)}{error}") from error
        return parts

    def _part(self, field: str, row: int, file: Stored) -> Part:
        rows = np.array([row])
        self._record(field, row, file)
        request = self.requests(field, rows)
        (route,) = self.routes[field].of(request, rows)
        memory = point_at(request, file)
        if route == Route.COMPRESSED:
            (work := Decompression([(request, np.zeros(1, int))], [])).run()
            if not work.failures():
                return Part(request, Route.VALUES, work.buffer)
            self._suspect(field, [row])
            return self._part(field, row, file)
        if route != Route.PYTHON:
            return Part(request, route, memory)
        if field == MASK:
            values = self.mask(row, file).astype(self.routes[MASK].dtype)
        else:
            assert self._decoder is not None
            with reading.opened(file, self._rules.max_pixels) as format:
                values = self._decoder.values_of(format, self._image)
            values = self._turn(field, row, self._source.scan[field].info(row)).of(values)
        values = np.ascontiguousarray(values)
        return Part(request_for(values), Route.VALUES, values)

    def mask(self, row: int, file: Stored | None = None) -> np.ndarray:
        """Its ids, lying on the image as both were last seen."""
        ids = reading.read(file or self._source.stored(MASK, row), *self._rules.question(MASK))
        return self._turn(MASK, row, self._source.scan[MASK].info(row)).of(ids)

    def _turn(self, field: str, row: int, own: FileInfo | None) -> Turn:
        image = self._source.scan[IMAGE].info(row)
        assert image is not None and own is not None
        turn = self._rules.turn(field, image, own) or Turn()
        shape = turn.shape_of(own.shape)
        if field == MASK and shape != tuple(image.shape[n] for n in self.mask_axes):
            raise ValueError(
                f"{printable(self._source.key(IMAGE, row))} has shape {image.shape} and its mask "
                f"{shape}, so its channels are not where the layout has them; name its axes, "
                "as in DecodeArray('DHWC')."
            )
        return turn

    def _record(self, field: str, row: int, file: Stored) -> None:
        """The file as it is now. After that it is safe to decode on its route."""
        scan = self._source.scan[field]
        stamp, info = reading.stamp_of(file), scan.info(row)
        if info is None or scan.stamp(row) != stamp:
            info, stamp = self._looked_at(field, row, file, stamp)
            for other in (
                self.routes.keys() - {IMAGE} if field == IMAGE and info != scan.info(row) else ()
            ):
                self._source.scan[other].stamps[row] = 0  # it may no longer lie on the image
        scan.record(row, info, stamp, None if field == IMAGE else self._turn(field, row, info))

    def _looked_at(
        self, field: str, row: int, file: Stored, stamp: Stamp
    ) -> tuple[FileInfo, Stamp]:
        contents, question = self._source.contents, self._rules.question(field)
        is_suspect = row in self._source.scan[field].suspects
        # Python's decoders get only what a worker process has survived.
        info = None if is_suspect or field != IMAGE else reading.plain_info(file, *question[:2])
        if (
            info is None
            or info.dtype not in contents.dtypes
            or self._needs_python(info, row)
            or self._may_hide_nan(info)
        ):
            ((answer, stamp),) = examine([file], question)
            info = usable(answer)
        decoder = None if field == MASK else self._decoder
        if reason := contents.misfit(field, info) or (
            decoder and decoder.misfit(info, self._image)
        ):
            raise UnusableFileError(reason)
        return info._replace(dali_decodes=False, packing=None) if is_suspect else info, stamp

    def _may_hide_nan(self, image: FileInfo) -> bool:
        return image.dtype.startswith("float") and not self._image.encoded.has_nan

    def _needs_python(self, image: FileInfo, row: int) -> bool:
        request = np.frombuffer(form_of(image), REQUEST)
        return self.routes[IMAGE].of(request, np.array([row]))[0] == Route.PYTHON

    def _suspect(self, field: str, rows: Sequence[int]) -> None:
        scan = self._source.scan[field]
        scan.suspects.update(rows)
        scan.stamps[list(rows)] = 0

    def reconsider(self, rows: Sequence[int], failed_on_a_file: bool) -> bool:
        """After a batch has failed, leaves its bad files to Python. Returns whether it has any."""
        found = [self._doubt_changed(field, rows) for field in self.routes]
        if any(found) or not failed_on_a_file:
            return any(found)
        # The graph does not say which sample it cannot decode.
        is_new = any(
            not self._source.scan[field].suspects.issuperset(rows) for field in self.routes
        )
        for field in self.routes:
            self._suspect(field, rows)
        return is_new

    def _doubt_changed(self, field: str, rows: Sequence[int]) -> bool:
        scan, suspects, changed = self._source.scan[field], [], []
        files = [own[field] for own in self._source.fetch([field], rows)]
        for row, (answer, stamp) in zip(
            rows, examine(files, self._rules.question(field)), strict=True
        ):
            if not isinstance(answer, FileInfo):
                suspects.append(row)
            elif scan.stamp(row) not in (stamp, (0, 0)):
                changed.append(row)
        self._suspect(field, suspects)
        scan.stamps[changed] = 0
        scan.changes += len(changed)
        if scan.changes >= _MANY_CHANGES:  # a look at each costs less than a restart for each
            scan.stamps[:], scan.changes = 0, 0
        return bool(suspects or changed)
