"""Stages that mix each sample of a batch with another, and their labels alike."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from dali_norm._arguments import choice, number

from ..arguments import integer, require_probability
from ..sources.fields import LABEL, MASK
from .compiled import CompiledStage
from .draws import batch_share, uniform
from .stage import IS_PADDING, DataSpec, Samples, Stage, Tolerances


class Way(NamedTuple):
    """One way to mix a batch, and the chance that it is taken."""

    alpha: float
    cuts: bool
    chance: float = 1


class Manner(NamedTuple):
    """What all the ways of one stage have in common."""

    classes: int | None
    smoothing: float
    is_timms: bool


class _Mixture(NamedTuple):
    box: tuple[slice, ...] | None  # that CutMix takes from the partner
    own_share: float


class Mixing(CompiledStage):
    """Mixes each batch in at most one of its `ways`, so that a choice between them is one pass."""

    extra_fields = frozenset({IS_PADDING})

    def __init__(self, ways: Sequence[Way], manner: Manner) -> None:
        self.ways, self.manner = ways, manner

    def _limits(self) -> np.ndarray:
        return np.cumsum([way.chance for way in self.ways]).astype(np.float32)

    def _cut_axis(self, spec: DataSpec) -> int:
        return self._height_axis(spec) if any(way.cuts for way in self.ways) else 0

    def draw(self, x: DataNode, spec: DataSpec) -> dict[str, DataNode]:
        # The first sample's values serve the batch.
        return {
            "shape": x.shape(),
            "draws": uniform(3),  # the way, and the box's middle
            **{f"share_{index}": batch_share(way.alpha) for index, way in enumerate(self.ways)},
        }

    def _by_plugin(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        return fn.plugin.norm_stages.mix(x, *self._inputs(drawn), **self._keywords(spec))

    def _inputs(self, drawn: dict[str, DataNode]) -> list[DataNode]:
        shares = (f"share_{index}" for index in range(len(self.ways)))
        return [drawn[name] for name in ("shape", IS_PADDING, "draws", *shares)]

    def _keywords(self, spec: DataSpec) -> dict[str, object]:
        return {
            "limits": self._limits().tolist(),
            "cuts": [int(way.cuts) for way in self.ways],
            "height_axis": self._cut_axis(spec),
            "is_timms": self.manner.is_timms,
        }

    def _mixture(self, axis: int, drawn: dict[str, Samples]) -> _Mixture:
        draws, sides = drawn["draws"][0], drawn["shape"][0][axis : axis + 2]
        index = int(np.count_nonzero(self._limits() <= draws[0]))
        if index == len(self.ways):
            return _Mixture((slice(0),), 1)
        share = float(drawn[f"share_{index}"][0])
        if not self.ways[index].cuts:
            return _Mixture(None, share)
        middle = np.minimum(draws[1:] * sides, sides - 1).astype(int)
        length = (math.sqrt(1 - share) * sides).astype(int)
        start, end = middle - length // 2, middle + length // 2 + length % 2 * self.manner.is_timms
        start, end = np.maximum(start, 0), np.minimum(end, sides)
        return _Mixture(tuple(map(slice, start, end)), 1 - (end - start).prod() / sides.prod())

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        box, share = self._mixture(self._cut_axis(spec), drawn)
        if box is not None:
            box = (slice(None),) * spec.layout.find("HW") + box
        return _mixed(samples, _Mixture(box, share), drawn[IS_PADDING], self.manner)

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        if all(y.dtype == x.dtype for x, y in zip(samples, expected, strict=True)):
            return [0] * len(samples)  # nothing was blended
        # Large values of opposite signs may cancel.
        peak = max(float(np.abs(x[np.isfinite(x)], dtype=float).max(initial=0)) for x in samples)
        return [allowed + 2e-7 * peak for allowed in super().tolerance(samples, expected, spec)]

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        if field == MASK and not all(way.cuts for way in self.ways):
            raise ValueError("MixUp cannot blend the ids of two masks; expected CutMix alone.")
        follower = _MixLabels if field == LABEL else _CutMask
        return follower(self.ways, self.manner, self._cut_axis(image))


def _mixed(samples: Samples, mixture: _Mixture, is_padding: Samples, manner: Manner) -> Samples:
    if len({x.shape for x in samples}) > 1:
        raise ValueError("The samples of a batch differ in shape, and cannot be mixed.")
    (box, share), results = mixture, list(samples)
    positions = np.flatnonzero(np.logical_not(is_padding))
    others = positions[::-1] if manner.is_timms else np.roll(positions, 1)
    for position, other in zip(positions, others, strict=True):
        own, partner = samples[position], samples[other]
        if box is None:
            results[position] = share * own.astype(float) + (1 - share) * partner.astype(float)
        else:
            results[position] = own.copy()
            results[position][box] = partner[box]
    return results


class _CutMask(Mixing):
    """Finds the box from the image's shape, in which H is at `image_axis`."""

    def __init__(self, ways: Sequence[Way], manner: Manner, image_axis: int) -> None:
        super().__init__(ways, manner)
        self._image_axis = image_axis

    def _cut_axis(self, spec: DataSpec) -> int:
        return self._image_axis


class _MixLabels(_CutMask):
    def output(self, spec: DataSpec) -> DataSpec:
        if spec.dtype != types.FLOAT and not spec.classes:
            raise ValueError(
                "The labels cannot be mixed, since they are not indices into `classes`; expected "
                "names, integers from 0, or floats."
            )
        if spec.dtype == types.FLOAT and self.manner.smoothing:
            raise ValueError(
                "A mixer has `smoothing`, but the labels are floats; expected classes."
            )
        if spec.dtype != types.FLOAT and self._classes(spec) < spec.classes:
            raise ValueError(
                f"A mixer has {self.manner.classes} `classes`; expected the data's {spec.classes}, "
                "or more."
            )
        return replace(spec, dtype=types.FLOAT)

    def _classes(self, spec: DataSpec) -> int:
        return self.manner.classes or spec.classes

    def _by_plugin(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        inputs, keywords = (x, *self._inputs(drawn)), self._keywords(spec)
        if spec.dtype == types.FLOAT:
            return fn.plugin.norm_stages.mix(*inputs, are_labels=True, **keywords)
        return fn.plugin.norm_stages.mix_classes(
            *inputs, classes=self._classes(spec), smoothing=self.manner.smoothing, **keywords
        )

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        rows, classes, smoothing = samples, self._classes(spec), self.manner.smoothing
        if spec.dtype != types.FLOAT:
            rows = [(np.arange(classes) == x) * (1 - smoothing) + smoothing / classes for x in rows]
        share, is_padding = self._mixture(self._image_axis, drawn).own_share, drawn[IS_PADDING]
        mixed = _mixed(rows, _Mixture(None, share), is_padding, self.manner)
        return [np.where(flag, 0.0, y) for y, flag in zip(mixed, is_padding, strict=True)]


@dataclass(eq=False, repr=False)
class _Mixer(Mixing):
    alpha: float = 1.0
    classes: int | None = field(default=None, kw_only=True)
    smoothing: float = field(default=0, kw_only=True)
    like: str = field(default="torchvision", kw_only=True)

    def __post_init__(self) -> None:
        if not number("alpha", self.alpha) > 0:
            raise ValueError(f"`alpha` is {self.alpha}; expected a positive number.")
        require_probability("smoothing", self.smoothing)
        manner = Manner(
            None if self.classes is None else integer("classes", self.classes, 1),
            float(self.smoothing),
            choice("like", self.like, ("torchvision", "timm")) == "timm",
        )
        super().__init__([Way(float(self.alpha), cuts=isinstance(self, CutMix))], manner)

    def _arguments(self) -> tuple[Sequence[object], Mapping[str, object]]:
        return (), {k: value for k, value in vars(self).items() if k not in ("ways", "manner")}


class MixUp(_Mixer):
    """Blends whole images, by a share from Beta(alpha, alpha). Labels become rows over the classes.

    Args:
        classes: The length of those rows, if it is not the data's number of classes.
        smoothing: The share of a row that is spread over all classes.
        like: "torchvision" takes from the sample before, and "timm" from the opposite one.

    Example:
        ``Recipe(*train().stages, MixUp(0.2))``
    """


class CutMix(_Mixer):
    """Takes a box from another image, and mask. Labels become rows, weighted by the areas.

    The keywords are those of `MixUp`.

    Example:
        ``Recipe(*train().stages, CutMix(1.0))``
    """
