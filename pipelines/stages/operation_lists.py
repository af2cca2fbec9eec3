"""What the stages have in common that give each image its own list of operations."""

from collections.abc import Sequence

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from ..sources.fields import MASK
from .compiled import CompiledStage
from .draws import looked_up
from .pixel_operations import OPERATIONS, moved, retouched
from .stage import DataSpec, ExactStage, Samples


def operations_at(positions: DataNode, names: Sequence[str]) -> DataNode:
    return looked_up(positions, [OPERATIONS.index(name) for name in names], types.INT32)


class OperationList(CompiledStage, ExactStage):
    """A subclass draws `operations`, by their numbers, and an item of `amounts` for each.

    A mask gets only the warps.
    """

    def output(self, spec: DataSpec) -> DataSpec:
        if spec.role != MASK and (spec.dtype != types.UINT8 or spec.layout not in ("HWC", "HW")):
            raise ValueError(
                f"Stage {self.name} is given {spec.numpy_dtype} in layout {spec.layout!r}; "
                "expected uint8 in 'HWC' or 'HW'. Put it after Decode(bits=8), and before any "
                "normalization."
            )
        return spec

    def _by_plugin(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        return fn.plugin.norm_stages.retouch(
            x, drawn["operations"], drawn["amounts"], mask_fill=spec.fill
        )

    def _after(self, x: np.ndarray, operation: str, amount: float, spec: DataSpec) -> np.ndarray:
        if spec.role == MASK:
            return moved(x, operation, amount, spec.fill)
        return retouched(x, operation, amount)

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        results = []
        for x, numbers, amounts in zip(samples, drawn["operations"], drawn["amounts"], strict=True):
            y = np.atleast_3d(x)
            for number, amount in zip(numbers, amounts.tolist(), strict=True):
                y = self._after(y, OPERATIONS[number], amount, spec)
            results.append(y.reshape(x.shape))
        return results
