"""What some samples' files hold, taken together. A graph is built for that."""

import math
from collections.abc import Mapping

import numpy as np
from nvidia.dali import types

from dali_norm._formats.reading import FileInfo

from ..terminal import printable
from .axes import Axes, axes_of
from .fields import IMAGE, MASK
from .kinds import ARRAYS, IMAGES, Kind, Shape
from .protocol import Storage
from .sampling import spread
from .scan import ScanResult

_SOME_FILES = 256


def flattened(dtype: str) -> str:
    return (
        f"its {dtype} values lose their detail as float32, which the operators work in; subtract "
        "their offset before saving them"
    )


def _shape_pairs(scan: Mapping[str, ScanResult], rows: np.ndarray) -> list[tuple[Shape, Shape]]:
    """Of an image and its mask."""
    pairs = ((scan[IMAGE].info(row), scan[MASK].info(row)) for row in rows if MASK in scan)
    return list({(image.shape, mask.shape) for image, mask in pairs if image and mask})


class Contents:
    """Each dictionary has an example file of each thing that the scan saw.

    Unless it `is_whole`, other files may hold anything.
    """

    def __init__(
        self,
        storage: Storage,
        scan: Mapping[str, ScanResult],
        rows: np.ndarray,
        kind: Kind,
        is_whole: bool = True,
    ) -> None:
        def examples(field: str) -> list[tuple[FileInfo, str]]:
            found = scan[field].examples(rows) if field in scan else {}
            return [(info, storage.key(field, row)) for info, row in reversed(found.items())]

        by_field = {field: examples(field) for field in scan if field != MASK}
        images, masks = [pair for own in by_field.values() for pair in own], examples(MASK)
        self.is_whole = is_whole
        # Photos come in too many sizes to keep one of each.
        self.files = {
            info: key for info, key in images if kind is not IMAGES or info.nodata is not None
        }
        self.axes = Axes() if kind is not ARRAYS else axes_of(self.files, _shape_pairs(scan, rows))
        self.dtypes = {info.dtype: key for info, key in images}
        self.ranks = {len(info.shape): key for info, key in images}
        self.channels = {
            field: {info.channels: key for info, key in own if info.channels is not None}
            for field, own in by_field.items()
        }
        self.mask_ranks = {len(info.shape): key for info, key in masks}
        id_types = (np.dtype(info.dtype) for info, _ in masks if is_whole)
        self.mask_dtype = max(id_types, default=np.dtype("int32"))
        self.dtype = kind.dtype_for(set(self.dtypes))
        self.needs_numpy = not all(info.dali_decodes for info, _ in images)
        self.decodings = {info.decoding for info, _ in images}
        some = (scan[IMAGE].info(rows[index]) for index in spread(len(rows), _SOME_FILES))
        self.typical = list(filter(None, some)) or [info for info, _ in images]
        shapes = (info.shape for info, _ in images)
        self.thinnest = max(shapes, key=lambda own: max(own[:2]) / min(own[:2]), default=())
        most_values = max((math.prod(info.shape) for info, _ in images), default=1)
        self.most_pixels = -(-most_values * len(by_field) // kind.values_per_pixel)

    def refuse_mixtures(self) -> None:
        for what, examples in (
            ("arrays differ in their number of axes", self.ranks),
            *(("files differ in their number of bands", own) for own in self.channels.values()),
            ("masks differ in their number of axes", self.mask_ranks),
        ):
            if len(examples) > 1:
                listed = sorted(f"{printable(file)} has {n}" for n, file in examples.items())
                raise ValueError(f"The {what}: {', '.join(listed)}.")

    def misfit(self, field: str, info: FileInfo) -> str | None:
        """Why a file that the scan did not see cannot join the others, if so."""
        rank = min(self.mask_ranks if field == MASK else self.ranks)
        if len(info.shape) != rank:
            return f"{len(info.shape)} axes, but the others have {rank}"
        if field == MASK and np.dtype(info.dtype) > self.mask_dtype:
            return (
                f"its ids need {info.dtype}, but those of all the others fit in {self.mask_dtype}"
            )
        if (channels := self.channels.get(field)) and info.channels not in (None, *channels):
            return f"{info.channels} bands, but the others have {min(channels)}"
        return flattened(info.dtype) if info.loses_detail and self.dtype == types.FLOAT else None
