"""Numba kernels on DALI's thread pool."""

from dataclasses import dataclass
from typing import Any

from nvidia.dali import types
from nvidia.dali.data_node import DataNode

from ..._arguments import data_type, text
from ..._call import Call
from ..._types import DataType


@dataclass(frozen=True)
class NumbaBackend:
    """The Numba backend, with the type and layout of its input. Any other input is an error.

    ``layout=""`` stands for data with no layout, of any rank.
    """

    dtype: DataType = types.UINT8
    layout: str | None = "HWC"

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", data_type("dtype", self.dtype))
        object.__setattr__(self, "layout", text("layout", self.layout or ""))

    def run(
        self, x: DataNode, call: Call, common: dict[str, Any]
    ) -> DataNode | tuple[DataNode, ...]:
        # Importing Numba takes a second, which the other backends' users should not pay.
        from .graph import Graph
        from .operators import OPERATORS

        return OPERATORS[call](Graph(x, call, self.dtype, self.layout or "", common), call)
