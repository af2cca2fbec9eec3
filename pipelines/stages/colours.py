"""Stages that change colours."""

import itertools
import numbers
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from nvidia.dali import fn, math, types
from nvidia.dali.data_node import DataNode
from PIL import Image

from ..arguments import Range, is_range
from .draws import drawn_from, looked_up, uniform
from .operation_lists import OperationList, operations_at
from .refusals import refused_unless
from .stage import DataSpec, ExactStage, Samples, Shape, Stage, Tolerances, with_extents

Jitter: TypeAlias = float | Range | None
# Pillow's. Bytes times these add up exactly in float32.
_LUMA = [weight / 2**16 for weight in (19595, 38470, 7471)]


@dataclass(eq=False, repr=False)
class Grayscale(Stage):
    """RGB in HWC to Pillow's "L", in one channel or repeated in three.

    Example:
        ``Recipe(Decode(), RandomApply(Grayscale(channels=3), 0.2))``
    """

    channels: int = 1

    def __post_init__(self) -> None:
        if self.channels not in (1, 3):
            raise ValueError(f"`channels` is {self.channels!r}; expected 1 or 3.")

    def output(self, spec: DataSpec) -> DataSpec:
        if spec.layout != "HWC":
            raise ValueError(f"Stage {self.name} is given layout {spec.layout!r}; expected 'HWC'.")
        return replace(spec, channels=self.channels)

    def fixed_shape(self, shape: Shape, spec: DataSpec) -> Shape | None:
        return *shape[:2], self.channels

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        shape, reason = x.shape(), f"Stage {self.name} is given an image that is not RGB."
        x = fn.reshape(x, shape=refused_unless(shape[2] == 3, shape, reason), layout="HWC")
        if spec.dtype not in (types.UINT8, types.FLOAT):
            x = fn.cast(x, dtype=types.FLOAT)
        grey = fn.coord_transform(x, M=_LUMA * self.channels)
        # DALI's own rounding of a half differs between the devices.
        is_whole = spec.numpy_dtype.kind != "f"
        return fn.cast(math.floor(grey + 0.5) if is_whole else grey, dtype=spec.dtype)

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        is_bytes = spec.dtype == types.UINT8
        greys = (Image.fromarray(x).convert("L") if is_bytes else x @ _LUMA for x in samples)
        return [np.dstack([np.asarray(grey)] * self.channels) for grey in greys]

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        is_bytes = spec.dtype == types.UINT8
        return [0] * len(samples) if is_bytes else super().tolerance(samples, expected, spec)


class RGB(ExactStage):
    """Repeats a single channel three times. Three stay as they are."""

    moves_pixels = False

    def output(self, spec: DataSpec) -> DataSpec:
        self._axes("C", spec)
        return replace(spec, channels=3)

    def fixed_shape(self, shape: Shape, spec: DataSpec) -> Shape | None:
        return with_extents(shape, spec.layout, "C", [3])

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        if spec.channels == 3:
            return x
        axis, reason = spec.layout.index("C"), f"Stage {self.name} expects 1 or 3 channels."
        count = x.shape(dtype=types.INT32)[axis : axis + 1]
        three = refused_unless((count | 2) == 3, count | 2, reason)
        return fn.slice(x, start=[0], shape=three, axes=[axis], out_of_bounds_policy="edge")

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        return [np.broadcast_to(x, with_extents(x.shape, spec.layout, "C", [3])) for x in samples]


@dataclass(eq=False, repr=False)
class ColorJitter(OperationList):
    """Changes brightness, contrast, saturation and hue in a random order, as torchvision does.

    Each is (low, high), or how far to go either way from a factor of 1. Hue is in turns, from 0.

    Example:
        ``Recipe(Decode(), RandomResizedCrop(224), ColorJitter(0.4, 0.4, 0.4, 0.1))``
    """

    brightness: Jitter = None
    contrast: Jitter = None
    saturation: Jitter = None
    hue: Jitter = None

    def __post_init__(self) -> None:
        self._ranges()

    def _ranges(self) -> dict[str, Range]:
        """Of the operations that change anything."""
        ranges = {}
        for name in "brightness", "contrast", "saturation", "hue":
            given = getattr(self, name)
            neutral, least, most = (0, -0.5, 0.5) if name == "hue" else (1, 0, np.inf)
            pair: Any = 0 if given is None else given
            if isinstance(pair, numbers.Real):
                pair = max(neutral - float(pair), least), neutral + float(pair)
            if not is_range(pair, least, most):
                raise ValueError(
                    f"`{name}` is {given!r}; expected a number from 0 to {most}, or (low, high) "
                    f"within {least} to {most}."
                )
            if tuple(pair) != (neutral, neutral):
                ranges[name] = pair[0], pair[1]
        return ranges or {"identity": (0, 0)}

    def draw(self, x: DataNode, spec: DataSpec) -> dict[str, DataNode]:
        ranges = self._ranges()
        names, count = list(itertools.chain(*itertools.permutations(ranges))), len(ranges)
        firsts = drawn_from(range(0, len(names), count), 1)
        positions = firsts + np.arange(count, dtype=np.int32)
        lows, highs = np.array([ranges[name] for name in names]).T
        parts = uniform(count)
        low, span = (looked_up(positions, table) for table in (lows, highs - lows))
        amounts = low + parts * span
        return {"operations": operations_at(positions, names), "amounts": amounts}
