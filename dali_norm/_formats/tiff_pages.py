"""Which pages of a TIFF hold its image, and whether they are whole.

tifffile gives what it can of a damaged file: the pages that are left, or zeros for the rest.
"""

import logging
import re
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .format import UnusableFileError

_TRUNCATED = "damaged: the file is truncated"
_REDUCED_OR_MASK = 0b101  # in NewSubfileType
# A short strip or tile, or the loss of the description that names the axes.
_DAMAGE = re.compile(r"truncated (strip|tile)|TiffTag 270 .*invalid value offset")


class _DamageLog(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.has_damage, self._thread = False, threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if threading.get_ident() == self._thread and _DAMAGE.search(record.getMessage()):
            self.has_damage = True


@contextmanager
def refusing_damage() -> Iterator[None]:
    """Some damage shows only in tifffile's log."""
    logger, log = logging.getLogger("tifffile"), _DamageLog()
    logger.addHandler(log)
    try:
        yield
    finally:
        logger.removeHandler(log)
    if log.has_damage:
        raise UnusableFileError(_TRUNCATED)


def _sides(series: Any) -> tuple[int, int]:
    return series.keyframe.imagewidth, series.keyframe.imagelength


def _area(series: Any) -> int:
    width, height = _sides(series)
    return width * height


def _is_thumbnail(series: Any, full: Any) -> bool:
    """Not all writers mark one. It is much smaller than the page, or smaller and of its aspect."""
    (width, height), (full_width, full_height) = _sides(series), _sides(full)
    has_its_aspect = abs(width * full_height - height * full_width) <= max(full_width, full_height)
    return 2 * _area(series) <= _area(full) or (
        width < full_width and height < full_height and has_its_aspect
    )


def full_size_series(tiff: Any) -> list[Any]:
    """Thumbnails, overviews and transparency masks are left out. The others must form one array."""
    every = [level for series in tiff.series for level in series.levels]
    unmarked = [series for series in every if not series.keyframe.subfiletype & _REDUCED_OR_MASK]
    full = max(unmarked or every, key=_area)
    parts = [series for series in unmarked if not _is_thumbnail(series, full)] or [full]
    for what, describe in (
        ("size", lambda series: " x ".join(map(str, _sides(series)))),
        ("type", lambda series: f"{series.keyframe.samplesperpixel} x {series.dtype}"),
        ("number in a series", lambda series: str(series.shape)),
    ):
        if len(found := dict.fromkeys(map(describe, parts))) > 1:
            listed = ", ".join(list(found)[:3])
            raise UnusableFileError(f"its pages differ in {what} ({listed}); save them apart")
    # tifffile groups undescribed pages by how they are stored, whatever their order.
    if len(parts) > 1 and full.kind == "generic" and len(full.pages) > 1:
        raise UnusableFileError("its pages differ in their compression or tags; save them alike")
    return parts


def refuse_truncation(tiff: Any, parts: Sequence[Any], stack_size: int) -> None:
    file, link_size = tiff.filehandle, tiff.tiff.offsetsize
    pages = [page for series in parts for page in series.pages]
    file.seek(tiff.pages.next_page_offset)
    (link,) = struct.unpack(tiff.tiff.offsetformat, file.read(link_size).ljust(link_size, b"\0"))
    # The last page links to none. In a lone page some writers leave rubbish there.
    if link >= file.size or (link and stack_size > 1):
        raise UnusableFileError(_TRUNCATED)
    if any(page is None for page in pages):
        raise UnusableFileError("some of its pages are missing, or are in other files")
    promised = (tiff.imagej_metadata or {}).get("images", 1)
    if promised > stack_size * parts[0].keyframe.samplesperpixel or any(
        start + length > file.size
        for page in pages
        for start, length in zip(page.dataoffsets, page.databytecounts, strict=True)
    ):
        raise UnusableFileError(_TRUNCATED)
