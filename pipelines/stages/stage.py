"""What a stage is: a piece of DALI graph, with the reference and tolerance that judge it."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
from nvidia.dali import types
from nvidia.dali.data_node import DataNode

import dali_norm as dn
from dali_norm.backends import Backend

from ..sources.feed import Feed

# The fields of a sample.
IMAGE, LABEL, MASK = "image", "label", "mask"

Samples: TypeAlias = list[np.ndarray]
Tolerances: TypeAlias = Sequence[float | np.ndarray]


class StageDefinitionError(ValueError):
    """A stage's method breaks its contract, whatever the file."""


class NoReferenceError(NotImplementedError):
    """The stage defines no reference."""


@dataclass(frozen=True)
class DataSpec:
    """What is known of a stage's input while the graph is built, and how the pipeline runs.

    `value_range` is the scale of the pixels, such as (0, 255), or None where they have none.
    `stored_dtype`, `stored_rank` and `needs_numpy` describe the files: the type that holds their
    values, their rank, and whether DALI cannot decode some of them. `padding` is the value of what
    a crop adds. `feed` can decode the files ahead of the graph, while their bytes are unchanged.
    `known_sides` pairs the input with a way to its sides, where a fusion may never compute it.
    `classes` is their number, and `is_padding` flags the samples that only fill up a batch.
    `channels` is the extent of C, as far as the built-in stages know it.
    """

    dtype: types.DALIDataType = types.UINT8
    layout: str = ""
    value_range: tuple[float, float] | None = None
    device: str = "cpu"
    backend: str = "plugin"
    stored_dtype: types.DALIDataType = types.UINT8
    stored_rank: int = 3
    needs_numpy: bool = False
    padding: int = 0
    feed: Feed | None = field(default=None, compare=False, repr=False)
    known_sides: tuple[DataNode, Callable[[], DataNode]] | None = field(
        default=None, compare=False, repr=False
    )
    classes: int = 0
    is_padding: Callable[[], DataNode] | None = field(default=None, compare=False, repr=False)
    channels: int | None = field(default=None, compare=False)

    @property
    def numpy_dtype(self) -> np.dtype:
        return np.dtype(types.to_numpy_type(self.dtype))

    @property
    def operator_backend(self) -> Backend:
        """The `backend=` to give a dali_norm operator on this input."""
        return dn.NumbaBackend(self.dtype, self.layout) if self.backend == "numba" else self.backend

    def sides_of(self, x: DataNode) -> DataNode:
        """The height and width of `x`."""
        if self.known_sides is not None and self.known_sides[0] is x:
            return self.known_sides[1]()
        first = self.layout.index("H")
        return x.shape()[first : first + 2]


class Stage:
    """One step of a recipe. Subclasses define `apply` and `reference`, and the rest as needed.

    With masks, a stage defines `for_field`, or sets `moves_pixels` to False.
    """

    moves_pixels = True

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


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith(f"{__package__}.")


def output_of(stage: Stage, spec: DataSpec) -> DataSpec:
    """A user's stage need not say that it changes the channels."""
    output = stage.output(spec)
    return output if is_built_in(type(stage)) else replace(output, channels=None)


def follower_of(stage: Stage, field: str, image: DataSpec) -> Stage | None:
    """`for_field`, unless a user's `apply` might move the image and leave its mask behind."""
    follower = stage.for_field(field, image)
    own = {name for kind in type(stage).__mro__ if not is_built_in(kind) for name in vars(kind)}
    has_said = not stage.moves_pixels or "for_field" in own | set(vars(stage)) or follower is stage
    if field == MASK and "apply" in own and not has_said:
        raise ValueError(
            f"The data has masks, but stage {stage.name} does not say what becomes of them. Define "
            "its for_field() if it moves pixels, or else set moves_pixels = False in its class."
        )
    return follower


class ExactStage(Stage):
    """A stage that only moves values, so that any difference is a fault."""

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        return [0] * len(samples)


class MovingStage(ExactStage):
    """An exact stage that finds its axes by name, and so serves a mask as it does the image."""

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        return self if field == MASK else None
