"""Instance norm."""

from collections.abc import Sequence

import numpy as np
from nvidia.dali.pipeline import do_not_convert

from .. import _arguments as check
from .._call import Normalization
from .._geometry import Shape, required_layout
from .._types import Bounds, Common, Data, DataType, Parameter
from ..backends import Backend, dispatch


class InstanceNorm(Normalization):
    operator = "instance_norm"

    def default_axes(self, layout: str, rank: int, supplied: Sequence[Shape]) -> Shape:
        if not set(required_layout(layout)) & set("DHW"):
            raise ValueError(f"`x` has layout {layout!r}; expected one with D, H or W.")
        return tuple(axis for axis, name in enumerate(layout) if name in "DHW")


@do_not_convert
def instance_norm(
    x: Data | np.ndarray,
    *,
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

    The statistics cover D, H and W: per sample, frame and channel. `x` needs a layout.
    `activation` is ``"relu"``, ``"relu6"`` or ``(low, high)``.
    """
    options = {
        **check.output(dtype, output_layout),
        "epsilon": check.number("epsilon", epsilon, negative=False),
        **check.activation(activation),
    }
    operands = check.parameters(gamma=gamma, beta=beta)
    return dispatch(x, InstanceNorm(operands, options), backend, common)
