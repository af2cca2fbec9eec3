"""Where a sample's foreground lies, and the stage that crops to it."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from dali_norm.backends.library import has_plugin

from ..arguments import per_spatial_axis
from ..sources.fields import IMAGE, MASK
from ..sources.sampling import spread
from .crops import true_window
from .maps import Box
from .stage import DataSpec, ExactStage, Samples, Shape, Stage, Trace, with_extents
from .voxels import spatial_last, with_axes_together

ROWS_OF_INDICES = DataSpec(types.INT32, "NI")  # a box, or a list of voxels
_LARGEST_MARGIN, _MOST_VOXELS = 1024, 4096
_COPIES = itertools.count()


def _on_the_cpu(x: DataNode, layout: str) -> DataNode:
    """`cpu()` breaks a graph in which DALI merges `x` with a twin. It merges no named operator."""
    if x.device == "cpu":
        return x
    return fn.reshape(x, layout=layout, name=f"for the CPU {next(_COPIES)}").cpu()


def foreground_of(mask: DataNode, spec: DataSpec) -> DataNode:
    """The voxels where it is above 0, or 4,096 that are spread over them."""
    if has_plugin():
        return fn.plugin.norm_stages.foreground_voxels(
            with_axes_together(_on_the_cpu(mask, spec.layout), spec)[0]
        )

    def listed(ids: np.ndarray) -> np.ndarray:
        is_in = spatial_last(ids > 0, spec)
        found = np.flatnonzero(is_in)
        places = np.unravel_index(found[spread(len(found), _MOST_VOXELS)], (1, *is_in.shape))
        return np.array(places[-3:], np.int32).T.copy()

    return fn.python_function(mask, function=listed)


@dataclass(eq=False, repr=False)
class CropToForeground(ExactStage):
    """Keeps the box in which any channel is above 0, as MONAI's `CropForeground`.

    `margin` is added on every side, with zeros past the edge. It may have a number for each spatial
    axis. A sample with no foreground stays whole.

    Example:
        ``Recipe(DecodeArray(), CropToForeground(), Normalize(mask="nonzero"))``
    """

    margin: int | Sequence[int] = 0

    def __post_init__(self) -> None:
        per_spatial_axis("margin", self.margin, 0, _LARGEST_MARGIN)

    def _margins(self, spec: DataSpec) -> np.ndarray:
        return np.array(
            per_spatial_axis("margin", self.margin, 0, _LARGEST_MARGIN, spec.spatial_axes)
        )

    def output(self, spec: DataSpec) -> DataSpec:
        self._axes("HW", spec), self._margins(spec)
        return spec

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        return self if field == MASK else None

    def findings(self) -> Mapping[str, DataSpec]:
        return {"box": ROWS_OF_INDICES}

    def fixed_shape(self, shape: Shape, spec: DataSpec) -> Shape | None:
        sides = np.take(shape, self._axes(spec.spatial_axes, spec)) + 2 * self._margins(spec)
        return with_extents(shape, spec.layout, spec.spatial_axes, sides.tolist())

    def is_costly(self, spec: DataSpec) -> bool:
        return True

    def _true_box(self, x: np.ndarray, spec: DataSpec) -> np.ndarray:
        is_in, margins = spatial_last(x > 0, spec), self._margins(spec)
        axes = range(x.ndim - len(margins), x.ndim)
        if not is_in.any():
            return np.array([0 * margins, np.take(is_in.shape, axes)], np.int32)
        found = [np.flatnonzero(is_in.any(tuple({*range(x.ndim)} - {axis}))) for axis in axes]
        first, last = np.transpose([own[[0, -1]] for own in found])
        return np.array([first - margins, last - first + 1 + 2 * margins], np.int32)

    def draw(self, x: DataNode, spec: DataSpec) -> dict[str, DataNode]:
        if not has_plugin():
            return {"box": fn.python_function(x, function=lambda y: self._true_box(y, spec))}
        x, margins = with_axes_together(x, spec)[0], self._margins(spec).tolist()
        box = fn.plugin.norm_stages.foreground_box(x, margins=margins)
        return {"box": _on_the_cpu(box, ROWS_OF_INDICES.layout)}

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        return Box(drawn["box"][0], drawn["box"][1], spec.spatial_axes).cut_from(x, spec)

    def trace(self, sides: np.ndarray, **drawn: np.ndarray) -> Trace:
        return Trace.of_box(sides, *drawn["box"])

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        boxes = [self._true_box(x, spec) for x in samples] if spec.role == IMAGE else drawn["box"]
        pairs = zip(samples, boxes, strict=True)
        return [true_window(x, spec, spec.spatial_axes, *box.tolist()) for x, box in pairs]
