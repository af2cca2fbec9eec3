"""Batch norm, with the batch's own statistics or supplied ones."""

from collections.abc import Sequence

import numpy as np
from nvidia.dali.pipeline import do_not_convert

from .. import _arguments as check
from .._call import Normalization
from .._geometry import Shape, required_layout
from .._types import Bounds, Common, Data, DataType, Parameter
from ..backends import Backend, dispatch


class BatchNorm(Normalization):
    operator = "batch_norm"

    @property
    def pools_batch(self) -> bool:
        return self.reduces

    def default_axes(self, layout: str, rank: int, supplied: Sequence[Shape]) -> Shape:
        return tuple(axis for axis, name in enumerate(required_layout(layout)) if name != "C")


@do_not_convert
def batch_norm(
    x: Data | np.ndarray,
    *,
    mean: Parameter | None = None,
    variance: Parameter | None = None,
    gamma: Parameter = 1,
    beta: Parameter = 0,
    epsilon: float = 1e-5,
    activation: str | Bounds | None = None,
    dtype: DataType | None = None,
    output_layout: str | None = None,
    backend: Backend = "plugin",
    **common: Common,
) -> Data:
    """Computes ``activation(gamma * (x - mean) / sqrt(variance + epsilon) + beta)``.

    Uses the supplied `mean` and `variance`, or with neither pools all axes but C over the batch.
    `x` needs a layout. `activation` is ``"relu"``, ``"relu6"`` or ``(low, high)``.
    """
    if (mean is None) != (variance is None):
        raise ValueError("Only one of `mean` and `variance` was given; expected both or neither.")
    operands = check.parameters(mean=mean, variance=variance, gamma=gamma, beta=beta)
    options = {
        **check.output(dtype, output_layout),
        "epsilon": check.number("epsilon", epsilon, negative=False),
        **check.activation(activation),
    }
    return dispatch(x, BatchNorm(operands, options), backend, common)
