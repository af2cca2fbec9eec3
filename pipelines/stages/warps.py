"""A warp of one field, in the graph and in NumPy.

A matrix has three rows, and takes an output's indices along D, H and W to the source's. A
perspective has Pillow's eight coefficients in its place.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from nvidia.dali import fn
from nvidia.dali.data_node import DataNode

from dali_norm._formulas.table import converted
from dali_norm._slabs import LARGE, slabs
from dali_norm.backends.library import has_plugin

from ..sources.fields import IMAGE
from .maps import Box
from .nodata import around_nodata, true_around_nodata
from .stage import DataSpec, with_extents
from .voxels import by_channel, filter_tolerance, on_voxels, spatial_last


def _cubic(distance: np.ndarray) -> np.ndarray:
    """Keys' kernel, with Pillow's a = -1."""
    return np.where(
        distance < 1, np.polyval([1, -2, 0, 1], distance), np.polyval([-1, 5, -8, 4], distance)
    )


def _positions(matrix: np.ndarray, indices: Sequence[np.ndarray]) -> list[np.ndarray]:
    if matrix.ndim == 2:
        rows = matrix[3 - len(indices) : 3, 3 - len(indices) :]
        return [sum(map(operator.mul, row[:-1], indices), row[-1]) for row in rows]
    y, x = (own + 0.5 for own in indices)
    across, down, depth = (a * x + b * y + c for a, b, c in np.append(matrix, 1.0).reshape(3, 3))
    with np.errstate(all="ignore"):
        places = np.nan_to_num([down / depth, across / depth], nan=-1).clip(-(2**30), 2**30)
    return list(np.rint((places - 0.5) * 2**32) / 2**32)


@dataclass(frozen=True)
class Warp:
    """With `has_border` the edge is repeated in place of a fill, as in MONAI's `Spacing`.

    Only the image is interpolated, and made float32 by `to_float`.
    """

    interpolation: str
    colour: Sequence[float] = (0,)
    has_border: bool = False
    to_float: bool = False

    def _for(self, spec: DataSpec) -> "Warp":
        return self if spec.role == IMAGE else Warp("nearest", [spec.fill], self.has_border)

    def _dtype(self, spec: DataSpec) -> np.dtype:
        return np.dtype(np.float32) if self._for(spec).to_float else spec.numpy_dtype

    def _by_plugin(self, x: DataNode, spec: DataSpec, *inputs: DataNode, **window: Any) -> DataNode:
        options = {
            "has_border": self.has_border,
            "to_float": self.to_float,
            "fill": list(map(float, self.colour)),
        }
        return on_voxels(
            x,
            spec,
            lambda y: fn.plugin.norm_stages.warp(
                y, *inputs, interpolation=self.interpolation, **options, **window
            ),
        )

    def _planned(self, x: DataNode, spec: DataSpec, *inputs: DataNode, **window: Any) -> DataNode:
        own, by_plugin = self._for(spec), Warp._by_plugin
        if not spec.has_nodata or own.interpolation == "nearest":
            return by_plugin(own, x, spec, *inputs, **window)

        def filtered(y: DataNode) -> DataNode:
            return by_plugin(
                replace(own, colour=[0]), y, spec, *inputs, **window | {"padding": None}
            )

        nearest = by_plugin(replace(own, interpolation="nearest"), x, spec, *inputs, **window)
        return around_nodata(x, spec, filtered, nearest, own.interpolation)

    def applied_to(
        self, x: DataNode, spec: DataSpec, matrix: DataNode, *sides: DataNode
    ) -> DataNode:
        """To other `sides`, if they are given."""
        if has_plugin():
            return self._planned(x, spec, matrix, *sides)

        def run(sample: np.ndarray, *arguments: Any) -> np.ndarray:
            return converted(self.reference(sample, spec, *arguments), self._dtype(spec))

        return fn.python_function(x, matrix, *sides, function=run, output_layouts=spec.layout)

    def window_of(self, x: DataNode, spec: DataSpec, matrix: DataNode, box: Box) -> DataNode:
        """Computes only that part."""
        padding = list(map(float, box.fill(spec)))
        return self._planned(x, spec, matrix, box.start, window=box.shape, padding=padding)

    def _taps(self, position: np.ndarray, extent: int) -> list[tuple[np.ndarray, Any]]:
        """Indices along one axis, each with its weight."""
        found: list[tuple[np.ndarray, Any]]
        if self.interpolation == "nearest":
            found = [(np.rint(position) if self.has_border else np.floor(position + 0.5), 1)]
        elif self.interpolation == "bilinear":
            found = [
                (i, 1 - np.abs(i - position)) for i in (np.floor(position) + n for n in (0, 1))
            ]
        else:
            found = [
                (i, _cubic(np.abs(i - position)))
                for i in (np.floor(position) + n for n in range(-1, 3))
            ]
        return [(index.clip(0, extent - 1).astype(np.intp), weight) for index, weight in found]

    def _true(
        self, x: np.ndarray, spec: DataSpec, matrix: np.ndarray, sides: Sequence[int]
    ) -> np.ndarray:
        shape, rank = with_extents(x.shape, spec.layout, spec.spatial_axes, sides), len(sides)
        unrounded = np.float32 if math.prod(shape) > LARGE else np.float64
        result = np.empty(shape, x.dtype if self.interpolation == "nearest" else unrounded)
        source, target = spatial_last(x, spec), spatial_last(result, spec)
        fill = spatial_last(by_channel(self.colour, spec.layout), spec)
        for slab in slabs(target.shape, range(x.ndim - rank, x.ndim)) if result.size else []:
            indices = np.ix_(
                *(np.arange(n)[cut] for n, cut in zip(sides, slab[-rank:], strict=True))
            )
            positions = _positions(matrix, indices)
            axes, values = list(zip(positions, source.shape[-rank:], strict=True)), 0
            for taps in itertools.product(*itertools.starmap(self._taps, axes)):
                where, weights = zip(*taps, strict=True)
                with np.errstate(invalid="ignore"):
                    values = values + math.prod(weights) * source[(..., *where)]
            is_inside = np.all([(p >= -0.5) & (p < n - 0.5) for p, n in axes], axis=0)
            target[slab] = values if self.has_border else np.where(is_inside, values, fill)
        return result

    def reference(
        self, x: np.ndarray, spec: DataSpec, matrix: np.ndarray, sides: Sequence[int] | None = None
    ) -> np.ndarray:
        own = self._for(spec)
        sides = spatial_last(x, spec).shape[-len(spec.spatial_axes) :] if sides is None else sides

        def by(warp: Warp) -> Any:
            return lambda values: warp._true(values, spec, matrix, sides)

        nearest = by(replace(own, interpolation="nearest"))
        if own.interpolation == "nearest" or (matrix.ndim == 2 and not (matrix % 1).any()):
            return nearest(x)
        if spec.has_nodata:
            return true_around_nodata(
                x, by(replace(own, colour=[0])), nearest(x), own.interpolation
            )
        return by(own)(x)

    def tolerance(self, x: np.ndarray, spec: DataSpec) -> float:
        is_exact = self._for(spec).interpolation == "nearest"
        return 0 if is_exact else filter_tolerance(x, self._dtype(spec))
