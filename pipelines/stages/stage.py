"""What a stage is: a piece of DALI graph, with the reference and tolerance that judge it."""

import re
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from nvidia.dali import types
from nvidia.dali.data_node import DataNode

import dali_norm as dn
from dali_norm import _dali
from dali_norm.backends import Backend

from ..sources.axes import Axes
from ..sources.fields import IMAGE, MASK

IS_PADDING = "is_padding"  # the field that flags the samples which only fill up a batch
FOREGROUND = "foreground"  # the field that lists voxels where the mask is above 0

Shape: TypeAlias = tuple[int, ...]
Samples: TypeAlias = list[np.ndarray]
Tolerances: TypeAlias = Sequence[float | np.ndarray]
_Result = TypeVar("_Result")


class StageDefinitionError(ValueError):
    """A stage's method breaks its contract, whatever the file."""


class NoReferenceError(NotImplementedError):
    """The stage defines no reference."""


class Encoded(NamedTuple):
    """What a field's files hold, before they are decoded."""

    dtype: types.DALIDataType = types.UINT8
    rank: int = 3
    needs_numpy: bool = False  # DALI cannot decode some of them
    has_jpegs: bool = True
    is_path: bool = False  # the field starts as their paths, and not their bytes
    files_each: int = 1  # that make one sample
    channels: int | None = None  # of those together
    axes: Axes = Axes()
    has_tags: bool = False  # that name a value as no-data
    has_nan: bool = False


@dataclass(frozen=True)
class DataSpec:
    """What is known of one field's values before any graph exists, and where they are computed.

    `value_range` is the scale of the pixels, such as (0, 255), or None where they have none.
    `role` is "image", "mask" or "label", and `fill` what a crop or a warp adds to it. `channels`
    is the extent of C, as far as the built-in stages know it, and `classes` a label's number.
    With `has_nodata` the values are floats, and NaN among them is no-data.
    """

    dtype: types.DALIDataType = types.UINT8
    layout: str = ""
    value_range: tuple[float, float] | None = None
    device: str = "cpu"
    backend: str = "plugin"
    role: str = IMAGE
    fill: int = 0
    channels: int | None = field(default=None, compare=False)
    classes: int = 0
    encoded: Encoded = Encoded()  # noqa: RUF009
    has_nodata: bool = field(default=False, compare=False)

    @property
    def numpy_dtype(self) -> np.dtype:
        return np.dtype(types.to_numpy_type(self.dtype))

    @property
    def spatial_axes(self) -> str:
        return "DHW" if "D" in self.layout else "HW"

    @property
    def operator_backend(self) -> Backend:
        """The `backend=` to give a dali_norm operator on this input."""
        return dn.NumbaBackend(self.dtype, self.layout) if self.backend == "numba" else self.backend


class Trace(NamedTuple):
    """`matrix` takes an output's indices along D, H and W to the input's."""

    matrix: np.ndarray
    sides: np.ndarray

    @classmethod
    def of_box(cls, sides: np.ndarray, start: Sequence[int], shape: Sequence[int]) -> "Trace":
        """Along the last of those axes."""
        matrix, kept = np.eye(4), 3 - len(start)
        matrix[kept:3, 3] = start
        return cls(matrix, np.array([*sides[:kept], *shape]))

    @classmethod
    def of_turn(cls, sides: np.ndarray, order: Sequence[int], reverses: Sequence[bool]) -> "Trace":
        """Output axis n is input axis `order[n]`, and runs backwards if `reverses[n]`."""
        matrix = np.diag([0.0, 0, 0, 1])
        for axis, (source, is_reversed) in enumerate(zip(order, reverses, strict=True)):
            matrix[source, [axis, 3]] = (-1, sides[source] - 1) if is_reversed else (1, 0)
        return cls(matrix, np.take(sides, order))


def comparable(value: Any) -> Any:
    """Arrays, lists and tuples of the same items become equal."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {key: comparable(item) for key, item in value.items()}
    return [comparable(item) for item in value] if isinstance(value, list | tuple) else value


def _shown(value: object) -> str:
    return f"types.{value.name}" if isinstance(value, types.DALIDataType) else repr(value)


class Stage:
    """One step of a recipe. Subclasses define `apply` and `reference`, and the rest as needed.

    With masks, a stage defines `for_field`, or sets `moves_pixels` to False. Two stages of one
    class are equal if their attributes are.
    """

    moves_pixels = True

    @property
    def extra_fields(self) -> Set[str]:
        """The sample's fields that come with its draws: by default, those of its inner stages."""
        return {name for stage in inner_stages(self) for name in stage.extra_fields}

    @property
    def needs_foreground(self) -> bool:
        """Whether `draw` takes the mask's `foreground` too, where there is a mask."""
        return any(stage.needs_foreground for stage in inner_stages(self))

    def _arguments(self) -> tuple[Sequence[object], Mapping[str, object]]:
        """By position and by keyword."""
        return (), vars(self)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Stage) or type(other) is not type(self):
            return NotImplemented
        return other is self or comparable(self._arguments()) == comparable(other._arguments())

    def __hash__(self) -> int:
        return hash(type(self))

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        values, keywords = self._arguments()
        listed = *map(_shown, values), *(f"{k}={_shown(value)}" for k, value in keywords.items())
        return f"{type(self).__name__}({', '.join(listed)})"

    @property
    def name(self) -> str:
        """The class's name in snake case."""
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(self).__name__).lower()

    def draw(self, x: DataNode, spec: DataSpec) -> dict[str, DataNode]:
        """The stage's random values, as DataNodes. `apply` and `reference` get them as keywords."""
        return {}

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        """Adds the stage's operators to the graph, and returns one DataNode."""
        raise NotImplementedError(f"{type(self).__name__} does not define apply().")

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        """The right output for a batch, given each drawn value as a list with one per sample."""
        raise NoReferenceError(f"{type(self).__name__} does not define reference().")

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        """The absolute error allowed in each sample: a number, or an array for its elements."""
        dtype = self.output(spec).numpy_dtype
        return [dn.reference.allowed_error(y, dtype) for y in expected]

    def expectation(
        self, samples: Samples, spec: DataSpec, **drawn: Samples
    ) -> tuple[Samples, Tolerances]:
        """The reference and its tolerance. Define it if the tolerance depends on the draws."""
        expected = self._one_each("reference", self.reference(samples, spec, **drawn), samples)
        expected = [np.asarray(y) for y in expected]
        allowed = self.tolerance(samples, expected, spec)
        return expected, self._one_each("tolerance", allowed, samples)

    def _one_each(self, method: str, values: object, samples: Samples) -> list:
        if not isinstance(values, Iterable) or len(items := list(values)) != len(samples):
            raise StageDefinitionError(
                f"Stage {self.name} cannot be checked: its {method}() must return a list with one "
                f"item for each of the {len(samples)} samples."
            )
        return items

    def runs_its_reference(self, spec: DataSpec) -> bool:
        """Whether `apply` only calls the reference, so that their agreeing proves nothing."""
        return False

    def output(self, spec: DataSpec) -> DataSpec:
        """Describes the output. Define it if the type, layout or scale changes."""
        return spec

    def fixed_shape(self, shape: Shape, spec: DataSpec) -> Shape | None:
        """The output's shape, if the output depends on its own sample alone, and can be cached."""
        return None

    def findings(self) -> Mapping[str, DataSpec]:
        """Its draws that come from the data, and not from chance. A cache keeps them too.

        A stage with any has only a largest `fixed_shape`.
        """
        return {}

    def trace(self, sides: np.ndarray, **drawn: np.ndarray) -> Trace:
        """Where one volume's voxels go, unless they stay. `sides` are along D, H and W."""
        return Trace(np.eye(4), sides)

    def is_costly(self, spec: DataSpec) -> bool:
        """Whether caching its output saves much, even if that is no smaller."""
        return False

    def for_field(self, field: str, image: DataSpec) -> "Stage | None":
        """The stage that the sample's "mask" or "label" goes through, with the same drawn values.

        `image` describes this stage's own input. None leaves the field alone.
        """
        return None

    def _axes(self, names: str, spec: DataSpec) -> list[int]:
        if not set(names) <= set(spec.layout):
            raise ValueError(
                f"Stage {self.name} is given layout {spec.layout!r}; expected one with "
                f"{', '.join(names)}."
            )
        return [spec.layout.index(name) for name in names]

    def _height_axis(self, spec: DataSpec) -> int:
        if "HW" not in spec.layout:
            raise ValueError(
                f"Stage {self.name} is given layout {spec.layout!r}; expected one with HW in it."
            )
        return spec.layout.index("HW")


def inner_stages(stage: Stage) -> list[Stage]:
    held = (x for v in vars(stage).values() for x in (v if isinstance(v, list | tuple) else [v]))
    return [x for x in held if isinstance(x, Stage)]


def with_extents(shape: Shape, layout: str, axes: str, extents: Sequence[int]) -> Shape:
    new = dict(zip(axes, extents, strict=True))
    return tuple(new.get(axis, extent) for axis, extent in zip(layout, shape, strict=True))


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith(f"{__package__}.")


def is_unchanged(stage: Stage) -> bool:
    """A subclass, or an instance with a method replaced, may do something else."""
    is_own = is_built_in(type(stage)) and not any(map(callable, vars(stage).values()))
    return is_own and all(map(is_unchanged, inner_stages(stage)))


def applies_as(stage: Stage, kind: type[Stage]) -> bool:
    """Whether its `apply` is that class's own."""
    return getattr(stage.apply, "__func__", None) is kind.apply


def output_of(stage: Stage, spec: DataSpec) -> DataSpec:
    """A user's stage need not say that it changes the channels."""
    output = stage.output(spec)
    return output if is_built_in(type(stage)) else replace(output, channels=None)


def follower_of(stage: Stage, role: str, image: DataSpec) -> Stage | None:
    """`for_field`, unless a user's `apply` might move the image and leave its mask behind."""
    follower = stage.for_field(role, image)
    own = {name for kind in type(stage).__mro__ if not is_built_in(kind) for name in vars(kind)}
    stays = not stage.moves_pixels and follower is not stage
    if role == MASK and "apply" in own and not (stays or "for_field" in own | set(vars(stage))):
        raise ValueError(
            f"The data has masks, but stage {stage.name} does not say what becomes of them. Define "
            "its for_field() if it moves pixels, or else set moves_pixels = False in its class."
        )
    return follower


def draws_of(
    stage: Stage, x: DataNode, spec: DataSpec, foreground: DataNode | None
) -> dict[str, DataNode]:
    extra = {FOREGROUND: foreground} if foreground is not None and stage.needs_foreground else {}
    return call_with_conditionals(stage.draw, x, spec, **extra)


def call_with_conditionals(
    method: Callable[..., _Result], x: DataNode, spec: DataSpec, **drawn: DataNode
) -> _Result:
    """Lets a stage's method use `if` on a DataNode.

    Only a method that needs it is converted: that breaks others, such as Python operators.
    """
    try:
        return method(x, spec, **drawn)
    except TypeError as error:
        if not _dali.needs_conditionals(error):
            raise
    with _dali.conditionals(x, *drawn.values()):
        return _dali.converted(method)(x, spec, **drawn)


class ExactStage(Stage):
    """A stage that only moves values, so that any difference is a fault."""

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        return [0] * len(samples)


class Identity(ExactStage):
    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        return x

    def fixed_shape(self, shape: Shape, spec: DataSpec) -> Shape | None:
        return shape

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        return samples
