"""The stage that blurs."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from dali_norm._slabs import slabs

from ..arguments import Range, amounts_of, per_spatial_axis
from .compiled import PerSampleStage
from .draws import drawn_within, uniform
from .nodata import around_nodata, true_around_nodata
from .stage import DataSpec, Samples, Tolerances
from .voxels import filter_tolerance, on_voxels, unrounded_type

_LARGEST_SIGMA, _LARGEST_KERNEL = 256, 2049


def _blur_along(x: np.ndarray, axis: int, weights: np.ndarray) -> None:
    """In place."""
    for slab in slabs(x.shape, set(range(x.ndim)) - {axis}):
        lines = np.moveaxis(x[slab], axis, 0)
        margins = [(len(weights) // 2,) * 2] + [(0, 0)] * (x.ndim - 1)
        padded = np.pad(lines.astype(np.float64), margins, "reflect")
        with np.errstate(invalid="ignore"):
            lines[:] = sum(weight * padded[n : n + len(lines)] for n, weight in enumerate(weights))


@dataclass(eq=False, repr=False)
class GaussianBlur(PerSampleStage):
    """Blurs along the spatial axes, and mirrors at the edges, as torchvision does.

    `sigma` is in pixels: a number, or (low, high). `kernel_size` is an odd number, or one for the
    width, the height and a volume's depth. By default the kernel reaches 4 sigma.

    Example:
        ``Recipe(DecodeArray(), RandomApply(GaussianBlur((0.5, 1)), 0.2))``
    """

    moves_pixels = False
    sigma: float | Range = (0.1, 2)
    kernel_size: int | Sequence[int] | None = None

    def __post_init__(self) -> None:
        amounts_of("sigma", self.sigma, _LARGEST_SIGMA)
        self._radii("")

    def _radii(self, axes: str) -> list[int]:
        if self.kernel_size is None:
            return []
        sizes = per_spatial_axis("kernel_size", self.kernel_size, 1, _LARGEST_KERNEL, axes)
        if not all(size % 2 for size in sizes):
            raise ValueError(f"`kernel_size` is {self.kernel_size!r}; expected odd numbers.")
        return [size // 2 for size in reversed(sizes)]

    def output(self, spec: DataSpec) -> DataSpec:
        self._axes("HW", spec), self._radii(spec.spatial_axes)
        return spec

    def draw(self, x: DataNode, spec: DataSpec) -> dict[str, DataNode]:
        return {"draws": uniform(1)}

    def _by_plugin(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        sigma = list(map(float, amounts_of("sigma", self.sigma)))

        def blur(y: DataNode) -> DataNode:
            return fn.plugin.norm_stages.blur(
                y, drawn["draws"], sigma=sigma, radii=self._radii(spec.spatial_axes) or None
            )

        blurred = functools.partial(on_voxels, spec=spec, operator=blur)
        if spec.has_nodata:
            return around_nodata(x, spec, blurred, x, "gaussian")
        if spec.dtype == types.FLOAT:
            return blurred(x)
        return fn.cast(blurred(fn.cast(x, dtype=types.FLOAT)), dtype=spec.dtype)

    def _true(self, x: np.ndarray, spec: DataSpec, draws: np.ndarray) -> np.ndarray:
        (sigma,), axes = drawn_within([amounts_of("sigma", self.sigma)], draws), spec.spatial_axes

        def blurred(values: np.ndarray) -> np.ndarray:
            y = values.astype(unrounded_type(values))
            for axis, radius in zip(
                axes, self._radii(spec.spatial_axes) or [int(4 * sigma + 0.5)] * 3, strict=False
            ):
                heights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(sigma, 1e-9)) ** 2)
                _blur_along(y, spec.layout.index(axis), heights / heights.sum())
            return y

        return true_around_nodata(x, blurred, x, "gaussian") if spec.has_nodata else blurred(x)

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        return [filter_tolerance(x, spec.numpy_dtype) for x in samples]
