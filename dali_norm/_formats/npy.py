"""NumPy's .npy."""

import functools
import io
import math
import re

import numpy as np
from numpy.lib import format as npy

from .format import Format, UnusableFileError, refuse_unless_numbers

# Version 1.0 as NumPy writes it, in C order and in a type that the operators take.
_PLAIN = re.compile(
    rb"\x93NUMPY\x01\x00..\{'descr': '(\|[ui]1|<[uif][24])', 'fortran_order': False, "
    rb"'shape': \([\d, ]+\), \}",
    re.DOTALL,
)


class Npy(Format):
    signature = re.compile(b"\x93NUMPY")
    plain_view = "array"

    @functools.cached_property
    def _header(self) -> tuple[tuple[int, ...], np.dtype, int]:
        """The shape, the type, and how many bytes follow the values."""
        self.file.seek(0)
        is_first = npy.read_magic(self.file) == (1, 0)
        read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, _, dtype = read(self.file)
        refuse_unless_numbers(shape, dtype)
        end = self.file.tell() + math.prod(shape) * dtype.itemsize
        return shape, dtype, self.file.seek(0, io.SEEK_END) - end

    @property
    def extents(self) -> tuple[int, ...]:
        return self._header[0]

    def plain_form(self) -> tuple[str, int] | None:
        shape, dtype, spare = self._header
        self.file.seek(0)
        return (dtype.name, len(shape)) if _PLAIN.match(self.file.read(256)) and not spare else None

    def array(self) -> np.ndarray:
        if self._header[2] < 0:
            raise UnusableFileError("damaged: the file is truncated")
        self.file.seek(0)
        values = np.load(self.file)
        return values.astype(np.uint8) if values.dtype == bool else values
