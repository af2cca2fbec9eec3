"""A table of operations, from which each image draws its own."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields

import numpy as np
from nvidia.dali import fn
from nvidia.dali.data_node import DataNode

from dali_norm._arguments import choice, flag, number
from dali_norm.backends.library import has_plugin

from ..arguments import Range, require_probability, shares_of, warp_filter
from ..sources.fields import MASK
from .draws import uniform
from .operation_lists import MOST_OPERATIONS, OperationList, levels_of, number_of
from .pixel_operations import LARGEST_SIGMA, OPERATIONS, is_warp
from .stage import DataSpec, Stage
from .voxels import Fill

_NAMES = ("blur", *(name for name in OPERATIONS if not name.startswith("blur_")))
_DRAWS = 5  # whether, two for the magnitude, the sign, and the filter
_BLUR_X, _BLUR_Y = map(OPERATIONS.index, ("blur_x", "blur_y"))


@dataclass(frozen=True, repr=False)
class Operation:
    """One entry of a `Policy`. It is done with the value ``amount + change * magnitude / 10``.

    Args:
        signed: Negates the change half the time.
        truncates: Cuts the change to a whole number.
        spread: The magnitude's stddev. With infinity it is uniform, from 0 to `magnitude`.
        largest: The magnitude is kept between 0 and this.
        limits: And the value within these.
        uniform_from: If above 0, the value is then drawn between this and itself.
    """

    name: str
    amount: float = 0
    probability: float = 1
    _: KW_ONLY
    change: float = 0
    signed: bool = False
    truncates: bool = False
    magnitude: float = 10
    spread: float = 0
    largest: float = 10
    limits: Range = (-1e30, 1e30)
    uniform_from: float = 0

    def __post_init__(self) -> None:
        choice("name", self.name, _NAMES)
        require_probability("probability", self.probability)
        flag("signed", self.signed), flag("truncates", self.truncates)
        for name in "amount", "change", "magnitude", "largest", "uniform_from":
            number(name, getattr(self, name))
        if not (self.spread >= 0 and self.largest >= 0 and self.limits[0] <= self.limits[1]):
            raise ValueError(
                f"{self!r} has no values; expected `spread` and `largest` from 0 on, and `limits` "
                "as (low, high)."
            )
        least, most = self._extremes()
        bounds = {"blur": (0, LARGEST_SIGMA), "hue": (-0.5, 0.5)}.get(self.name, (least, most))
        if least < bounds[0] or most > bounds[1]:
            raise ValueError(
                f"{self!r} has values from {least:g} to {most:g}; expected them within {bounds}."
            )

    def __repr__(self) -> str:
        given = ((own.name, getattr(self, own.name), own.default) for own in fields(self)[1:])
        listed = [f"{name}={value!r}" for name, value, default in given if value != default]
        return f"Operation({', '.join([repr(self.name), *listed])})".replace("=inf", "=1e999")

    def _extremes(self) -> list[float]:
        levels = np.clip([0, np.inf] if self.spread else [self.magnitude], 0, self.largest)
        changes = np.outer([1, -1] if self.signed else [1], self.change * levels / 10)
        values = [*np.clip(self.amount + changes, *self.limits).flat]
        values += [self.uniform_from] * (self.uniform_from > 0)
        return [min(values), max(values)]

    def row(self, filters: Sequence[str]) -> list[float]:
        """As the plugin takes it. One of the two `filters` is drawn for a warp."""
        name = "blur_x" if self.name == "blur" else self.name
        return [
            *(number_of(name, own) for own in filters), self.probability, self.magnitude,
            -1 if math.isinf(self.spread) else self.spread, self.largest, self.amount, self.change,
            self.truncates, self.signed, *self.limits, self.uniform_from,
        ]  # fmt: skip


def _drawn_from(row: list[float], draws: list[float]) -> tuple[int, float]:
    first, second, probability, magnitude, spread, largest, amount, change, *rest = row
    truncates, is_signed, low, high, uniform_from = rest
    whether, radius, angle, sign, which = draws
    normal = math.sqrt(-2 * math.log(1 - radius)) * math.cos(math.tau * angle)
    level = magnitude * radius if spread < 0 else magnitude + spread * normal
    change *= min(max(level, 0), largest) / 10
    change = (math.trunc(change) if truncates else change) * (-1 if is_signed and sign < 0.5 else 1)
    value = min(max(amount + change, low), high)
    if uniform_from > 0:
        value = uniform_from + (value - uniform_from) * sign
    return int(whether < probability and (first if which < 0.5 else second)), value


class Policy(OperationList):
    """Gives each image `count` of the `sub_policies`: each an `Operation`, or a list of them.

    Args:
        weights: One for each sub-policy. By default they are equally likely.
        repeats: Whether an image may get one twice.
        interpolation: Of the warps, which are Pillow's. With a pair, each warp draws one.
        fill: What they bring in: a level, or one for each channel.

    Example:
        ``Policy(Operation("equalize"), Operation("rotate", change=30, signed=True), count=2)``
    """

    def __init__(
        self,
        *sub_policies: Operation | Sequence[Operation],
        count: int = 1,
        weights: Sequence[float] | None = None,
        repeats: bool = True,
        interpolation: str | Sequence[str] = "nearest",
        fill: Fill = 0,
    ) -> None:
        self.sub_policies = [[*own] if isinstance(own, Sequence) else [own] for own in sub_policies]
        if not any(self.sub_policies) or not all(type(x) is Operation for x in self._operations()):
            raise TypeError("A policy takes at least one Operation, alone or in lists.")
        self.count, self.weights, self.repeats = count, weights, flag("repeats", repeats)
        most = MOST_OPERATIONS // max(map(len, self.sub_policies))
        most = most if repeats else min(most, int(np.count_nonzero(self._shares())))
        if not (isinstance(count, numbers.Integral) and 1 <= count <= most):
            raise ValueError(f"`count` is {count!r}; expected an integer from 1 to {most}.")
        is_pair = isinstance(interpolation, list | tuple) and len(interpolation) == 2
        filters = tuple(map(warp_filter, interpolation if is_pair else [interpolation]))
        self.interpolation: str | tuple[str, ...] = filters if is_pair else filters[0]
        self.fill = fill
        self._shares(), levels_of(fill)

    def _arguments(self) -> tuple[Sequence[object], Mapping[str, object]]:
        return self.sub_policies, {k: own for k, own in vars(self).items() if k != "sub_policies"}

    def _operations(self) -> list[Operation]:
        return [operation for own in self.sub_policies for operation in own]

    def _shares(self) -> list[float]:
        return shares_of(self.weights, len(self.sub_policies))

    def _table(self) -> np.ndarray:
        """By sub-policy, by operation."""
        length, filters = (
            max(map(len, self.sub_policies)),
            np.resize(self.interpolation, 2).tolist(),
        )
        filled = ([*own, *[Operation("identity")] * length][:length] for own in self.sub_policies)
        return np.array([[x.row(filters) for x in own] for own in filled], np.float32)

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        return self if field == MASK and any(is_warp(x.name) for x in self._operations()) else None

    def draw(self, x: DataNode, spec: DataSpec) -> dict[str, DataNode]:
        table, count = self._table(), int(self.count)
        draws = uniform(count * (1 + _DRAWS * table.shape[1]))
        if has_plugin():
            drawn = fn.plugin.norm_stages.policy(
                draws, slots=table.ravel().tolist(), weights=self._shares(), count=count,
                repeats=self.repeats,
            )  # fmt: skip
        else:
            drawn = fn.python_function(draws, function=self.list_from, num_outputs=2)
        return dict(zip(("operations", "amounts"), drawn, strict=True))

    def list_from(self, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the plugin's `policy` does, for where there is no plugin."""
        table, listed = self._table(), list[tuple[int, float]]()
        weights, has_blur = (
            np.array(self._shares(), np.float32).astype(float),
            table[..., 0] == _BLUR_X,
        )
        for turn in draws.astype(float).reshape(self.count, -1):
            chosen = np.count_nonzero(weights.cumsum()[:-1] <= turn[0] * weights.cumsum()[-1])
            weights[chosen] *= self.repeats
            for row, own in zip(table[chosen], turn[1:].reshape(-1, _DRAWS), strict=True):
                operation, amount = _drawn_from(row.tolist(), own.tolist())
                listed.append((operation, amount))
                listed += [(_BLUR_Y * (operation == _BLUR_X), amount)] * bool(has_blur.any())
        operations, amounts = zip(*listed, strict=True)
        return np.array(operations, np.int32), np.array(amounts, np.float32)
