"""Errors that depend on the data, raised inside the graph without calling back into Python."""

import re

from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from dali_norm import _dali


def refused_unless(is_fine: DataNode, values: DataNode, reason: str) -> DataNode:
    """Passes on `values`, a vector. DALI has no assertion, so a reshape fails under that name."""
    length = fn.cast(values.shape() + (is_fine == 0), dtype=types.INT32)
    return _dali.named_reshape(values, length, f"<<{reason}>>")


def reason_in(error: Exception) -> str | None:
    found = re.search("operator `[^`]*<<(.*?)>>`", str(error))
    return found[1] if found else None


def with_parsable_headers(encoded: DataNode) -> DataNode:
    """A header that the decoder cannot parse ends the process, but peeking at it fails cleanly.

    The reshape changes nothing, and makes the decoder wait for that.
    """
    whole = fn.cast(fn.peek_image_shape(encoded)[:1] * 0 - 1, dtype=types.INT32)
    return fn.reshape(encoded, shape=whole)
