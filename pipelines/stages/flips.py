"""The stage that mirrors."""

from dataclasses import dataclass

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from .arguments import require_probability
from .draws import coin_flip
from .resampling import Resampling
from .stage import MASK, DataSpec, MovingStage, Samples, Stage


def _flipped_on_cpu(x: DataNode, spec: DataSpec, axis: int, flip: DataNode) -> DataNode:
    """`fn.flip` takes only some layouts, so the axes before and after `axis` become one each.

    It refuses float16, and pixels of over 128 bytes.
    """
    rank, after = len(spec.layout), spec.layout[axis + 1 :]
    bits = types.UINT16 if spec.dtype == types.FLOAT16 else spec.dtype
    bare = fn.reinterpret(x, dtype=bits, rel_shape=[1] * rank, layout="")
    framed = fn.reshape(fn.expand_dims(bare, axes=[0, rank + 1]), rel_shape=[1] * (axis + 2) + [-1])
    three = {"src_dims": [0, axis + 1, axis + 2], "rel_shape": [-1, 1, 1]}
    if not after or (after == "C" and spec.channels in (1, 3)):
        y = fn.flip(fn.reshape(framed, layout="HWC", **three), horizontal=flip)
    else:
        y = fn.flip(fn.reshape(framed, layout="CHW", **three), horizontal=0, vertical=flip)
    return fn.reinterpret(y, dtype=spec.dtype, shape=x.shape(dtype=types.INT32), layout=spec.layout)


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
        # On the CPU a negative step is wrong for a sample that DALI splits among its threads.
        if x.device == "cpu":
            return _flipped_on_cpu(x, spec, axis, drawn["flip"])
        # On the GPU `fn.flip` cannot launch over 65,535 planes.
        return x[(*[slice(None)] * axis, slice(None, None, 1 - 2 * drawn["flip"]))]

    def folded(self, run: Resampling, spec: DataSpec, **drawn: DataNode) -> Resampling | None:
        can_join = self.axis == "W" and run.has_room_for("mirror")
        return run.extended(mirror=drawn["flip"]) if can_join else None

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        (axis,) = self._axes(self.axis, spec)
        flips = zip(samples, drawn["flip"], strict=True)
        return [np.flip(x, axis) if flip else x for x, flip in flips]

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        if field != MASK:
            return None
        return _FlipMaskChannels(axis="C") if self.axis == "C" else self


class _FlipMaskChannels(RandomFlip):
    """Only a mask with ids for each channel has that axis."""

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        return super().apply(x, spec, **drawn) if "C" in spec.layout else x

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        return super().reference(samples, spec, **drawn) if "C" in spec.layout else samples
