"""Stages that keep a window of an image or a volume, with torchvision's conventions."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from nvidia.dali import fn, math, types
from nvidia.dali.data_node import DataNode

from dali_norm._arguments import choice

from .refusals import refused_unless
from .resampling import LAYOUTS, Resampling
from .sizes import Size, sides_of
from .stage import DataSpec, MovingStage, Samples, Stage

_MOST_PADDING = 10**8  # so that a corner fits in int32


@dataclass
class _Crop(MovingStage):
    size: Size

    def __post_init__(self) -> None:
        self._sides()

    def _sides(self) -> list[int]:
        return sides_of(self.size, may_have_depth=True)

    def _cropped_axes(self, spec: DataSpec) -> list[int]:
        return self._axes("DHW"[-len(self._sides()) :], spec)

    def _extents(self, x: DataNode, spec: DataSpec) -> DataNode:
        axes = self._cropped_axes(spec)
        if spec.layout in LAYOUTS:
            return spec.sides_of(x)
        shape = x.shape()
        return fn.stack(*(shape[axis] for axis in axes))

    def _spare(self, extents: DataNode) -> DataNode:
        """By how much each side is longer than the window."""
        return extents - np.array(self._sides(), dtype=np.int64)

    def _start(self, extents: DataNode, **drawn: DataNode) -> DataNode:
        raise NotImplementedError

    def _never_pads(self) -> bool:
        return False

    def _padding(self, spec: DataSpec) -> list[float]:
        """One value, or one for each channel."""
        return [spec.padding]

    def folded(self, run: Resampling, spec: DataSpec, **drawn: DataNode) -> Resampling | None:
        if any(self._padding(spec)) or not run.has_room_for("window_start"):
            return None
        start = self._start(run.sides(), **drawn)
        if self._never_pads() and run.has_room_for("roi_start"):
            return run.extended(roi_start=start, roi_shape=self._sides())
        return run.extended(window_start=start, window_shape=self._sides())

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        return fn.slice(
            x,
            start=fn.cast(self._start(self._extents(x, spec), **drawn), dtype=types.INT32),
            shape=self._sides(),
            axes=self._cropped_axes(spec),
            out_of_bounds_policy="pad",
            fill_values=self._padding(spec),
        )

    def _true_window(self, x: np.ndarray, spec: DataSpec, start: Sequence[int]) -> np.ndarray:
        for axis, first, side in zip(self._cropped_axes(spec), start, self._sides(), strict=True):
            places = np.arange(first, first + side)
            is_outside = (places < 0) | (places >= x.shape[axis])
            x = x.take(places, axis, mode="clip")
            np.moveaxis(x, axis, 0)[is_outside] = self._padding(spec)
        return x


@dataclass
class CenterCrop(_Crop):
    """Keeps the middle. A smaller image is padded with zeros.

    A corner between two pixels is rounded to "even", as by torchvision, or "down", as by Hugging
    Face.
    """

    rounding: str = field(default="even", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        choice("rounding", self.rounding, ("even", "down"))

    def _start(self, extents: DataNode, **drawn: DataNode) -> DataNode:
        spare = self._spare(extents)
        # DALI's `//` rounds towards zero.
        if self.rounding == "down":
            return (spare - (spare & 1)) // 2
        return (spare + (math.max(spare, 0) // 2 & 1)) // 2

    def _true_start(self, spare: int) -> int:
        if self.rounding == "down":
            return spare // 2
        return round(spare / 2) if spare > 0 else -(-spare // 2)

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        crops = []
        for x in samples:
            spare = np.take(x.shape, self._cropped_axes(spec)) - self._sides()
            crops.append(self._true_window(x, spec, list(map(self._true_start, spare.tolist()))))
        return crops


@dataclass
class CenterCropOrPad(CenterCrop):
    """Pads an HWC image with a colour, as timm does. A mask is padded as usual."""

    fill: Sequence[float] = (0,)

    def _padding(self, spec: DataSpec) -> list[float]:
        return list(self.fill)

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        return CenterCrop(self.size, rounding=self.rounding).for_field(field, image)


@dataclass
class RandomCrop(_Crop):
    """Keeps a random window of (height, width), or a patch of (depth, height, width).

    `padding` first adds zeros: on every side, or as (left and right, top and bottom), or as
    (left, top, right, bottom). A sample that is still too small is an error, unless
    `pad_if_needed`.

    Example:
        ``Recipe(Decode(), RandomCrop(32, padding=4), RandomFlip())``
    """

    padding: int | Sequence[int] = 0
    pad_if_needed: bool = False

    def __post_init__(self) -> None:
        self._margins()

    def _margins(self) -> np.ndarray:
        """A row for before the data and one for after it, with a column for each side."""
        given = list(self.padding) if isinstance(self.padding, Sequence) else [self.padding]
        sides = len(self._sides())
        are_whole = all(isinstance(n, numbers.Integral) and 0 <= n <= _MOST_PADDING for n in given)
        if not are_whole or len(given) not in (1, sides, 2 * sides):
            raise ValueError(
                f"`padding` is {self.padding!r}; expected 1, {sides} or {2 * sides} integers, each "
                f"from 0 to {_MOST_PADDING:,}."
            )
        return np.resize(np.array(given, np.int64), (2, sides))[:, ::-1].copy()

    def draw(self, x: DataNode, spec: DataSpec) -> dict[str, DataNode]:
        before, after = self._margins()
        spare = self._spare(self._extents(x, spec)) + (before + after)
        if self.pad_if_needed:
            # As torchvision does, adds what is lacking on both sides.
            before, spare = math.max(-spare, 0) + before, math.max(spare, -spare)
        else:
            reason = (
                f"Stage {self.name} is given a sample smaller than its size, "
                f"{tuple(self._sides())}. Resize it first, or give pad_if_needed=True."
            )
            spare = refused_unless(fn.reductions.min(spare) >= 0, spare, reason)
        fractions = fn.random.uniform(range=[0, 1], shape=[len(after)], dtype=types.FLOAT64)
        offsets = fn.cast(math.floor(fractions * (spare + 1)), dtype=types.INT64)
        return {"start": math.min(offsets, spare) - before}

    def _start(self, extents: DataNode, **drawn: DataNode) -> DataNode:
        return drawn["start"]

    def _never_pads(self) -> bool:
        return not self.pad_if_needed and not self._margins().any()

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        starts = zip(samples, drawn["start"], strict=True)
        return [self._true_window(x, spec, start.tolist()) for x, start in starts]
