"""NIfTI-1 and NIfTI-2, compressed or not, by nibabel."""

import functools
import gzip
import re
from typing import Any

import numpy as np

from .format import MASK_VIEW, Format, UnusableFileError, refuse_unless_numbers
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
        if not (header["sform_code"] or header["qform_code"]):
            return None
        return affine if np.isfinite(affine).all() else np.zeros((4, 4))

    @property
    def axes(self) -> str:
        return "CDHW" if self.channels() > 1 else "DHW"[-len(self.extents) :]

    @property
    def has_unit_axis(self) -> bool:
        return len(self.extents) > 3 and self.channels() == 1

    @functools.cached_property
    def _stored(self) -> np.ndarray:
        values = np.asarray(self._volume.dataobj.get_unscaled())
        while self._stream.read(1 << 20):  # gzip verifies its checksum at the end
            pass
        return values

    @property
    def _unscaled(self) -> np.ndarray:
        if (values := self._stored).ndim <= 3:
            return values
        # A vector for each voxel is stored on the fifth axis, after a fourth of extent 1.
        channels = np.moveaxis(values.reshape(*values.shape[:3], -1), 3, 0)
        return channels[0] if self.has_unit_axis else channels

    @property
    def _scaling(self) -> tuple[float, float]:
        return float(self._volume.dataobj.slope), float(self._volume.dataobj.inter)

    def packing(self, view: str) -> Packing | None:
        slope, intercept = self._scaling
        if view == MASK_VIEW and (slope, intercept) != (1, 0):
            return None
        codec = Codec.RAW if self._stream is self.file else Codec.GZIP
        found = packing_of(self._unscaled, self._stored, codec, self._volume.dataobj.offset)
        return found and found._replace(slope=slope, intercept=intercept)

    def array(self) -> np.ndarray:
        slope, intercept = self._scaling
        if (slope, intercept) == (1, 0):
            return self._unscaled
        values = np.multiply(self._unscaled, slope, dtype=np.float64)
        return np.add(values, intercept, out=values)

    def channels(self) -> int:
        return int(np.prod(self.extents[3:]))
