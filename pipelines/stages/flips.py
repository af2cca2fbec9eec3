"""The stage that mirrors."""

from dataclasses import dataclass

import numpy as np
from nvidia.dali.data_node import DataNode

from .arguments import require_probability
from .draws import coin_flip
from .resampling import Resampling
from .stage import MASK, DataSpec, MovingStage, Samples


@dataclass
class RandomFlip(MovingStage):
    """Mirrors one axis of any layout, at random.

    Example:
        ``Recipe(DecodeArray(), RandomFlip(axis="D"), RandomFlip(axis="H"), RandomFlip())``
    """

    probability: float = 0.5
    axis: str = "W"

    def __post_init__(self) -> None:
        require_probability("probability", self.probability)
        if not isinstance(self.axis, str) or len(self.axis) != 1:
            raise ValueError(f"`axis` is {self.axis!r}; expected one letter of the layout.")

    def draw(self, x: DataNode, spec: DataSpec) -> dict[str, DataNode]:
        return {"flip": coin_flip(self.probability, spec.backend)}

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        (axis,) = self._axes(self.axis, spec)
        # `fn.flip` takes only some layouts.
        return x[(*[slice(None)] * axis, slice(None, None, 1 - 2 * drawn["flip"]))]

    def folded(self, run: Resampling, spec: DataSpec, **drawn: DataNode) -> Resampling | None:
        can_join = self.axis == "W" and run.has_room_for("mirror")
        return run.extended(mirror=drawn["flip"]) if can_join else None

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        (axis,) = self._axes(self.axis, spec)
        flips = zip(samples, drawn["flip"], strict=True)
        return [np.flip(x, axis) if flip else x for x, flip in flips]

    def for_field(self, field: str, image: DataSpec) -> MovingStage | None:
        return self if field == MASK and self.axis != "C" else None
