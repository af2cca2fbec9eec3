"""The public operators.

Each takes `backend` ("plugin", "numba", "python" or a `NumbaBackend`) and DALI's common keywords:
`name`, `device`, `preserve` and `bytes_per_sample_hint`.
"""

from collections.abc import Sequence
from typing import Any

from nvidia.dali.pipeline import do_not_convert

from . import _calls
from .backends import NumbaBackend, dispatch

Axes = int | Sequence[int] | None
Bounds = tuple[float | None, float | None]
Backend = str | NumbaBackend


@do_not_convert
def normalize(
    x: Any,
    *,
    axes: Axes = None,
    axis_names: str | None = None,
    axis_mask: int | None = None,
    mean: Any = None,
    stddev: Any = None,
    scale: Any = 1,
    shift: Any = 0,
    epsilon: float = 0,
    ddof: int = 0,
    batch: bool = False,
    dtype: Any = None,
    roi_start: Any = None,
    roi_shape: Any = None,
    mirror: Any = False,
    output_layout: str | None = None,
    mask: Any = None,
    min_stddev: float = 0,
    clip: Bounds | None = None,
    backend: Backend = "plugin",
    **common: Any,
) -> Any:
    """Computes ``scale * (x - mean) / sqrt(variance + epsilon) + shift``.

    Args:
        x: A ragged batch of rank 1 to 6.
        axes, axis_names, axis_mask: The axes to reduce; give at most one. By default those along
            which a supplied `mean` or `stddev` is broadcast, else all.
        mean, stddev: Computed unless supplied. A number, list or array is shared by the batch; a
            ``DataNode`` holds one value per sample. A zero divisor gives `shift`.
        scale, shift: In the same forms.
        epsilon: Added to the variance, whether computed or supplied.
        ddof: A computed variance is divided by the count less this.
        batch: Pools every element of the batch.
        dtype: The output type, float32 by default.
        roi_start, roi_shape: A crop, one whole number per axis, constant or per sample.
        mirror: Flips W; constant or per sample.
        output_layout: A permutation of the input's layout.
        mask: A ``DataNode`` over the uncropped input, or ``"nonzero"``. Statistics cover the
            selected elements, and the others come out as `shift`.
        min_stddev: The least that the divisor may be.
        clip: ``(low, high)``, applied last. Either may be ``None``.
    """
    call = _calls.normalize(
        axes=axes, axis_names=axis_names, axis_mask=axis_mask, mean=mean, stddev=stddev,
        scale=scale, shift=shift, epsilon=epsilon, ddof=ddof, batch=batch, dtype=dtype,
        roi_start=roi_start, roi_shape=roi_shape, mirror=mirror, output_layout=output_layout,
        mask=mask, min_stddev=min_stddev, clip=clip,
    )  # fmt: skip
    return dispatch(x, call, backend, common)


@do_not_convert
def min_max(
    x: Any,
    *,
    axes: Axes = None,
    axis_names: str | None = None,
    axis_mask: int | None = None,
    low: float = 0,
    high: float = 1,
    mask: Any = None,
    batch: bool = False,
    dtype: Any = None,
    output_layout: str | None = None,
    backend: Backend = "plugin",
    **common: Any,
) -> Any:
    """Maps each group's minimum to `low` and its maximum to `high`.

    A flat group, and whatever `mask` (a ``DataNode`` or ``"nonzero"``) leaves out, gives `low`.
    """
    call = _calls.min_max(
        axes=axes, axis_names=axis_names, axis_mask=axis_mask, low=low, high=high, mask=mask,
        batch=batch, dtype=dtype, output_layout=output_layout,
    )  # fmt: skip
    return dispatch(x, call, backend, common)


@do_not_convert
def instance_norm(
    x: Any,
    *,
    gamma: Any = 1,
    beta: Any = 0,
    epsilon: float = 1e-5,
    activation: str | Bounds | None = None,
    dtype: Any = None,
    output_layout: str | None = None,
    backend: Backend = "plugin",
    **common: Any,
) -> Any:
    """Computes ``activation(gamma * (x - mean) / sqrt(variance + epsilon) + beta)``.

    The statistics cover D, H and W: per sample, frame and channel. `x` needs a layout.
    `activation` is ``"relu"``, ``"relu6"`` or ``(low, high)``.
    """
    call = _calls.instance_norm(
        gamma=gamma, beta=beta, epsilon=epsilon, activation=activation, dtype=dtype,
        output_layout=output_layout,
    )  # fmt: skip
    return dispatch(x, call, backend, common)


@do_not_convert
def batch_norm(
    x: Any,
    *,
    mean: Any = None,
    variance: Any = None,
    gamma: Any = 1,
    beta: Any = 0,
    epsilon: float = 1e-5,
    activation: str | Bounds | None = None,
    dtype: Any = None,
    output_layout: str | None = None,
    backend: Backend = "plugin",
    **common: Any,
) -> Any:
    """Computes ``activation(gamma * (x - mean) / sqrt(variance + epsilon) + beta)``.

    Uses the supplied `mean` and `variance`, or with neither pools all axes but C over the batch.
    `x` needs a layout. `activation` is ``"relu"``, ``"relu6"`` or ``(low, high)``.
    """
    call = _calls.batch_norm(
        mean=mean, variance=variance, gamma=gamma, beta=beta, epsilon=epsilon,
        activation=activation, dtype=dtype, output_layout=output_layout,
    )  # fmt: skip
    return dispatch(x, call, backend, common)


@do_not_convert
def lrn(
    x: Any,
    *,
    size: int = 5,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1,
    axes: Axes = None,
    axis_names: str | None = None,
    scaled: bool = True,
    even_window: str = "onnx",
    dtype: Any = None,
    backend: Backend = "plugin",
    **common: Any,
) -> Any:
    """Local response normalization: ``x / (k + c * sum(x**2 over the window))**beta``.

    ``c`` is ``alpha / size**len(axes)`` if `scaled`, else `alpha`. The window runs along C by
    default, and outside the sample counts as zero. An even window reaches further ahead
    (``"onnx"``) or further back (``"torch"``).
    """
    call = _calls.lrn(
        size=size, alpha=alpha, beta=beta, k=k, axes=axes, axis_names=axis_names, scaled=scaled,
        even_window=even_window, dtype=dtype,
    )  # fmt: skip
    return dispatch(x, call, backend, common)


@do_not_convert
def mean(
    x: Any,
    *,
    axes: Axes = None,
    axis_names: str | None = None,
    axis_mask: int | None = None,
    weights: Any = None,
    batch: bool = False,
    keep_dims: bool = False,
    backend: Backend = "plugin",
    **common: Any,
) -> Any:
    """Computes ``sum(weights * x) / sum(weights)`` as float32, to 2 ulp however long the sum.

    `weights` is a ``DataNode`` of the sample's rank with each extent 1 or full, or of its shape
    without C. No elements, or zero total weight, gives NaN.
    """
    call = _calls.mean(
        axes=axes, axis_names=axis_names, axis_mask=axis_mask, weights=weights, batch=batch,
        keep_dims=keep_dims,
    )  # fmt: skip
    return dispatch(x, call, backend, common)


@do_not_convert
def moments(
    x: Any,
    *,
    axes: Axes = None,
    axis_names: str | None = None,
    axis_mask: int | None = None,
    weights: Any = None,
    ddof: int = 0,
    batch: bool = False,
    backend: Backend = "plugin",
    **common: Any,
) -> Any:
    """Returns the weighted mean and standard deviation, as float32.

    The variance is divided by ``sum(weights) - ddof``. Reduced axes are kept with extent 1, so
    both outputs feed straight into `normalize`.
    """
    call = _calls.moments(
        axes=axes, axis_names=axis_names, axis_mask=axis_mask, weights=weights, ddof=ddof,
        batch=batch,
    )  # fmt: skip
    return dispatch(x, call, backend, common)
