"""A scan's grid in another orientation and spacing, as MONAI's `Orientation` and `Spacing` give."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from .stage import Trace

_NEARLY = 1e-3  # in a spacing or a matrix, of what is left as it is


class Grid(NamedTuple):
    """The voxels are turned, and then resampled. `affine` takes the result's to the world."""

    turn: Trace
    resampling: Trace
    affine: np.ndarray


def _turn(affine: np.ndarray, sides: np.ndarray, orientation: str | None) -> Trace:
    if orientation is None:
        return Trace(np.eye(4), sides)
    from nibabel import orientations

    own, wanted = orientations.io_orientation(affine), orientations.axcodes2ornt(orientation)
    order = [own[:, 0].tolist().index(axis) for axis in wanted[:, 0]]
    return Trace.of_turn(sides, order, (own[order, 1] != wanted[:, 1]).tolist())


def _resampling(affine: np.ndarray, sides: np.ndarray, spacing: tuple[float, ...] | None) -> Trace:
    if spacing is None:
        return Trace(np.eye(4), sides)
    axes, new = affine[:3, :3], np.eye(4)
    own = np.linalg.norm(axes, axis=0)
    # The new axes are at right angles, and the first keeps its direction.
    directions = axes @ np.linalg.inv(np.linalg.cholesky(axes.T @ axes).T)
    new[:3, :3] = directions * np.where(np.abs(own - spacing) <= _NEARLY, own, spacing)
    corners = np.transpose(
        [(*corner, 1.0) for corner in itertools.product(*((0, n - 1) for n in sides))]
    )
    moved = (np.linalg.solve(new, affine) @ corners)[:3]
    new_sides = np.rint(np.ptp(moved, axis=1) + 1)
    # It starts at the corner that comes first on all axes. With a shear, the middles meet instead.
    is_first = (moved - moved.min(axis=1, keepdims=True) <= 1e-8).all(axis=0)
    by_middles = affine[:3] @ (*sides / 2, 1) - new[:3, :3] @ (new_sides / 2)
    new[:3, 3] = affine[:3] @ corners[:, is_first.argmax()] if is_first.any() else by_middles
    matrix = np.linalg.solve(affine, new)
    is_near = np.allclose(new, affine, atol=_NEARLY) or np.allclose(matrix, np.eye(4), atol=_NEARLY)
    if is_near and (new_sides == sides).all():
        return Trace(np.eye(4), sides)
    return Trace(np.rint(matrix * 2**32) / 2**32, new_sides.clip(max=2**62).astype(np.int64))


@functools.lru_cache(4096)
def grid_of(
    affine: tuple[float, ...],
    sides: tuple[int, ...],
    orientation: str | None,
    spacing: tuple[float, ...] | None,
) -> Grid:
    stored = np.reshape(affine, (4, 4))
    turn = _turn(stored, np.array(sides, np.int64), orientation)
    resampling = _resampling(stored @ turn.matrix, turn.sides, spacing)
    return Grid(turn, resampling, stored @ turn.matrix @ resampling.matrix)
