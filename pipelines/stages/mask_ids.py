"""The stage that renumbers a mask's classes as a Hugging Face processor does."""

import numpy as np
from nvidia.dali.data_node import DataNode

from ..sources.fields import MASK
from .stage import DataSpec, ExactStage, Identity, Samples, Stage

_IGNORED = 255


class ReduceLabels(Identity):
    """`do_reduce_labels`: the background, 0, becomes 255, and the other classes count from 0."""

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        return _ReduceIds() if field == MASK else None


class _ReduceIds(ExactStage):
    """What is ignored already, as 255 or as a negative id, stays."""

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        return x + (x == 0) * _IGNORED - ((x > 0) & (x != _IGNORED))

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        return [np.select([x == 0, x == _IGNORED, x < 0], [_IGNORED, x, x], x - 1) for x in samples]
