"""What the stages have in common that give each image its own list of operations."""

from collections.abc import Sequence

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from .compiled import CompiledStage
from .draws import looked_up
from .retouches import OPERATIONS, moved, retouched
from .stage import DataSpec, ExactStage, Samples


def operations_at(places: DataNode, names: Sequence[str], backend: str) -> DataNode:
    return looked_up(places, [OPERATIONS.index(name) for name in names], backend, types.INT32)


class Retouching(CompiledStage, ExactStage):
    """A subclass draws `operations`, by their numbers, and an item of `amounts` for each."""

    def output(self, spec: DataSpec) -> DataSpec:
        if spec.dtype != types.UINT8 or spec.layout not in ("HWC", "HW"):
            raise ValueError(
                f"Stage {self.name} is given {spec.numpy_dtype} in layout {spec.layout!r}; "
                "expected uint8 in 'HWC' or 'HW'. Put it after Decode(bits=8), and before any "
                "normalization."
            )
        return spec

    def _by_plugin(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        return fn.plugin.norm_stages.retouch(
            x, drawn["operations"], drawn["amounts"], mask_fill=spec.padding
        )

    def _after(self, x: np.ndarray, operation: str, amount: float, spec: DataSpec) -> np.ndarray:
        return retouched(x, operation, amount)

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        results = []
        for x, numbers, amounts in zip(samples, drawn["operations"], drawn["amounts"], strict=True):
            y = np.atleast_3d(x)
            for number, amount in zip(numbers, amounts.tolist(), strict=True):
                y = self._after(y, OPERATIONS[number], amount, spec)
            results.append(y.reshape(x.shape))
        return results


class WarpMask(Retouching):
    def output(self, spec: DataSpec) -> DataSpec:
        return spec

    def _after(self, x: np.ndarray, operation: str, amount: float, spec: DataSpec) -> np.ndarray:
        return moved(x, operation, amount, spec.padding)
