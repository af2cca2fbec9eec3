"""The stage that renumbers a mask's classes as a Hugging Face processor does."""

from dataclasses import replace

import numpy as np
from nvidia.dali import types
from nvidia.dali.data_node import DataNode

from ..sources.fields import MASK
from .stage import DataSpec, ExactStage, Identity, Samples, Shape, Stage

_IGNORED = 255


class ReduceLabels(Identity):
    """`do_reduce_labels`: the background, 0, becomes 255, and the other classes count from 0."""

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        return _ReduceIds() if field == MASK else None


class _ReduceIds(ExactStage):
    """What is ignored already, as 255 or as a negative id, stays."""

    def output(self, spec: DataSpec) -> DataSpec:
        return replace(spec, dtype=types.INT32)

    def fixed_shape(self, shape: Shape, spec: DataSpec) -> Shape | None:
        return shape

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        return x + (x == 0) * _IGNORED - ((x > 0) & (x != _IGNORED))

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        wide = (x.astype(np.int32) for x in samples)
        return [np.select([x == 0, x == _IGNORED, x < 0], [_IGNORED, x, x], x - 1) for x in wide]
