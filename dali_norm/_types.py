"""The types in the operators' signatures."""

from collections.abc import Sequence
from typing import Literal, Protocol, TypeAlias, TypeVar

from numpy.typing import ArrayLike
from nvidia.dali.data_node import DataNode
from nvidia.dali.types import DALIDataType, ScalarConstant


# Dynamic mode must be imported after the plugin is loaded, so its classes cannot be named here.
class DynamicData(Protocol):
    """A batch or a tensor of DALI's dynamic mode."""

    def evaluate(self) -> object: ...


class DynamicType(Protocol):
    """An element type of DALI's dynamic mode."""

    @property
    def type_id(self) -> DALIDataType: ...


Data = TypeVar("Data", bound=DataNode | list[DataNode] | DynamicData)
DataType: TypeAlias = DALIDataType | DynamicType
Varying: TypeAlias = DataNode | DynamicData  # a value for each sample
Parameter: TypeAlias = ArrayLike | ScalarConstant | Varying
Mask: TypeAlias = Varying | Literal["nonzero", "finite"]
Axes: TypeAlias = int | Sequence[int] | None
Bounds: TypeAlias = tuple[float | None, float | None]
Common: TypeAlias = str | bool | int | Sequence[int] | None  # the values of DALI's own keywords
