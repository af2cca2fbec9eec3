"""Compares any piece of a DALI graph with a function of arrays."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from nvidia.dali import Pipeline, fn
from nvidia.dali.data_node import DataNode

from dali_norm import _dali
from dali_norm._arguments import number
from dali_norm.reference import allowed_error

from ..devices import choose_device, default_threads, device_id_for
from ..recipes.run import to_arrays
from ..stages.stage import Samples, Tolerances
from .hard_samples import hard_samples
from .report import Report
from .rows import Outputs, Row

Operator: TypeAlias = Callable[[DataNode], DataNode]
Tolerance: TypeAlias = float | Callable[[np.ndarray], ArrayLike] | None


def check_operator(
    operator: Operator,
    reference: Callable[[np.ndarray], ArrayLike],
    samples: Iterable[ArrayLike] | Mapping[str, ArrayLike] | None = None,
    *,
    layout: str = "HWC",
    dtype: DTypeLike = np.uint8,
    device: str | None = None,
    tolerance: Tolerance = None,
) -> Report:
    """Runs `operator` on `samples` as one batch, and `reference` on each of them.

    Args:
        samples: Arrays of one type, in a list or by name. By default hard ones of `dtype`.
        device: Of the input. By default any GPU, but the CPU for a Python or Numba function.
        tolerance: The absolute error allowed, or a function from the right array to that.

    Example:
        ``check_operator(fn.flip, lambda x: x[:, ::-1]).assert_ok()``
    """
    for name, function in ("operator", operator), ("reference", reference):
        if not callable(function):
            raise TypeError(f"`{name}` is a {type(function).__name__}; expected a function.")
    if tolerance is not None and not callable(tolerance):
        tolerance = number("tolerance", tolerance, negative=False)
    named = _hard(layout, dtype) if samples is None else _given(samples, layout)
    inputs, chosen = list(named.values()), choose_device(device, "plugin")
    if device is None and chosen == "gpu" and _calls_a_function(operator, inputs, layout):
        chosen = "cpu"
    pipeline, _ = _graph(operator, inputs, layout, chosen)
    try:
        (batch,) = pipeline.run()
        outputs = Outputs(list(named), to_arrays(batch), batch.layout())
    finally:
        _dali.shut_down(pipeline)

    def expect(positions: list[int]) -> tuple[Samples, Tolerances]:
        expected = [_numbers(reference(inputs[position].copy())) for position in positions]
        return expected, [_allowed(y, outputs.samples[0].dtype, tolerance) for y in expected]

    name = getattr(operator, "__name__", "")
    row = Row(name if name.isidentifier() else "operator")
    row.judge(outputs, expect)
    return Report([row.result()], len(inputs), chosen, "DALI", [], noun="sample")


def _hard(layout: str, dtype: DTypeLike) -> dict[str, np.ndarray]:
    try:
        is_numeric = np.dtype(dtype).kind in "uif"
    except TypeError:
        is_numeric = False
    if not is_numeric:
        raise ValueError(f"`dtype` is {dtype!r}; expected one of NumPy's integers or floats.")
    if not layout:
        raise ValueError("`layout` is empty; expected a letter for each axis, or `samples`.")
    return hard_samples(layout, np.dtype(dtype))


def _given(
    samples: Iterable[ArrayLike] | Mapping[str, ArrayLike], layout: str
) -> dict[str, np.ndarray]:
    if not isinstance(samples, Mapping):
        samples = {f"sample {index}": x for index, x in enumerate(samples)}
    named = {str(name): np.array(x, order="C") for name, x in samples.items()}
    if not named:
        raise ValueError("`samples` is empty; expected at least one array.")
    first = next(iter(named.values()))
    for name, x in named.items():
        if layout and x.ndim != len(layout):
            raise ValueError(
                f"`samples` has {name} of shape {x.shape}, but `layout` is {layout!r}; expected a "
                "list of arrays with an axis for each letter."
            )
        if (x.dtype, x.ndim) != (first.dtype, first.ndim):
            raise ValueError(
                f"`samples` has {name} of type {x.dtype} and rank {x.ndim}; expected {first.dtype} "
                f"and {first.ndim}, as the first."
            )
    return named


def _graph(
    operator: Operator, inputs: Samples, layout: str, device: str
) -> tuple[Pipeline, DataNode]:
    pipeline = Pipeline(
        len(inputs), default_threads(), device_id_for(device), seed=0, prefetch_queue_depth=1
    )
    with pipeline:
        x = fn.external_source(lambda: inputs, layout=layout)
        output = operator(x.gpu() if device == "gpu" else x)
        if not isinstance(output, DataNode):
            raise TypeError(f"`operator` returned {type(output).__name__}; expected a DataNode.")
        pipeline.set_outputs(output)
    return pipeline, output


def _calls_a_function(operator: Operator, inputs: Samples, layout: str) -> bool:
    """A Python or Numba function is written for one device, and that is seldom the GPU."""
    try:
        nodes = [_graph(operator, inputs, layout, "cpu")[1]]
    except (RuntimeError, ValueError, TypeError):  # it may take only the GPU's data
        return False
    for node in nodes:
        if "Function" in _dali.operator_of(node):
            return True
        nodes += [x for x in node.source.inputs if all(x is not seen for seen in nodes)]
    return False


def _numbers(values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "buif":
        raise TypeError(f"`reference` returned {type(values).__name__}; expected an array.")
    return array


def _allowed(expected: np.ndarray, dtype: np.dtype, tolerance: Tolerance) -> float | np.ndarray:
    if callable(tolerance):
        return np.broadcast_to(tolerance(expected), expected.shape)
    if tolerance is not None:
        return tolerance
    are_whole = "f" not in (expected.dtype.kind, dtype.kind)
    return 0 if are_whole else allowed_error(expected, dtype)
