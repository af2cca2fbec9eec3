"""The stage that blanks a box."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from nvidia.dali import fn
from nvidia.dali.data_node import DataNode

from ..arguments import Range, is_range, require_box_ranges, require_probability
from .compiled import PerSampleStage
from .draws import true_noise, uniform
from .stage import DataSpec, Samples, Tolerances
from .voxels import by_channel

_ATTEMPTS, _MOST_BOXES = 10, 32
# For each box: whether to erase, the corner, the noise's seed, and each attempt's area and ratio.
_DRAWS = 1 + 2 + 2 + 2 * _ATTEMPTS


@dataclass(eq=False, repr=False)
class RandomErasing(PerSampleStage):
    """Fills a random box, of `scale` times the area and of height over width `ratio`.

    `value` is a number, one for each channel, "random" for standard normal noise, or "colour" for
    one such value in each channel. `count` boxes, a number or (low, high), share the area.

    Example:
        ``Recipe(Decode(), Normalize("imagenet"), RandomErasing(0.25, value="random"))``
    """

    probability: float = 0.5
    scale: Range = (0.02, 0.33)
    ratio: Range = (0.3, 3.3)
    value: float | Sequence[float] | str = 0
    count: int | tuple[int, int] = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        require_probability("probability", self.probability)
        require_box_ranges(self.scale, self.ratio)
        if self.scale[1] > 1:
            raise ValueError(f"`scale` is {self.scale!r}; expected shares of the area, up to 1.")
        values = np.asarray(self.value)
        if not (self._is_noise or (values.dtype.kind in "uif" and values.ndim < 2 and values.size)):
            raise ValueError(
                f"`value` is {self.value!r}; expected a number, one for each channel, 'random' or "
                "'colour'."
            )
        self._counts()

    def _counts(self) -> list[int]:
        pair = np.array([self.count] * 2 if np.ndim(self.count) == 0 else self.count)
        if pair.dtype.kind not in "iu" or not is_range(pair, 1, _MOST_BOXES):
            raise ValueError(
                f"`count` is {self.count!r}; expected an integer or (low, high), from 1 to "
                f"{_MOST_BOXES}."
            )
        return pair.tolist()

    @property
    def _is_noise(self) -> bool:
        return isinstance(self.value, str) and self.value in ("random", "colour")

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
        return {"draws": uniform(_DRAWS * self._counts()[1])}

    def _by_plugin(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        for box in range(self._counts()[1]):
            x = fn.plugin.norm_stages.erase(
                x,
                drawn["draws"],
                probability=float(self.probability),
                scale=list(map(float, self.scale)),
                ratio=list(map(float, self.ratio)),
                values=None if self._is_noise else list(map(float, self._values(spec))),
                is_colour=self._is_noise and self.value == "colour",
                counts=self._counts(),
                box=box,
            )
        return x

    def _box(self, sides: np.ndarray, draws: np.ndarray, count: int) -> tuple[slice, ...]:
        (small, large), (least, most) = np.array([self.scale, self.ratio], np.float32).tolist()
        for share, slant in draws[5:].reshape(_ATTEMPTS, 2).tolist():
            area = sides.prod() * (small + (large - small) * share) / count
            aspect = least * (most / least) ** slant
            shape = np.rint(np.sqrt([area * aspect, area / aspect])).astype(int)
            if (shape < sides).all():
                start = np.minimum(draws[1:3] * (sides - shape + 1), sides - shape).astype(int)
                return tuple(map(slice, start, start + shape))
        return (slice(0),)

    def _filling(self, x: np.ndarray, spec: DataSpec, draws: np.ndarray) -> np.ndarray:
        if not self._is_noise:
            return by_channel(self._values(spec), spec.layout)
        is_even = [self.value == "colour" and axis != "C" for axis in spec.layout]
        return true_noise(draws[[4, 3]].view(np.uint64)[0], np.where(is_even, 1, x.shape).tolist())

    def _true(self, x: np.ndarray, spec: DataSpec, draws: np.ndarray) -> np.ndarray:
        axis, (least, most), boxes = (
            self._height_axis(spec),
            self._counts(),
            draws.reshape(-1, _DRAWS),
        )
        count = least + int(float(boxes[-1, 0]) * (most - least + 1))
        for own in boxes[:count] if draws[0] < np.float32(self.probability) else []:
            box = self._box(np.array(x.shape[axis:][:2]), own, count)
            is_erased = np.zeros(x.shape, bool)
            is_erased[(slice(None),) * axis + box] = True
            x = np.where(is_erased, self._filling(x, spec, own), x)
        return x

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        return super().tolerance(samples, expected, spec) if self._is_noise else [0] * len(samples)
