"""Stages that change each value on its own. They keep the type, and no-data stays no-data."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from nvidia.dali import fn
from nvidia.dali.data_node import DataNode

from dali_norm._arguments import flag, number
from dali_norm._slabs import slabs
from dali_norm.reference import allowed_error

from ..arguments import Range, amounts_of, is_range, range_of
from .compiled import PerSampleStage
from .draws import drawn_within, true_noise, uniform
from .stage import DataSpec, Samples, Tolerances
from .voxels import finite_extremes, unrounded_type

# From some values in float64, and the flat index of their first.
Change = Callable[[np.ndarray, int], np.ndarray]


class _Intensity(PerSampleStage):
    moves_pixels = False
    _change: ClassVar[str]

    def __post_init__(self) -> None:
        self._ranges()

    def _ranges(self) -> tuple[Range, Range]:
        raise NotImplementedError

    def _true_change(self, x: np.ndarray, amount: float, shift: float, seed: np.uint64) -> Change:
        raise NotImplementedError

    def _keywords(self) -> dict[str, Any]:
        return {}

    def _largest_term(self, peak: float) -> float:
        """Terms may cancel, so the error goes by them."""
        return peak

    def draw(self, x: DataNode, spec: DataSpec) -> dict[str, DataNode]:
        return {"draws": uniform(4)}

    def _by_plugin(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        ranges = np.ravel(self._ranges()).astype(float).tolist()
        return fn.plugin.norm_stages.intensity(
            x, drawn["draws"], change=self._change, ranges=ranges, **self._keywords()
        )

    def _true(self, x: np.ndarray, spec: DataSpec, draws: np.ndarray) -> np.ndarray:
        amount, shift = drawn_within(self._ranges(), draws)
        change = self._true_change(x, amount, shift, draws[2:].view(np.uint64)[0])
        values, y = x.reshape(-1), np.empty(x.size, unrounded_type(x))
        for (part,) in slabs(y.shape):
            with np.errstate(all="ignore"):
                y[part] = change(values[part].astype(np.float64), part.start or 0)
        return y.reshape(x.shape)

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        terms = (self._largest_term(max(map(abs, finite_extremes(x)))) for x in samples)
        return [float(allowed_error(np.array(term), spec.numpy_dtype, scale=0)) for term in terms]


@dataclass(eq=False, repr=False)
class GaussianNoise(_Intensity):
    """Adds noise. `stddev` is in the data's units: a number, or (low, high).

    The result is kept within `clip`, (low, high). With `truncates` the noise is first cut to whole
    numbers, as torchvision's is on bytes.

    Example:
        ``Recipe(DecodeArray(), Normalize(), GaussianNoise((0, 0.1)))``
    """

    _change = "noise"
    stddev: float | Range
    mean: float = field(default=0, kw_only=True)
    clip: Range | None = field(default=None, kw_only=True)
    truncates: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        self._ranges(), flag("truncates", self.truncates)
        if self.clip is not None and not is_range(self.clip, -1e30, 1e30):
            raise ValueError(f"`clip` is {self.clip!r}; expected (low, high).")

    def _ranges(self) -> tuple[Range, Range]:
        mean = number("mean", self.mean)
        return amounts_of("stddev", self.stddev), (mean, mean)

    def _keywords(self) -> dict[str, Any]:
        clip = None if self.clip is None else list(map(float, self.clip))
        return {"clip": clip, "truncates": bool(self.truncates)}

    def _true_change(self, x: np.ndarray, amount: float, shift: float, seed: np.uint64) -> Change:
        def change(values: np.ndarray, first: int) -> np.ndarray:
            noise = shift + amount * true_noise(seed, values.shape, first)
            y = values + (np.trunc(noise) if self.truncates else noise)
            return y if self.clip is None else y.clip(*self.clip)

        return change

    def _largest_term(self, peak: float) -> float:
        return peak + abs(self.mean) + 6 * self._ranges()[0][1]

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        # Noise within its rounding of a whole number may be cut to either side.
        return [own + self.truncates for own in super().tolerance(samples, expected, spec)]


@dataclass(eq=False, repr=False)
class RandomGamma(_Intensity):
    """MONAI's `RandAdjustContrast`: a power of each value's place between the sample's extremes.

    `gamma` is (low, high). A number stands for (0.5, that).

    Example:
        ``Recipe(DecodeArray(), RandomApply(RandomGamma((0.7, 1.5)), 0.3))``
    """

    _change = "gamma"
    gamma: float | Range

    def _ranges(self) -> tuple[Range, Range]:
        pair: Any = (0.5, self.gamma) if isinstance(self.gamma, numbers.Real) else self.gamma
        if not is_range(pair, 0.01, 100):
            raise ValueError(
                f"`gamma` is {self.gamma!r}; expected (low, high) from 0.01 to 100, or a number "
                "from 0.5 on."
            )
        return (pair[0], pair[1]), (0, 0)

    def _true_change(self, x: np.ndarray, amount: float, shift: float, seed: np.uint64) -> Change:
        low, high = finite_extremes(x)

        def change(values: np.ndarray, first: int) -> np.ndarray:
            y = ((values - low) / (high - low + 1e-7)) ** amount * (high - low) + low
            return np.where(np.isfinite(values), y, values)

        return change

    def _largest_term(self, peak: float) -> float:
        return peak * max(self._ranges()[0][1] / 10, 1)  # a power multiplies its base's rounding


@dataclass(eq=False, repr=False)
class RandomScaleShift(_Intensity):
    """MONAI's `RandScaleIntensity`, then its `RandShiftIntensity`: ``x * (1 + scale) + shift``.

    Each is the most in either direction, or (low, high).

    Example:
        ``Recipe(DecodeArray(), Normalize(), RandomScaleShift(0.1, 0.1))``
    """

    _change = "scale_shift"
    scale: float | Range = 0
    shift: float | Range = 0

    def _ranges(self) -> tuple[Range, Range]:
        return range_of("scale", self.scale), range_of("shift", self.shift)

    def _true_change(self, x: np.ndarray, amount: float, shift: float, seed: np.uint64) -> Change:
        return lambda values, first: values * (1 + amount) + shift

    def _largest_term(self, peak: float) -> float:
        scale, shift = np.abs(self._ranges()).max(axis=1)
        return peak * (1 + scale) + shift
