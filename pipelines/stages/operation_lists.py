"""What the stages have in common that give each image its own list of operations."""

from collections.abc import Sequence

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from ..sources.fields import MASK
from .compiled import CompiledStage
from .draws import looked_up
from .pixel_operations import OPERATIONS, is_warp, moved, moved_by_pillow, retouched
from .stage import DataSpec, ExactStage, Samples
from .voxels import Fill, fills_of

MOST_OPERATIONS = 100
# The hundreds of a warp's number. None rounds as torchvision does on tensors, and the rest are
# Pillow's.
_FILTERS = (None, "nearest", "bilinear", "bicubic")


def number_of(name: str, interpolation: str | None) -> int:
    return OPERATIONS.index(name) + 100 * _FILTERS.index(interpolation) * is_warp(name)


def operations_at(
    positions: DataNode, names: Sequence[str], interpolation: str | None = None
) -> DataNode:
    return looked_up(positions, [number_of(name, interpolation) for name in names], types.INT32)


def levels_of(fill: Fill | None) -> list[int]:
    values = fills_of(0 if fill is None else fill)
    if len(values) not in (1, 3) or not set(values) <= set(range(256)):
        raise ValueError(f"`fill` is {fill!r}; expected a level from 0 to 255, or three.")
    return list(map(int, values))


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

    def _levels(self) -> list[int]:
        return levels_of(getattr(self, "fill", None))

    def _by_plugin(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        """A sample is left alone where the draws have `skips`, and that is not 0."""
        inputs = (drawn[name] for name in ("operations", "amounts", "skips") if name in drawn)
        return fn.plugin.norm_stages.retouch(x, *inputs, mask_fill=spec.fill, fill=self._levels())

    def _after(self, x: np.ndarray, number: int, amount: float, spec: DataSpec) -> np.ndarray:
        interpolation, operation = _FILTERS[number // 100], OPERATIONS[number % 100]
        if spec.role == MASK and interpolation:
            return moved_by_pillow(x, operation, amount, "nearest", [spec.fill])
        if spec.role == MASK:
            return moved(x, operation, amount, spec.fill)
        if interpolation:
            return moved_by_pillow(x, operation, amount, interpolation, self._levels())
        return retouched(x, operation, amount)

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        results = []
        for x, numbers, amounts in zip(samples, drawn["operations"], drawn["amounts"], strict=True):
            y = np.atleast_3d(x)
            for number, amount in zip(numbers, amounts.tolist(), strict=True):
                y = self._after(y, int(number), amount, spec)
            results.append(y.reshape(x.shape))
        return results
