"""NumPy's .npy."""

import functools
import io
import re
from typing import NamedTuple

import numpy as np
from numpy.lib import format as npy

from .format import Format, UnusableFileError, refuse_unless_numbers
from .packing import Codec, Packing, packing_of, stand_in

# Version 1.0 as NumPy writes it, in C order and in a type that the operators take.
_PLAIN = re.compile(
    rb"\x93NUMPY\x01\x00..\{'descr': '(\|[ui]1|<[uif][24])', 'fortran_order': False, "
    rb"'shape': \([\d, ]+\), \}",
    re.DOTALL,
)


class _Header(NamedTuple):
    values: np.ndarray  # a stand-in
    start: int
    spare: int  # how many bytes follow the values


class Npy(Format):
    signature = re.compile(b"\x93NUMPY")
    plain_view = "array"

    @functools.cached_property
    def _header(self) -> _Header:
        self.file.seek(0)
        is_first = npy.read_magic(self.file) == (1, 0)
        read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, is_fortran, dtype = read(self.file)
        refuse_unless_numbers(shape, dtype)
        start, values = self.file.tell(), stand_in(shape, dtype, "F" if is_fortran else "C")
        return _Header(values, start, self.file.seek(0, io.SEEK_END) - start - values.nbytes)

    @property
    def extents(self) -> tuple[int, ...]:
        return self._header.values.shape

    def plain_form(self) -> tuple[str, int] | None:
        values, _, spare = self._header
        self.file.seek(0)
        is_plain = _PLAIN.match(self.file.read(256)) and not spare
        return (values.dtype.name, values.ndim) if is_plain else None

    def packing(self, view: str) -> Packing | None:
        values, start, _ = self._header
        return packing_of(values, values, Codec.RAW, start)

    def array(self) -> np.ndarray:
        if self._header.spare < 0:
            raise UnusableFileError("damaged: the file is truncated")
        self.file.seek(0)
        values = np.load(self.file)
        return values.astype(np.uint8) if values.dtype == bool else values
