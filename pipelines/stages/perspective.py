"""The stage that looks at an image from another side."""

from dataclasses import dataclass

import numpy as np
from nvidia.dali import fn
from nvidia.dali.data_node import DataNode

from dali_norm.backends.library import has_plugin

from ..arguments import require_probability, warp_filter
from ..sources.fields import MASK
from .compiled import CompiledStage
from .draws import uniform
from .maps import Extents
from .stage import DataSpec, Samples, Stage, Tolerances
from .voxels import Fill, filled_with, fills_of
from .warps import Warp


@dataclass(eq=False, repr=False)
class RandomPerspective(CompiledStage):
    """torchvision's: each corner moves inwards, by up to `distortion` times half the side.

    Example:
        ``Recipe(Decode(), RandomPerspective(0.3), RandomResizedCrop(224))``
    """

    distortion: float = 0.5
    probability: float = 0.5
    interpolation: str = "bilinear"
    fill: Fill = 0

    def __post_init__(self) -> None:
        require_probability("distortion", self.distortion)
        require_probability("probability", self.probability)
        self.interpolation = warp_filter(self.interpolation)
        fills_of(self.fill)

    @property
    def _warp(self) -> Warp:
        return Warp(self.interpolation, fills_of(self.fill))

    def output(self, spec: DataSpec) -> DataSpec:
        self._axes("HW", spec)
        if "D" in spec.layout:
            raise ValueError(f"Stage {self.name} is given a volume; expected an image.")
        return filled_with(self.fill, spec)

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        return self if field == MASK else None

    def draw(self, x: DataNode, spec: DataSpec) -> dict[str, DataNode]:
        inputs = uniform(9), Extents(x.shape(), spec.layout).of("HW")
        if not has_plugin():
            return {"coefficients": fn.python_function(*inputs, function=self.coefficients_from)}
        found = fn.plugin.norm_stages.homography(
            *inputs, distortion=float(self.distortion), probability=float(self.probability)
        )
        return {"coefficients": found}

    def coefficients_from(self, draws: np.ndarray, sides: np.ndarray) -> np.ndarray:
        """What the plugin's `homography` does, for where there is no plugin."""
        is_far = np.array([(0, 0), (1, 0), (0, 1), (1, 1)])
        most = (float(np.float32(self.distortion)) * (1 + 1e-7) * (sides // 2)).astype(int)
        inwards = (draws[1:].reshape(4, 2) * (most + 1)).astype(int)
        corners = is_far * (sides - 1)
        rows = []
        for (v, u), (y, x) in zip(corners, corners + (1 - 2 * is_far) * inwards, strict=True):
            rows += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
        if draws[0] >= np.float32(self.probability) or np.linalg.matrix_rank(rows) < 8:
            return np.eye(3, dtype=np.float32).ravel()[:8]
        return np.linalg.solve(rows, corners[:, ::-1].ravel()).astype(np.float32)

    def _by_plugin(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        return self._warp.applied_to(x, spec, drawn["coefficients"])

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        pairs = zip(samples, drawn["coefficients"], strict=True)
        return [self._warp.reference(x, spec, own) for x, own in pairs]

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        return [self._warp.tolerance(x, spec) for x in samples]
