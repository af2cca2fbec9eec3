"""NIfTI-1 and NIfTI-2, compressed or not, by nibabel."""

import functools
import gzip
import re
from typing import Any

import numpy as np

from .format import MASK_VIEW, Format, StoredMask, UnusableFileError, refuse_unless_numbers
from .packing import Codec, Packing, packing_of

_GZIP = b"\x1f\x8b"


class Nifti(Format):
    signature = re.compile(_GZIP + rb"|.{344}n\+1\0|.{4}n\+2\0", re.DOTALL)

    @functools.cached_property
    def _stream(self) -> Any:
        self.file.seek(0)
        is_compressed = self.file.read(2) == _GZIP
        self.file.seek(0)
        return gzip.GzipFile(fileobj=self.file) if is_compressed else self.file

    @functools.cached_property
    def _volume(self) -> Any:
        import nibabel

        start = self._stream.read(348)
        self._stream.seek(0)
        if b"n+1\0" not in start[344:] and start[4:8] != b"n+2\0":
            raise UnusableFileError("compressed, but not a NIfTI file")
        version = nibabel.Nifti2Image if start[4:8] == b"n+2\0" else nibabel.Nifti1Image
        # A mapped file that shrinks would end the process.
        volume = version.from_file_map(version.make_file_map({"image": self._stream}), mmap=False)
        refuse_unless_numbers(volume.shape, volume.get_data_dtype())
        return volume

    @property
    def extents(self) -> tuple[int, ...]:
        return self._volume.shape

    @property
    def affine(self) -> np.ndarray | None:
        header, affine = self._volume.header, self._volume.affine
        is_given = (header["sform_code"] or header["qform_code"]) and np.isfinite(affine).all()
        return affine if is_given and np.linalg.matrix_rank(affine[:3, :3]) == 3 else None

    @functools.cached_property
    def _values(self) -> np.ndarray:
        values = np.asarray(self._volume.dataobj)
        while self._stream.read(1 << 20):  # gzip verifies its checksum at the end
            pass
        return values

    def packing(self, view: str) -> Packing | None:
        stored, codec = self._volume.dataobj, Codec.RAW if self._stream is self.file else Codec.GZIP
        if (stored.slope, stored.inter) != (1, 0):
            return None
        values = self.mask().values if view == MASK_VIEW else self.array()
        return packing_of(values, self._values, codec, stored.offset)

    def array(self) -> np.ndarray:
        if (values := self._values).ndim <= 3:
            return values
        # A vector for each voxel is stored on the fifth axis, after a fourth of extent 1.
        return np.moveaxis(values.reshape(*values.shape[:3], -1), 3, 0)

    def mask(self) -> StoredMask:
        values = self.array()
        return StoredMask(values[0] if values.ndim == 4 and len(values) == 1 else values)

    def channels(self) -> int | None:
        return int(np.prod(self.extents[3:]))
