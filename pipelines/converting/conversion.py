"""Follows what a transform holds at each point, and collects the stages that hold the same."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from nvidia.dali import types

from ..stages.composing import Compose
from ..stages.crops import Crop
from ..stages.decoders import Decode
from ..stages.flips import RandomFlip
from ..stages.operators import Normalize
from ..stages.padding import Pad
from ..stages.stage import DataSpec, Stage, output_of
from ..statistics import Statistics

# What holds the pixels, by the name of its module's package and of its class.
PILLOW, TENSOR, TV_IMAGE = "PIL.Image", "torch.Tensor", "torchvision.Image"
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_PACKAGES = ("torchvision.transforms.", "timm.data.", "torch.nn.")

Converter: TypeAlias = Callable[[Any, "Conversion"], Stage | None]


class Original(NamedTuple):
    """The transforms that make one output of a Pillow image, up to any mixer.

    `level` is the size of one of a byte's steps in that output. `error` is by how much the stages
    may differ from them, if nothing is drawn: on tensors a library rounds otherwise than Pillow.
    """

    transforms: Sequence[Callable[[Any], Any]]
    level: float
    error: float


Origin: TypeAlias = Sequence[Original]


class _Floats(NamedTuple):
    """The transform has the bytes in this type, divided by `peak`."""

    dtype: types.DALIDataType
    peak: int


def name_of(kind: type) -> str:
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


def key_of(kind: type) -> str | None:
    """Its name, if it is the library's own class."""
    return name_of(kind) if kind.__module__.startswith(_PACKAGES) else None


def is_altered(transform: object) -> bool:
    """A method of the instance was replaced, or it has a hook."""
    own = getattr(transform, "__dict__", {})
    is_replaced = any(callable(getattr(type(transform), name, None)) for name in own)
    return is_replaced or any(map(own.get, _HOOKS))


@dataclass
class Conversion:
    """Pixels stay bytes in HWC for as long as that changes nothing, since those stages fuse."""

    table: Mapping[str, Converter]
    refusals: list[str] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)
    spec: DataSpec = field(default_factory=lambda: Decode(bits=8).output(DataSpec()))
    holder: str = PILLOW
    pending: _Floats | None = None
    level: float = 1
    error: float = 0
    is_lost: bool = False  # an unknown transform may have made anything of the image

    @property
    def has_bytes(self) -> bool:
        return self.spec.dtype == types.UINT8 and self.pending is None

    def require(self, holds: bool, reason: str) -> None:
        """Of the pixels at this point."""
        if not holds and not self.is_lost:
            raise ValueError(reason)

    def require_bytes(self) -> None:
        self.require(self.has_bytes, "it is given floats; put it before the conversion to floats")

    def require_tensor(self) -> None:
        self.require(self.holder != PILLOW, "it is given a Pillow image, and needs a tensor")

    def rounds_apart(self, levels: float = 1) -> None:
        """The library's code for tensors is not its code for Pillow."""
        self.error += levels * self.level * (self.holder != PILLOW)

    def for_holder(self, value: object, otherwise: object) -> Any:
        """v2 takes a dict by the input's type, in place of a value."""
        if not isinstance(value, Mapping):
            return value
        named = {name_of(k) if isinstance(k, type) else k: own for k, own in value.items()}
        return named.get(self.holder, named.get("others", otherwise))

    def to_floats(self, dtype: types.DALIDataType, scales: bool) -> None:
        if self.has_bytes:
            self.pending = _Floats(dtype, 255 if scales else 1)
        elif self.pending and self.pending.dtype == types.FLOAT:
            self.pending = self.pending._replace(dtype=dtype)
        elif dtype != (self.pending or self.spec).dtype:
            self.settle()
            self.normalize([0], [1], dtype)
        self.rounds_apart(0.5 * (dtype == types.FLOAT16))

    def normalize(
        self, mean: list[float], stddev: list[float], dtype: types.DALIDataType | None = None
    ) -> None:
        """Of the values as the transform has them."""
        (own, peak), self.pending = self.pending or (self.spec.dtype, 1), None
        keywords: dict[str, Any] = {
            "axis_names": "HW",
            "output_layout": "CHW",
            "dtype": dtype or own,
        }
        both = [values.tolist() for values in np.broadcast_arrays(mean, stddev)]
        if peak == 255 and 0 <= min(mean) <= max(mean) <= 1 and min(stddev) > 0:
            self._append(Normalize(Statistics(both[0], both[1], (0, 1)), **keywords))
        else:
            given = dict(zip(("mean", "stddev"), (peak * np.array(both)).tolist(), strict=True))
            self._append(Normalize(**given, **keywords, unit_scale_warning=False))
        least = min(map(abs, stddev)) * peak
        self.level, self.error = self.level / least, self.error / least

    def settle(self) -> None:
        """Makes the floats that the transform already has."""
        if self.pending:
            self.normalize([0], [1])

    def finish(self) -> None:
        """A tensor has its channels first."""
        if self.holder != PILLOW and self.spec.layout == "HWC":
            self.normalize([0], [1])

    def _append(self, stage: Stage) -> None:
        self.spec = output_of(stage, self.spec)
        self.stages.append(stage)

    def add(self, stage: Stage) -> None:
        only_moves = isinstance(stage, RandomFlip | Crop | Pad)
        if not only_moves or np.any(getattr(stage, "fill", 0)):
            self.settle()
        self._append(stage)

    def take(self, transform: Any) -> None:
        """Whatever cannot be converted is noted in `refusals`, so that all are named at once."""
        kind = type(transform)
        converter, name = self.table.get(key_of(kind) or ""), kind.__name__
        try:
            if converter is None or is_altered(transform):
                name, self.is_lost = getattr(transform, "__qualname__", name), True
                raise ValueError(self._why_unknown(transform))
            if stage := converter(transform, self):
                self.add(stage)
        except (TypeError, ValueError) as error:
            self.refusals.append(f"{name}: {str(error).rstrip('.')}")

    def _why_unknown(self, transform: object) -> str:
        known = [kind for kind in type(transform).__mro__ if key_of(kind) in self.table]
        if not known:
            return "no stage does what it does"
        if known[0] is type(transform):
            return "a method of it was replaced, or it has a hook"
        return f"it is a subclass of {known[0].__name__}, and may do something else"

    def branch(self, transforms: Sequence[Any]) -> "Conversion":
        """From this point on, with stages of its own."""
        branch = replace(self, stages=[])
        for transform in transforms:
            branch.take(transform)
        return branch

    def as_stage(self) -> Stage:
        return self.stages[0] if len(self.stages) == 1 else Compose(*self.stages)

    def options(self, options: Sequence[Sequence[Any]]) -> list[Stage]:
        """Of a choice, each of which has to leave the same kind of pixels."""

        def kinds(branches: list[Conversion]) -> set[object]:
            return {(own.holder == PILLOW, own.pending, own.spec) for own in branches}

        self.settle()
        branches = list(map(self.branch, options))
        self.is_lost |= any(own.is_lost for own in branches)
        self.require(len(kinds(branches)) == 1, "its options give images of different types")
        for own in branches:
            own.settle()
        self.holder, self.level = branches[0].holder, max(own.level for own in branches)
        return [own.as_stage() for own in branches]
