"""Errors that depend on the data, raised inside the graph without calling back into Python."""

import re

from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode


def refused_unless(is_fine: DataNode, values: DataNode, reason: str) -> DataNode:
    """Passes on `values`, a vector. DALI has no assertion, so a reshape fails under that name."""
    length = fn.cast(values.shape() + (is_fine == 0), dtype=types.INT32)
    return fn.reshape(values, shape=length, _display_name=f"<<{reason}>>")


def reason_in(error: Exception) -> str | None:
    found = re.search("operator `[^`]*<<(.*?)>>`", str(error))
    return found[1] if found else None
