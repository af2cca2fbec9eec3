"""A call of `dali_norm.resample` in the making, which a run of stages fills in."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from nvidia.dali import types
from nvidia.dali.data_node import DataNode

import dali_norm as dn

from .stage import DataSpec

LAYOUTS = ("HWC", "CHW", "HW")
# The operator's own order. A stage can join a run only after all that the run already does.
_ORDER = ("roi_start", "size", "window_start", "mirror", "mean")


@dataclass(frozen=True)
class Resampling:
    image: DataNode
    spec: DataSpec
    keywords: dict[str, Any] = field(default_factory=dict)

    def has_room_for(self, keyword: str) -> bool:
        return self.keywords.keys().isdisjoint(_ORDER[_ORDER.index(keyword) :])

    def extended(self, **keywords: object) -> "Resampling":
        return replace(self, keywords=self.keywords | keywords)

    def sides(self) -> DataNode:
        """The result's height and width, which are known without computing it."""
        for name in "window_shape", "size", "roi_shape":
            if isinstance(sides := self.keywords.get(name), DataNode):
                return sides
            if sides is not None:
                return types.Constant(np.array(sides, np.int32), dtype=types.INT64, device="cpu")
        return self.spec.sides_of(self.image)

    def node(self) -> DataNode:
        keywords = dict(self.keywords)
        if "size" not in keywords:
            is_cropped = "roi_shape" in keywords
            keywords["size"] = (
                keywords["roi_shape"] if is_cropped else self.spec.sides_of(self.image)
            )
        return dn.resample(self.image, backend=self.spec.operator_backend, **keywords)
