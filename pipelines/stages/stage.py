"""What a stage is: a piece of DALI graph, with the reference and tolerance that judge it."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from nvidia.dali import types

import dali_norm as dn

Samples = list[np.ndarray]


@dataclass(frozen=True)
class DataSpec:
    """What is known of a stage's input while the graph is built, and how the pipeline runs.

    `value_range` is the scale of the pixels, such as (0, 255), or None where they have none.
    The last three fields describe the files: the type that holds their values, their rank, and
    whether some are arrays that DALI cannot decode itself.
    """

    dtype: Any = types.UINT8
    layout: str = ""
    value_range: tuple[float, float] | None = None
    device: str = "cpu"
    backend: str = "plugin"
    stored_dtype: Any = types.UINT8
    stored_rank: int = 3
    needs_numpy: bool = False

    @property
    def numpy_dtype(self) -> np.dtype:
        return np.dtype(types.to_numpy_type(self.dtype))

    @property
    def operator_backend(self) -> Any:
        """The `backend=` to give a dali_norm operator on this input."""
        return dn.NumbaBackend(self.dtype, self.layout) if self.backend == "numba" else self.backend


class Stage:
    """One step of a recipe. Subclasses define `apply` and `reference`, and the rest as needed."""

    @property
    def name(self) -> str:
        """The class's name in snake case."""
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(self).__name__).lower()

    def draw(self, x: Any, spec: DataSpec) -> dict[str, Any]:
        """The stage's random values, as DataNodes. `apply` and `reference` get them as keywords."""
        return {}

    def apply(self, x: Any, spec: DataSpec, **drawn: Any) -> Any:
        """Adds the stage's operators to the graph, and returns one DataNode."""
        raise NotImplementedError(f"{type(self).__name__} does not define apply().")

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Any) -> Samples:
        """The right output for a batch, given each drawn value as a list with one per sample."""
        raise NotImplementedError(f"{type(self).__name__} does not define reference().")

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> list[Any]:
        """The absolute error allowed in each sample: a number, or an array for its elements."""
        dtype = self.output(spec).numpy_dtype
        return [dn.reference.allowed_error(y, dtype) for y in expected]

    def output(self, spec: DataSpec) -> DataSpec:
        """Describes the output. Define it if the type, layout or scale changes."""
        return spec


class ExactStage(Stage):
    """A stage that only moves values, so that any difference is a fault."""

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> list[Any]:
        return [0] * len(samples)
