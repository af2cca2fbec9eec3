"""What the plugin is told of a file: a `Request` of plugin_src/files/request.h."""

import enum
import os
import struct

import numpy as np
from numpy.lib.stride_tricks import as_strided

from dali_norm._arguments import DATA_TYPES
from dali_norm._formats.format import as_stored
from dali_norm._formats.packing import Codec, Packing, distance, stand_in
from dali_norm._formats.reading import FileInfo, Member, Stored
from dali_norm._limits import MAX_RANK

from .masks import Turn

TYPES = [*DATA_TYPES.values(), *map(np.dtype, ("u8", "i8", "f8"))]  # by their codes
REQUEST = np.dtype(
    [
        ("file", "i8"),  # the address of its path, or else of its content
        *((name, "i8") for name in ("place", "folder", "start")),
        ("stamp", "i8", 2),
        # Its form, which many files share.
        *((name, "i8") for name in ("codec", "bytes", "type", "is_swapped", "offset")),
        *((name, "i8", MAX_RANK) for name in ("shape", "strides")),
        *((name, "i8") for name in ("needs_ids", "orientation", "dali_decodes")),
        *((name, "f8") for name in ("slope", "intercept", "nodata")),
    ]
)
NO_FORM = bytes(REQUEST.itemsize)


class Place(enum.IntEnum):
    MEMORY = 0
    FILE = 1
    MEMBER = 2


def as_c_string(text: str) -> np.ndarray:
    return np.frombuffer(os.fsencode(text) + b"\0", np.uint8)


def point_at(request: np.ndarray, file: Stored) -> np.ndarray:
    """Returns the memory that it then points to, for the caller to keep alive."""
    if isinstance(file, Member):
        memory, request["place"], request["start"] = (
            as_c_string(file.path),
            Place.MEMBER,
            file.start,
        )
    elif isinstance(file, str):
        memory, request["place"] = as_c_string(file), Place.FILE
    else:
        memory = np.frombuffer(file, np.uint8)
    request["file"] = memory.ctypes.data
    return memory


def _form(
    packing: Packing, shape: tuple[int, ...], *flags: int, nodata: float | None = None
) -> bytes:
    dtype = np.dtype(packing.dtype)
    words = *[0] * 6, packing.codec, packing.size, TYPES.index(dtype.newbyteorder("="))
    axes = (n for own in (shape, packing.strides) for n in (*own, *[0] * (MAX_RANK - len(own))))
    return struct.pack(
        f"{REQUEST.itemsize // 8 - 3}q3d", *words, not dtype.isnative, packing.offset, *axes,
        *flags, packing.slope, packing.intercept, np.nan if nodata is None else nodata,
    )  # fmt: skip


def form_of(info: FileInfo, turn: Turn | None = None) -> bytes:
    """A request but for the file and its stamp. A `turn` lays it on the sample's first file."""
    packing, shape = info.packing or Packing(Codec.NONE), info.shape
    if turn and turn.order and info.packing:
        stored = as_strided(stand_in((1,), np.dtype(packing.dtype)), shape, packing.strides)
        offset = packing.offset + distance(turned := turn.of(stored), stored)
        packing = packing._replace(offset=offset, strides=turned.strides)
    shape = turn.shape_of(shape) if turn else shape
    return _form(
        packing, shape, turn is not None, info.orientation, info.dali_decodes, nodata=info.nodata
    )


def request_for(values: np.ndarray) -> np.ndarray:
    """Of a dense array, which the caller keeps alive."""
    packing = Packing(Codec.RAW, values.nbytes, values.dtype.str, 0, values.strides)
    request = np.frombuffer(_form(packing, values.shape, False, 1, False), REQUEST).copy()
    request["file"], request["stamp"] = values.ctypes.data, (values.nbytes, 0)
    return request


def set_nodata(requests: np.ndarray, number: float) -> None:
    """In place of the files' own tags."""
    is_scaled = (requests["slope"] != 1) | (requests["intercept"] != 0)
    by_type = np.array([as_stored(number, dtype) for dtype in TYPES])
    requests["nodata"] = np.where(is_scaled, number, by_type[requests["type"]])
