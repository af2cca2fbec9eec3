"""Where each pixel of an output comes from, and the stages that are such a map.

A map is drawn once for a sample, and applied to each of its fields. The field's role chooses the
filter and the fill. Maps compose, which is all that fusing geometric stages takes.
"""

import enum
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

import dali_norm as dn

from ..arguments import MOST_PIXELS
from ..sources.fields import IMAGE, MASK
from .nodata import around_nodata, as_plain_floats
from .refusals import refused_unless
from .stage import DataSpec, Stage

RESAMPLE_LAYOUTS = ("HWC", "CHW", "HW")
# By torchvision's and NumPy's names, DALI's.
PADDING_MODES = {
    "constant": "pad",
    "edge": "edge",
    "reflect": "reflect_101",
    "symmetric": "reflect_1001",
}
Sides: TypeAlias = DataNode | list[int]


class Move(enum.IntEnum):
    """What one `resample` can do, in its order. Only a window may overhang its input."""

    REGION = enum.auto()
    RESIZE = enum.auto()
    WINDOW = enum.auto()
    MIRROR = enum.auto()
    NORMALIZE = enum.auto()


def joined(first: Sequence[Move], second: Sequence[Move]) -> list[Move] | None:
    """The moves of `SpatialMap.then`, or None if no one map makes both."""
    second = [Move.WINDOW] if first and list(second) == [Move.REGION] else second
    return [*first, *second] if second and not (first and first[-1] >= second[0]) else None


def breaks_ties_apart(spec: DataSpec, interpolation: str) -> bool:
    """Pillow's nearest picks other pixels of uint16 than of a mask, so it is resized as int16."""
    return spec.dtype == types.UINT16 and interpolation == "nearest"


class Extents(NamedTuple):
    """A sample's shape, which is known even where a fusion never computes the sample.

    A stage that needs it is also told where the mask's `foreground` lies.
    """

    node: DataNode
    layout: str
    foreground: DataNode | None = None

    def of(self, axes: str) -> DataNode:
        if (first := self.layout.find(axes)) < 0:
            return fn.stack(*(self.node[self.layout.index(axis)] for axis in axes))
        return self.node if axes == self.layout else self.node[first : first + len(axes)]


class Box(NamedTuple):
    """Along the last of D, H and W. `colour` is an image's fill, with one or a value a channel."""

    start: DataNode
    shape: Sides
    axes: str = "HW"
    colour: Sequence[float] = (0,)
    padding_mode: str = "constant"

    def fill(self, spec: DataSpec) -> list[float]:
        return list(self.colour) if spec.role == IMAGE else [spec.fill]

    def cut_from(self, x: DataNode, spec: DataSpec) -> DataNode:
        return fn.slice(
            x,
            start=fn.cast(self.start, dtype=types.INT32),
            shape=self.shape,
            axes=[spec.layout.index(axis) for axis in self.axes],
            out_of_bounds_policy=PADDING_MODES[self.padding_mode],
            fill_values=self.fill(spec),
        )


class Mirror(NamedTuple):
    axis: str
    flags: DataNode

    def applied_to(self, x: DataNode, spec: DataSpec) -> DataNode:
        if self.axis not in spec.layout:  # a mask seldom has channels
            return x
        axis, rank = spec.layout.index(self.axis), len(spec.layout)
        # On the GPU `fn.flip` cannot launch over 65,535 planes. On the CPU a negative step is
        # wrong for a sample that DALI splits among its threads.
        if x.device == "gpu":
            return x[(*[slice(None)] * axis, slice(None, None, 1 - 2 * self.flags))]
        # `fn.flip` takes only some layouts, so the axes before and after become one each. It
        # refuses float16, and pixels of over 128 bytes.
        bits, after = types.UINT16 if spec.dtype == types.FLOAT16 else spec.dtype, axis + 1
        bare = fn.reinterpret(x, dtype=bits, rel_shape=[1] * rank, layout="")
        framed = fn.expand_dims(bare, axes=[0, rank + 1])
        framed = fn.reshape(framed, rel_shape=[1] * (after + 1) + [-1])
        three = {"src_dims": [0, after, after + 1], "rel_shape": [-1, 1, 1]}
        if after == rank or (spec.layout[after:] == "C" and spec.channels in (1, 3)):
            y = fn.flip(fn.reshape(framed, layout="HWC", **three), horizontal=self.flags)
        else:
            y = fn.flip(
                fn.reshape(framed, layout="CHW", **three), horizontal=0, vertical=self.flags
            )
        shape = x.shape(dtype=types.INT32)
        return fn.reinterpret(y, dtype=spec.dtype, shape=shape, layout=spec.layout)


@dataclass(frozen=True, eq=False)
class SpatialMap:
    """A region of the input, resized, seen through a window, and mirrored. Each may be missing."""

    region: Box | None = None
    size: Sides | None = None
    interpolation: str = "bilinear"
    window: Box | None = None
    mirror: Mirror | None = None

    def then(self, other: "SpatialMap") -> "SpatialMap":
        """Both in one, given that their moves are `joined`."""
        if self.region is None and self.size is None and self.window is None and not self.mirror:
            return other
        if other.size is not None:
            return replace(other, region=self.region)
        return replace(
            self,
            window=self.window or other.window or other.region,
            mirror=self.mirror or other.mirror,
        )

    @property
    def box(self) -> Box:
        """Of a map that only crops."""
        box = self.region or self.window
        assert box is not None
        return box

    def _sides(self) -> Sides | None:
        """Before the window."""
        return self.region.shape if self.size is None and self.region else self.size

    def extents(self, of_input: Extents) -> Extents:
        sides = self.window.shape if self.window else self._sides()
        if isinstance(sides, list):
            sides = types.Constant(np.array(sides, np.int32), dtype=types.INT64, device="cpu")
        return of_input if sides is None else Extents(sides, "HW")

    def applied_to(self, x: DataNode, spec: DataSpec) -> DataNode:
        if self.size is not None:
            if self.window is None or len(set(self.window.fill(spec))) == 1:
                return self.resampled(x, spec)
            x = replace(self, window=None, mirror=None).resampled(x, spec)
        elif self.region:
            x = self.region.cut_from(x, spec)
        x = self.window.cut_from(x, spec) if self.window else x
        return self.mirror.applied_to(x, spec) if self.mirror else x

    def resampled(self, x: DataNode, spec: DataSpec, **normalization: Any) -> DataNode:
        """By one operator, which mirrors only W, and has one fill for all channels."""
        if spec.role == IMAGE and self.size is not None and not normalization:
            if spec.has_nodata and self.interpolation != "nearest":
                filtered = functools.partial(self.resampled, spec=as_plain_floats(spec))
                nearest = replace(self, interpolation="nearest").resampled(x, spec)
                return around_nodata(x, spec, filtered, nearest, self.interpolation)
            if breaks_ties_apart(spec, self.interpolation):
                signed = self.resampled(
                    fn.reinterpret(x, dtype=types.INT16), replace(spec, dtype=types.INT16)
                )
                return fn.reinterpret(signed, dtype=spec.dtype)
        size, keywords = self._sides(), normalization
        if isinstance(self.size, DataNode) and not self.window:
            reason = (
                f"A resize would make an image of over {MOST_PIXELS:,} pixels. With a crop right "
                "after it only the crop is made, except by check."
            )
            size = refused_unless(self.size[0] * self.size[1] <= MOST_PIXELS, self.size, reason)
        for name, box in ("roi", self.region), ("window", self.window):
            keywords |= {f"{name}_start": box.start, f"{name}_shape": box.shape} if box else {}
        return dn.resample(
            x,
            size=Extents(x.shape(), spec.layout).of("HW") if size is None else size,
            interpolation="nearest" if spec.role == MASK else self.interpolation,
            fill=self.window.fill(spec)[0] if self.window else 0,
            mirror=self.mirror.flags if self.mirror else False,
            backend=spec.operator_backend,
            **keywords,
        )


class GeometricStage(Stage):
    """A stage that is a spatial map. It sees only a sample's extents, so that it can be fused."""

    def moves(self, spec: DataSpec) -> Sequence[Move]:
        """Those of its map, or none if `resample` cannot make them."""
        raise NotImplementedError

    def draw_for(self, extents: Extents) -> dict[str, DataNode]:
        return {}

    def spatial_map(self, extents: Extents, **drawn: DataNode) -> SpatialMap:
        raise NotImplementedError

    def draw(
        self, x: DataNode, spec: DataSpec, foreground: DataNode | None = None
    ) -> dict[str, DataNode]:
        return self.draw_for(Extents(x.shape(), spec.layout, foreground))

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        return self.spatial_map(Extents(x.shape(), spec.layout), **drawn).applied_to(x, spec)

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        return self if field == MASK else None
