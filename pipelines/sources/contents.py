"""What some samples' files hold, taken together. A graph is built for that."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from nvidia.dali import types

from dali_norm._formats.reading import FileInfo

from ..terminal import printable
from .axes import Axes, axes_of
from .fields import IMAGE, MASK
from .kinds import ARRAYS, IMAGES, Kind, Shape
from .protocol import Storage
from .sampling import spread
from .scan_result import ScanResult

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
        found = {field: result.examples(rows) for field, result in scan.items()}
        fields = [field for field in scan if field != MASK]

        def examples(trait: Callable[[FileInfo], Any], *fields: str) -> dict[Any, str]:
            """The first file with each value of that trait, other than None."""
            firsts = {
                value: (field, row)
                for field in fields
                for info, row in reversed(found.get(field, {}).items())
                if (value := trait(info)) is not None
            }
            return {value: storage.key(*first) for value, first in firsts.items()}

        images = [own for field in fields for own in reversed(found[field])]
        self.is_whole = is_whole
        # Photos come in too many sizes to keep one of each.
        self.files = examples(
            lambda info: info if kind is not IMAGES or info.nodata is not None else None, *fields
        )
        self.axes = Axes() if kind is not ARRAYS else axes_of(self.files, _shape_pairs(scan, rows))
        self.dtypes = examples(lambda info: info.dtype, *fields)
        self.ranks = examples(lambda info: len(info.shape), *fields)
        self.channels = {field: examples(lambda info: info.channels, field) for field in fields}
        self.mask_ranks = examples(lambda info: len(info.shape), MASK)
        id_types = (np.dtype(info.dtype) for info in found.get(MASK, ()) if is_whole)
        self.mask_dtype = max(id_types, default=np.dtype("int32"))
        self.dtype = kind.dtype_for(set(self.dtypes))
        self.needs_numpy = not all(info.dali_decodes for info in images)
        self.decodings = {info.decoding for info in images}
        some = (scan[IMAGE].info(rows[index]) for index in spread(len(rows), _SOME_FILES))
        self.typical = list(filter(None, some)) or images
        shapes = (info.shape for info in images)
        self.thinnest = max(shapes, key=lambda own: max(own[:2]) / min(own[:2]), default=())
        most_values = max((math.prod(info.shape) for info in images), default=1)
        self.most_pixels = -(-most_values * len(fields) // kind.values_per_pixel)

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
