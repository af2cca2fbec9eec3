"""An 8-bit picture that is in memory, as a TIFF file that costs only a copy."""

import functools
import struct

import numpy as np

_START = b"II*\0\x18\0\0\0dali_norm pixels"  # the tags follow, at byte 24
_HEADER_BYTES = 128
_LONG = 4


@functools.lru_cache(1024)
def _header(height: int, width: int, channels: int = 1) -> bytes:
    tags = {
        256: width,
        257: height,
        258: 8,  # bits
        262: 2 if channels == 3 else 1,  # RGB or grey
        273: _HEADER_BYTES,  # where the one strip is
        277: channels,
        278: height,  # its rows
        279: height * width * channels,  # its size
    }
    entries = b"".join(struct.pack("<2H2I", tag, _LONG, 1, value) for tag, value in tags.items())
    return (_START + struct.pack("<H", len(tags)) + entries).ljust(_HEADER_BYTES, b"\0")


def is_plain(pixels: np.ndarray) -> bool:
    """Whether it is grey in HW or RGB in HWC."""
    has_shape = pixels.ndim > 1 and pixels.shape[2:] in ((), (3,))
    return has_shape and pixels.dtype == np.uint8 and 0 < pixels.size < 2**32


def tiff_of(pixels: np.ndarray) -> bytes:
    return _header(*pixels.shape) + np.ascontiguousarray(pixels).data


def decisive_part(content: bytes) -> bytes:
    """What the scan's answer depends on. Any pixels may follow this module's header."""
    return content[:_HEADER_BYTES] if content.startswith(_START) else content
