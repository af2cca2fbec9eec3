"""An operator call with its arguments checked, in the form that every backend takes."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _arguments as check

_ACTIVATIONS = {"relu": (0, None), "relu6": (0, 6)}


@dataclass(frozen=True)
class Call:
    """The names in `operands` and `options` are those of the plugin's schemas."""

    operator: str
    operands: dict[str, Any]  # each a constant array, or a value per sample
    options: dict[str, Any]  # plain constants

    @property
    def per_sample(self) -> dict[str, Any]:
        return {name: v for name, v in self.operands.items() if check.is_per_sample(v)}

    def warn_of_unit_scale(self, dtype: np.dtype) -> None:
        """torchvision's statistics on undivided pixels give values near 1000, silently."""
        given = [self.operands.get(name) for name in ("mean", "stddev")]
        if dtype == np.uint8 and all(
            isinstance(v, np.ndarray) and v.size == 3 and ((v > 0) & (v < 1)).all() for v in given
        ):
            warnings.warn(
                "`mean` and `stddev` seem to be on the 0-1 scale, but `x` is uint8, on the 0-255 "
                "scale. Multiply both by 255.",
                stacklevel=2,
            )

    def with_operands(self, replacements: dict[str, Any]) -> "Call":
        return Call(self.operator, self.operands | replacements, self.options)


def _parameters(**values: Any) -> dict[str, Any]:
    return {
        name: check.parameter(name, value, negative=name not in ("stddev", "variance"))
        for name, value in values.items()
        if value is not None
    }


def _output(dtype: Any, output_layout: Any = None) -> dict[str, Any]:
    options = {} if dtype is None else {"dtype": check.data_type("dtype", dtype)}
    if output_layout is not None and check.text("output_layout", output_layout):
        options["output_layout"] = output_layout
    return options


def _elementwise(name: str, value: Any, expected: str = "a DataNode") -> dict[str, Any]:
    if value is not None and not check.is_per_sample(value):
        given = repr(value) if isinstance(value, str) else f"a {type(value).__name__}"
        raise (ValueError if isinstance(value, str) else TypeError)(
            f"`{name}` is {given}; expected {expected}. Wrap an array in types.Constant, "
            "or in PerSample for the reference."
        )
    return {} if value is None else {name: value}


def _masked(operator: str, operands: dict[str, Any], options: dict[str, Any], mask: Any) -> Call:
    if isinstance(mask, str) and mask == "nonzero":
        return Call(operator, operands, options | {"nonzero": True})
    return Call(operator, operands | _elementwise("mask", mask, "'nonzero' or a DataNode"), options)


def normalize(
    *, axes: Any, axis_names: Any, axis_mask: Any, mean: Any, stddev: Any, scale: Any, shift: Any,
    epsilon: Any, ddof: Any, batch: Any, dtype: Any, roi_start: Any, roi_shape: Any, mirror: Any,
    output_layout: Any, mask: Any, min_stddev: Any, clip: Any,
) -> Call:  # fmt: skip
    operands = _parameters(mean=mean, stddev=stddev, scale=scale, shift=shift)
    for name, value in ("roi_start", roi_start), ("roi_shape", roi_shape):
        if value is not None:
            operands[name] = check.coordinates(name, value)
    if check.is_per_sample(mirror):
        operands["mirror"] = mirror
    elif mirror is not None and check.flag("mirror", mirror):
        operands["mirror"] = np.array(True)
    options = {
        **check.axis_selection(axes=axes, axis_names=axis_names, axis_mask=axis_mask),
        "epsilon": check.number("epsilon", epsilon, negative=False),
        "min_stddev": check.number("min_stddev", min_stddev, negative=False),
        "ddof": check.integer("ddof", ddof),
        "batch": check.flag("batch", batch),
        **_output(dtype, output_layout),
    }
    if clip is not None:
        options["clip"] = check.bounds("clip", clip)
    return _masked("normalize", operands, options, mask)


def min_max(
    *, axes: Any, axis_names: Any, axis_mask: Any, low: Any, high: Any, mask: Any, batch: Any,
    dtype: Any, output_layout: Any,
) -> Call:  # fmt: skip
    low = float(check.to_float32(check.number("low", low)))
    high = float(check.to_float32(check.number("high", high)))
    if not np.isfinite(check.to_float32(high - low)):
        raise ValueError(
            f"`low` is {low:g} and `high` is {high:g}; expected a difference that float32 holds."
        )
    options = {
        **check.axis_selection(axes=axes, axis_names=axis_names, axis_mask=axis_mask),
        "low": low,
        "high": high,
        "batch": check.flag("batch", batch),
        **_output(dtype, output_layout),
    }
    return _masked("min_max", {}, options, mask)


def _norm_options(epsilon: Any, activation: Any, dtype: Any, output_layout: Any) -> dict[str, Any]:
    options = _output(dtype, output_layout)
    options["epsilon"] = check.number("epsilon", epsilon, negative=False)
    if isinstance(activation, str):
        if activation not in _ACTIVATIONS:
            raise ValueError(
                f"`activation` is {activation!r}; expected 'relu', 'relu6' or (low, high)."
            )
        activation = _ACTIVATIONS[activation]
    if activation is not None:
        options["clip"] = check.bounds("activation", activation)
    return options


def instance_norm(
    *, gamma: Any, beta: Any, epsilon: Any, activation: Any, dtype: Any, output_layout: Any
) -> Call:
    options = _norm_options(epsilon, activation, dtype, output_layout)
    return Call("instance_norm", _parameters(gamma=gamma, beta=beta), options)


def batch_norm(
    *, mean: Any, variance: Any, gamma: Any, beta: Any, epsilon: Any, activation: Any, dtype: Any,
    output_layout: Any,
) -> Call:  # fmt: skip
    if (mean is None) != (variance is None):
        raise ValueError("Only one of `mean` and `variance` was given; expected both or neither.")
    operands = _parameters(mean=mean, variance=variance, gamma=gamma, beta=beta)
    return Call("batch_norm", operands, _norm_options(epsilon, activation, dtype, output_layout))


def lrn(
    *, size: Any, alpha: Any, beta: Any, k: Any, axes: Any, axis_names: Any, scaled: Any,
    even_window: Any, dtype: Any,
) -> Call:  # fmt: skip
    if check.integer("size", size) < 1:
        raise ValueError(f"`size` is {size}; expected 1 or more.")
    if check.text("even_window", even_window) not in ("onnx", "torch"):
        raise ValueError(f"`even_window` is {even_window!r}; expected 'onnx' or 'torch'.")
    options = {
        **check.axis_selection(axes=axes, axis_names=axis_names),
        "size": check.integer("size", size),
        "alpha": check.number("alpha", alpha, negative=False),
        "beta": check.number("beta", beta),
        "k": check.number("k", k, negative=False),
        "scaled": check.flag("scaled", scaled),
        "even_window": even_window,
        **_output(dtype),
    }
    return Call("lrn", {}, options)


def _statistics(operator: str, weights: Any, batch: Any, options: dict[str, Any]) -> Call:
    operands = _elementwise("weights", weights)
    return Call(operator, operands, options | {"batch": check.flag("batch", batch)})


def mean(
    *, axes: Any, axis_names: Any, axis_mask: Any, weights: Any, batch: Any, keep_dims: Any
) -> Call:
    options = check.axis_selection(axes=axes, axis_names=axis_names, axis_mask=axis_mask)
    options["keep_dims"] = check.flag("keep_dims", keep_dims)
    return _statistics("mean", weights, batch, options)


def moments(
    *, axes: Any, axis_names: Any, axis_mask: Any, weights: Any, ddof: Any, batch: Any
) -> Call:
    options = check.axis_selection(axes=axes, axis_names=axis_names, axis_mask=axis_mask)
    options["ddof"] = check.integer("ddof", ddof)
    return _statistics("moments", weights, batch, options)
