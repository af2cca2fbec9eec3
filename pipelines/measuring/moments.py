"""The mean and the spread of each channel: of one sample in the graph, and of many together."""

from collections.abc import Set
from dataclasses import dataclass, field, replace

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

import dali_norm as dn
from dali_norm._varying import finite_flags

from ..sources.fields import MASK
from ..stages.stage import DataSpec, Stage
from ..stages.voxels import transposed
from ..terminal import printable


def _nothing() -> np.ndarray:
    return np.zeros(0)


@dataclass
class Total:
    """Each array is by channel. `squares` is the sum of squared deviations from `mean`."""

    pixels: np.ndarray = field(default_factory=_nothing)
    mean: np.ndarray = field(default_factory=_nothing)
    squares: np.ndarray = field(default_factory=_nothing)
    file: str = ""  # the first

    @classmethod
    def of_sample(cls, path: str, moments: np.ndarray, pixels: np.ndarray) -> "Total":
        """From what `SplitMoments` gives."""
        moments = moments.reshape(3, -1).astype(np.float64)
        pixels = np.broadcast_to(pixels.ravel(), moments.shape[1])
        rough, rest, stddev = moments = np.where(pixels > 0, moments, 0)
        if not np.isfinite(moments).all():
            raise ValueError(f"{printable(path)} holds NaN or infinity, so it has no mean.")
        return cls(pixels, rough + rest, stddev**2 * pixels, path)

    def add(self, other: "Total") -> None:
        if not self.file or not other.file:
            vars(self).update(vars(self if self.file else other))
            return
        if len(self.mean) != len(other.mean):
            examples = (f"{printable(t.file)} has {len(t.mean)}" for t in (self, other))
            raise ValueError(f"The files differ in their number of bands: {', '.join(examples)}.")
        step, share = (
            other.mean - self.mean,
            other.pixels / np.maximum(self.pixels + other.pixels, 1),
        )
        self.mean = self.mean + step * share
        self.squares = self.squares + other.squares + step**2 * self.pixels * share
        self.pixels = self.pixels + other.pixels


@dataclass(eq=False, repr=False)
class SplitMoments(Stage):
    """A rough mean, the rest of the mean, and the stddev. `mask_layout` is that of a mask to obey.

    One float32 mean is too coarse to merge: at level 60000 it is off by 0.002, which swamps the
    differences between nearly flat images.
    """

    moves_pixels = False
    mask_layout: str = ""

    @property
    def extra_fields(self) -> Set[str]:
        return {MASK} if self.mask_layout else set()

    def selection(self, x: DataNode, spec: DataSpec, mask: DataNode | None) -> DataNode | None:
        """Flags for the values that count, unless all do."""
        is_valid = finite_flags(x) if spec.has_nodata else None
        if mask is None:
            return is_valid
        if len(self.mask_layout) < len(spec.layout):
            flags = fn.expand_dims(mask > 0, axes=spec.layout.index("C"), new_axis_names="C")
        else:
            flags = transposed(mask > 0, self.mask_layout, spec.layout)
        return flags if is_valid is None else flags & is_valid

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        over = {
            "axis_names": spec.layout.replace("C", ""),
            "weights": self.selection(x, spec, drawn.get(MASK)),
        }
        rough = dn.mean(x, keep_dims=True, backend=spec.operator_backend, **over)
        centered = dn.normalize(x, mean=rough, stddev=1, backend=spec.operator_backend)
        backend = replace(spec, dtype=types.FLOAT).operator_backend
        return fn.cat(rough, *dn.moments(centered, backend=backend, **over))
