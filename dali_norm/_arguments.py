"""Checks of single arguments, made when an operator is called."""

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from nvidia.dali import types

from ._limits import MAX_RANK, MOST_PERCENTILES
from ._varying import is_per_sample, joined

# The order of each gives the codes that the kernels switch on.
INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos")
DATA_TYPES: dict[Any, np.dtype] = {
    types.UINT8: np.dtype("uint8"),
    types.INT8: np.dtype("int8"),
    types.UINT16: np.dtype("uint16"),
    types.INT16: np.dtype("int16"),
    types.UINT32: np.dtype("uint32"),
    types.INT32: np.dtype("int32"),
    types.FLOAT16: np.dtype("float16"),
    types.FLOAT: np.dtype("float32"),
}
EXPECTED_TYPES = "uint8, int8, uint16, int16, uint32, int32, float16 or float32"
_FLOAT32 = np.finfo(np.float32)
_ACTIVATIONS = {"relu": (0, None), "relu6": (0, 6)}


def is_listed(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1


def data_type(name: str, value: Any) -> Any:
    if not isinstance(value, types.DALIDataType):
        # Dynamic mode has type objects of its own.
        value = getattr(value, "type_id", value)
    if not isinstance(value, types.DALIDataType):
        raise TypeError(f"`{name}` is {value!r}; expected a DALI type such as types.FLOAT16.")
    if value not in DATA_TYPES:
        raise TypeError(f"`{name}` has type {value.name.lower()}; expected {EXPECTED_TYPES}.")
    return value


def _unwrapped(value: Any) -> Any:
    return value.value if isinstance(value, types.ScalarConstant) else value


def _numeric(name: str, value: Any, expected: str) -> np.ndarray:
    try:
        array = np.asarray(_unwrapped(value))
    except (ValueError, TypeError) as error:
        raise TypeError(
            f"`{name}` is not a regular array of numbers; expected {expected}."
        ) from error
    if array.dtype.kind not in "buif":
        raise TypeError(f"`{name}` is {value!r}; expected {expected}.")
    return array


def to_float32(values: Any) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.array(values, dtype=np.float32, order="C")


def number(name: str, value: Any, *, negative: bool = True, infinite: bool = False) -> float:
    value = _unwrapped(value)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise TypeError(f"`{name}` is {value!r}; expected a constant number.")
    result = float(value)
    # DALI stores float32. Outside its normal range that is more than rounding, so all agree to it.
    if not float(_FLOAT32.smallest_normal) <= abs(result) <= float(_FLOAT32.max):
        result = float(to_float32(result))
    if float(value) < 0 and not negative:
        raise ValueError(f"`{name}` is {value}; expected 0 or more.")
    if math.isnan(result) or (math.isinf(result) and not infinite):
        raise ValueError(f"`{name}` is {value}; expected a finite number.")
    return result


def integer(name: str, value: Any) -> int:
    value = _unwrapped(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"`{name}` is {value!r}; expected a constant integer.")
    if not -(2**63) <= int(value) < 2**63:
        raise ValueError(f"`{name}` is {value}; expected an integer of at most 64 bits.")
    return int(value)


def flag(name: str, value: Any) -> bool:
    value = _unwrapped(value)
    if not isinstance(value, numbers.Integral | np.bool_):
        raise TypeError(f"`{name}` is {value!r}; expected True or False.")
    return bool(value)


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"`{name}` is {value!r}; expected a string.")
    return value


def choice(name: str, value: Any, choices: Sequence[str]) -> str:
    if text(name, value) not in choices:
        raise ValueError(f"`{name}` is {value!r}; expected one of {', '.join(map(repr, choices))}.")
    return value


def _per_sample(name: str, value: Any, check_item: Callable[[str, Any], Any]) -> Any:
    """`value` as one per-sample value, if it is one or is a list with some. Otherwise None."""
    if isinstance(value, list | tuple) and any(map(is_per_sample, value)):
        return joined(name, [check_item(name, item) for item in value])
    return value if is_per_sample(value) else None


def parameter(name: str, value: Any, *, negative: bool = True) -> Any:
    """A per-sample value as it is, or a constant as a float32 array of its own."""
    if (
        own := _per_sample(name, value, functools.partial(parameter, negative=negative))
    ) is not None:
        return own
    array = to_float32(_numeric(name, value, "a number, an array of numbers or a DataNode"))
    if array.size == 0:
        raise ValueError(f"`{name}` has shape {array.shape}; expected at least one element.")
    if np.isnan(array).any():
        raise ValueError(f"`{name}` has nan; expected numbers.")
    if not negative and (array < 0).any():
        raise ValueError(f"`{name}` has {array[array < 0][0]:g}; expected no negative values.")
    return array


def whole_numbers(name: str, values: np.ndarray, where: str = "") -> tuple[int, ...]:
    for value in values.flat:
        if not (abs(float(value)) <= 2**53 and value == int(value)):
            raise ValueError(f"`{name}` has {value:g}{where}; expected whole numbers.")
    return tuple(int(value) for value in values.flat)


def coordinates(name: str, value: Any) -> Any:
    if (own := _per_sample(name, value, coordinates)) is not None:
        return own
    array = _numeric(name, value, "whole numbers or a DataNode")
    if array.ndim > 1 or array.size == 0:
        raise ValueError(f"`{name}` has shape {array.shape}; expected one number for each axis.")
    return np.array(whole_numbers(name, array), dtype=np.int64)


def regions(**values: Any) -> dict[str, Any]:
    return {name: coordinates(name, value) for name, value in values.items() if value is not None}


def mirror(value: Any) -> dict[str, Any]:
    if is_per_sample(value):
        return {"mirror": value}
    return {"mirror": np.array(True)} if value is not None and flag("mirror", value) else {}


def bounds(name: str, value: Any) -> list[float]:
    if not isinstance(value, tuple | list | np.ndarray) or len(value) != 2:
        raise TypeError(f"`{name}` is {value!r}; expected (low, high).")
    low, high = (
        default if bound is None else float(to_float32(number(name, bound, infinite=True)))
        for bound, default in zip(value, (-math.inf, math.inf), strict=True)
    )
    if low > high:
        raise ValueError(f"`{name}` is {tuple(value)}; expected low <= high.")
    return [low, high]


def percentiles(name: str, values: Any) -> list[str]:
    """As decimal text, since DALI would round a number to float32, and so pick other ranks."""
    if not 1 <= len(values) <= MOST_PERCENTILES:
        raise ValueError(f"`{name}` has {len(values)} numbers; expected 1 to {MOST_PERCENTILES}.")
    for value in map(_unwrapped, values):
        number(name, value)
        if not 0 <= value <= 100:
            raise ValueError(f"`{name}` has {value}; expected numbers from 0 to 100.")
    return [repr(float(_unwrapped(value))) for value in values]


def axis_selection(**choices: Any) -> dict[str, Any]:
    """Whichever one of `axes`, `axis_names` and `axis_mask` is given, checked."""
    given = [name for name, value in choices.items() if value is not None]
    if len(given) > 1:
        raise ValueError(f"`{given[0]}` and `{given[1]}` were both given; expected only one.")
    if not given:
        return {}
    name, value = given[0], choices[given[0]]
    if name == "axis_names":
        value = text(name, value)
    elif name == "axis_mask":
        value = integer(name, value)
        if not 0 <= value < 1 << MAX_RANK:
            raise ValueError(f"`axis_mask` is {value}; expected 1 to {(1 << MAX_RANK) - 1}.")
    else:
        value = [integer(name, axis) for axis in (value if is_listed(value) else [value])]
    if not value:
        raise ValueError(f"`{name}` selects no axis; expected at least one.")
    return {name: value}


def parameters(**values: Any) -> dict[str, Any]:
    return {
        name: parameter(name, value, negative=name not in ("stddev", "variance"))
        for name, value in values.items()
        if value is not None
    }


def output(dtype: Any, output_layout: Any = None) -> dict[str, Any]:
    options = {} if dtype is None else {"dtype": data_type("dtype", dtype)}
    if output_layout is not None and text("output_layout", output_layout):
        options["output_layout"] = output_layout
    return options


def activation(value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        if value not in _ACTIVATIONS:
            raise ValueError(f"`activation` is {value!r}; expected 'relu', 'relu6' or (low, high).")
        value = _ACTIVATIONS[value]
    return {} if value is None else {"clip": bounds("activation", value)}


def elementwise(name: str, value: Any, expected: str = "a DataNode") -> dict[str, Any]:
    if value is not None and not is_per_sample(value):
        given = repr(value) if isinstance(value, str) else f"a {type(value).__name__}"
        raise (ValueError if isinstance(value, str) else TypeError)(
            f"`{name}` is {given}; expected {expected}. Wrap an array in types.Constant, "
            "or in PerSample for the reference."
        )
    return {} if value is None else {name: value}
