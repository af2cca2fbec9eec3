"""An operator call with its arguments checked, in the form that every backend takes."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from nvidia.dali import types

from . import _arguments as check
from ._varying import finite_flags, is_per_sample

# The norms are `normalize` under other names.
ROLES = {
    "mean": "mean",
    "stddev": "spread",
    "variance": "spread",
    "scale": "scale",
    "gamma": "scale",
    "shift": "shift",
    "beta": "shift",
}

_LARGEST_PIXELS: dict[Any, int] = {np.dtype("uint8"): 255, np.dtype("uint16"): 65535}

_Call = TypeVar("_Call", bound="Call")
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Call:
    """Each operator has a subclass. All the names here are those of the plugin's schemas."""

    operator: ClassVar[str]

    operands: dict[str, Any]  # each a constant array, or a value per sample
    options: dict[str, Any]  # plain constants

    @property
    def outputs(self) -> int:
        return 1

    @property
    def fractions(self) -> list[float]:
        """The percentiles that the call asks for, if any, from 0 to 1."""
        return [float(q) / 100 for q in self.options.get("q", self.options.get("percentiles", []))]

    @property
    def per_sample(self) -> dict[str, Any]:
        return {name: v for name, v in self.operands.items() if is_per_sample(v)}

    def output_type(self, input_type: types.DALIDataType) -> types.DALIDataType:
        return self.options.get("dtype", types.FLOAT)

    def warn_of_unit_scale(self, dtype: np.dtype | None) -> None:
        """torchvision's statistics on undivided pixels give values near 1000, silently."""
        given = [self.operands.get(name) for name in ("mean", "stddev")]
        if (
            self.options.get("unit_scale_warning")
            and dtype in _LARGEST_PIXELS
            and all(isinstance(v, np.ndarray) and ((v > 0) & (v < 1)).all() for v in given)
        ):
            largest = _LARGEST_PIXELS[dtype]
            warnings.warn(
                f"`mean` and `stddev` seem to be on the 0-1 scale, but `x` is {dtype}, on the "
                f"0-{largest} scale. Multiply both by {largest}, or pass unit_scale_warning=False.",
                stacklevel=2,
            )

    def with_operands(self: _Call, replacements: dict[str, Any]) -> _Call:
        return replace(self, operands=self.operands | replacements)

    def with_options(self: _Call, **replacements: Any) -> _Call:
        return replace(self, options=self.options | replacements)

    def masked(self: _Call, mask: Any) -> _Call:
        if isinstance(mask, str) and mask in ("nonzero", "finite"):
            return self.with_options(**{mask: True})
        expected = "'nonzero', 'finite' or a DataNode"
        return self.with_operands(check.elementwise("mask", mask, expected))

    def with_finite_mask(self: _Call, x: Any) -> _Call:
        """No kernel knows mask="finite", so it becomes a mask that is made from `x`."""
        options = dict(self.options)
        if not options.pop("finite", False):
            return self
        return replace(self, options=options).with_operands({"mask": finite_flags(x)})

    def result(self, outputs: Sequence[Any]) -> Any:
        """What the operator returns: its one output, or a tuple of several."""
        return outputs[0] if self.outputs == 1 else tuple(outputs)


class Normalization(Call):
    """A call that moves and scales each group of elements by the group's statistics."""

    @property
    def reduces(self) -> bool:
        return not {"mean", "spread"} <= {ROLES.get(name) for name in self.operands}

    @property
    def pools_batch(self) -> bool:
        return self.reduces and self.options.get("batch", False)

    def default_axes(
        self, layout: str, rank: int, supplied: Sequence[tuple[int, ...]]
    ) -> tuple[int, ...]:
        """The axes of a group where the call selects none, given its statistics' shapes."""
        return tuple(range(rank))


class MinMax(Normalization):
    operator = "min_max"

    @property
    def bounds(self) -> tuple[float, float]:
        """What no output passes."""
        low, high = sorted((self.options["low"], self.options["high"]))
        return (low, high) if self.options.get("clip_tails", True) else (-np.inf, np.inf)


class Implementations(Generic[_Function]):
    """One backend's function for each operator."""

    def __init__(self, backend: str) -> None:
        self.backend = backend
        self.functions: dict[str, _Function] = {}

    def of(self, *operators: str) -> Callable[[_Function], _Function]:
        """A decorator that enters a function in the table."""

        def enter(function: _Function) -> _Function:
            self.functions |= dict.fromkeys(operators, function)
            return function

        return enter

    def __getitem__(self, call: Call) -> _Function:
        if call.operator not in self.functions:
            raise NotImplementedError(f"{self.backend} has no `{call.operator}`.")
        return self.functions[call.operator]
