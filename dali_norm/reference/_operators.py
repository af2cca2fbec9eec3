"""Gives each public operator a reference with the same keywords."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._arguments import EXPECTED_TYPES, text
from .._call import Call
from .._formulas import evaluate
from .._geometry import check_rank
from .._varying import PerSample
from ..backends import CHECK_ONLY


def _run(call: Call, samples: Sequence[ArrayLike], layout: str | None) -> Any:
    batch = [np.asarray(sample) for sample in samples]
    layout = text("layout", layout or "")
    for index, x in enumerate(batch):
        # Wider types than the operators take are fine here: they are what Python lists become.
        if x.dtype.kind not in "uif":
            raise TypeError(f"`x` has type {x.dtype} in sample {index}; expected {EXPECTED_TYPES}.")
        check_rank(x.ndim)
        rank = len(layout) or batch[0].ndim
        if x.ndim != rank:
            source = f"`layout` {layout!r}" if layout else "sample 0"
            raise ValueError(
                f"`x` has rank {x.ndim} in sample {index}; expected {rank}, like {source}."
            )
    for name, operand in call.per_sample.items():
        if not isinstance(operand, PerSample):
            raise TypeError(
                f"`{name}` is a {type(operand).__name__}; expected reference.PerSample."
            )
        if len(operand.values) != len(batch):
            raise ValueError(
                f"`{name}` has {len(operand.values)} values; expected one for each of the "
                f"{len(batch)} samples."
            )
    call = call.with_finite_mask(PerSample(batch))
    return call.result(
        evaluate(call, batch, layout) if batch else [[] for _ in range(call.outputs)]
    )


def reference_for(operator: Callable[..., Any]) -> Callable[..., Any]:
    """A function of `(x, *, layout, ...)`, whose other keywords and defaults are `operator`'s."""
    parameters = dict(inspect.signature(operator).parameters)
    del parameters["backend"], parameters["common"]
    parameters["x"] = parameters["x"].replace(annotation=Sequence[ArrayLike])
    layout = inspect.Parameter(
        "layout", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=str | None
    )
    signature = inspect.Signature([*parameters.values(), layout])

    def reference(*args: Any, **keywords: Any) -> Any:
        arguments = signature.bind(*args, **keywords).arguments
        layout = arguments.pop("layout", None)
        return _run(operator(**arguments, backend=CHECK_ONLY), arguments["x"], layout)

    reference.__name__ = reference.__qualname__ = name = operator.__name__
    reference.__doc__ = f"`dali_norm.{name}` in float64, on a list of arrays with a `layout`."
    reference.__dict__["__signature__"] = signature
    return reference
