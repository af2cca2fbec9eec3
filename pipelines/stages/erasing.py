"""The stage that blanks a box."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from nvidia.dali import fn
from nvidia.dali.data_node import DataNode

from ..arguments import Range, require_box_ranges, require_probability
from .compiled import CompiledStage
from .draws import true_noise, uniform
from .stage import DataSpec, Samples, Tolerances

_ATTEMPTS = 10


@dataclass(eq=False, repr=False)
class RandomErasing(CompiledStage):
    """Fills a random box, of `scale` times the area and of height over width `ratio`.

    `value` is a number, one for each channel, or "random" for standard normal noise.

    Example:
        ``Recipe(Decode(), Normalize("imagenet"), RandomErasing(0.25, value="random"))``
    """

    probability: float = 0.5
    scale: Range = (0.02, 0.33)
    ratio: Range = (0.3, 3.3)
    value: float | Sequence[float] | str = 0

    def __post_init__(self) -> None:
        require_probability("probability", self.probability)
        require_box_ranges(self.scale, self.ratio)
        if self.scale[1] > 1:
            raise ValueError(f"`scale` is {self.scale!r}; expected shares of the area, up to 1.")
        values = np.asarray(self.value)
        if not (self._is_noise or (values.dtype.kind in "uif" and values.ndim < 2 and values.size)):
            raise ValueError(
                f"`value` is {self.value!r}; expected a number, one for each channel, or 'random'."
            )

    @property
    def _is_noise(self) -> bool:
        return isinstance(self.value, str) and self.value == "random"

    def _values(self, spec: DataSpec) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.array(self.value, np.float32, ndmin=1).astype(spec.numpy_dtype)

    def output(self, spec: DataSpec) -> DataSpec:
        self._height_axis(spec)
        is_whole = spec.numpy_dtype.kind != "f"
        if is_whole and (self._is_noise or (self._values(spec) != self.value).any()):
            raise ValueError(
                f"Stage {self.name} is given {spec.numpy_dtype}, which cannot hold the `value` "
                f"{self.value!r}; expected it after a normalization."
            )
        return spec

    def draw(self, x: DataNode, spec: DataSpec) -> dict[str, DataNode]:
        # Whether to erase, the corner, the noise's seed, and each attempt's area and ratio.
        return {"draws": uniform(1 + 2 + 2 + 2 * _ATTEMPTS)}

    def _by_plugin(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        return fn.plugin.norm_stages.erase(
            x,
            drawn["draws"],
            probability=float(self.probability),
            scale=list(map(float, self.scale)),
            ratio=list(map(float, self.ratio)),
            values=None if self._is_noise else list(map(float, self._values(spec))),
        )

    def _box(self, sides: np.ndarray, draws: np.ndarray) -> tuple[slice, ...]:
        (small, large), (least, most) = np.array([self.scale, self.ratio], np.float32).tolist()
        attempts = draws[5:].reshape(_ATTEMPTS, 2).tolist()
        for share, slant in attempts if draws[0] < np.float32(self.probability) else []:
            area = sides.prod() * (small + (large - small) * share)
            aspect = least * (most / least) ** slant
            shape = np.rint(np.sqrt([area * aspect, area / aspect])).astype(int)
            if (shape < sides).all():
                start = np.minimum(draws[1:3] * (sides - shape + 1), sides - shape).astype(int)
                return tuple(map(slice, start, start + shape))
        return (slice(0),)

    def _filling(self, x: np.ndarray, spec: DataSpec, draws: np.ndarray) -> np.ndarray:
        if self._is_noise:
            return true_noise(draws[[4, 3]].view(np.uint64)[0], x.shape)
        by_channel = self._values(spec).reshape([-1 if a == "C" else 1 for a in spec.layout])
        return np.broadcast_to(by_channel, x.shape)

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        axis, results = self._height_axis(spec), []
        for x, draws in zip(samples, drawn["draws"], strict=True):
            is_erased = np.zeros(x.shape, bool)
            is_erased[(slice(None),) * axis + self._box(np.array(x.shape[axis:][:2]), draws)] = True
            results.append(np.where(is_erased, self._filling(x, spec, draws), x))
        return results

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        return super().tolerance(samples, expected, spec) if self._is_noise else [0] * len(samples)
