"""Writes a workload with stock DALI's operators, where they have the call."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali import math as dali_math

from workloads import STATISTICS, Workload

_STANDARDIZING = ("normalize", "instance_norm", "batch_norm")
_ACTIVATIONS = {"relu": (0, math.inf), "relu6": (0, 6)}
_FLIPPABLE = ("HWC", "DHWC", "FHWC", "FDHWC", "CHW", "CDHW", "FCHW", "FCDHW")
_FUSED_OUTPUTS = ("float32", "float16", "uint8", "int8")


def _widened(workload: Workload, x: Any) -> Any:
    return fn.cast(x, dtype=types.FLOAT) if workload.input_type == "float16" else x


def _statistics(workload: Workload, x: Any) -> Any:
    x, axes = _widened(workload, x), workload.reduced_axes
    if workload.operator == "mean":
        keep_dims = workload.keywords.get("keep_dims", False)
        return fn.reductions.mean(x, axes=axes, keep_dims=keep_dims)
    mean = fn.reductions.mean(x, axes=axes, keep_dims=True)
    ddof = workload.keywords.get("ddof", 0)
    return mean, fn.reductions.std_dev(x, mean, axes=axes, keep_dims=True, ddof=ddof)


def _is_per_channel(workload: Workload, name: str) -> bool:
    if name in workload.operands:
        return workload.operands[name].squeezed
    return np.ndim(workload.keywords.get(name, 0)) == 1


def _supplied(workload: Workload, given: dict[str, Any]) -> dict[str, Any]:
    """The mean and stddev, each a number or of the samples' rank."""
    per_channel = [-1 if letter == "C" else 1 for letter in workload.layout]
    found = {}
    for name in {"mean", "stddev", "variance"} & set(given):
        value = given[name]
        if _is_per_channel(workload, name):
            is_constant = name in workload.keywords
            value = (
                value.reshape(per_channel) if is_constant else fn.reshape(value, shape=per_channel)
            )
        found[name] = value
    if "variance" in found:
        found["stddev"] = found.pop("variance") ** 0.5
    return found


def _crop_mirror_normalize(workload: Workload, x: Any, given: dict[str, Any]) -> Any:
    crop = {}
    if "roi_shape" in given:
        for name, letter in ("y", "H"), ("x", "W"):
            axis = workload.layout.index(letter)
            room = workload.shapes[0][axis] - given["roi_shape"][axis]
            crop[f"crop_{letter.lower()}"] = given["roi_shape"][axis]
            crop[f"crop_pos_{name}"] = given["roi_start"][axis] / max(room, 1)
    mean, stddev = (
        given[name].tolist() if name in workload.keywords else given[name]
        for name in ("mean", "stddev")
    )
    return fn.crop_mirror_normalize(
        x,
        mean=mean,
        std=stddev,
        mirror=given.get("mirror", 0),
        output_layout=given.get("output_layout", workload.layout),
        dtype=given.get("dtype", types.FLOAT),
        **{name: given[name] for name in ("scale", "shift") if name in given},
        **crop,
    )


def _fuses(workload: Workload) -> bool:
    """Whether `crop_mirror_normalize` does all of it. It is for images: 192 channels crash it."""
    return (
        workload.layout in ("HWC", "CHW")
        and workload.shapes[0][workload.layout.index("C")] <= 4
        and workload.input_type in ("uint8", "float16", "float32")
        and workload.output_type.name in _FUSED_OUTPUTS
        and all(_is_per_channel(workload, name) for name in ("mean", "stddev"))
        and not {"clip", "epsilon"} & set(workload.keywords)
        and ("roi_shape" not in workload.keywords or len(set(workload.shapes)) == 1)
    )


def _mirrored(x: Any, given: dict[str, Any]) -> Any:
    return fn.flip(x, horizontal=given["mirror"]) if "mirror" in given else x


def _transposed(x: Any, layout: str, given: dict[str, Any]) -> Any:
    wanted = given.get("output_layout")
    return fn.transpose(x, perm=[layout.index(letter) for letter in wanted]) if wanted else x


def _standardized(workload: Workload, x: Any, **operands: Any) -> Any:
    given, layout = workload.keywords | operands, workload.layout
    if _fuses(workload):
        return _crop_mirror_normalize(workload, x, given)
    if "roi_shape" in given:
        x = fn.slice(x, start=given["roi_start"], shape=given["roi_shape"], axis_names=layout)
    x, arguments = _widened(workload, x), _supplied(workload, given)
    # Rearranging is cheapest on the narrower side, but supplied statistics fix the input's order.
    is_narrow = workload.input_type != "float16" and (
        np.dtype(workload.input_type).itemsize < workload.output_type.itemsize
    )
    if is_narrow and not arguments:
        x = _transposed(_mirrored(x, given), layout, given)
        given = {name: v for name, v in given.items() if name not in ("mirror", "output_layout")}
    if len(arguments) < 2:
        names = "".join(layout[axis] for axis in workload.reduced_axes)
        arguments |= {"axis_names": names, "batch": workload.pools_batch}
    arguments |= {name: given[name] for name in ("scale", "shift", "ddof") if name in given}
    arguments["epsilon"] = given.get("epsilon", 0 if workload.operator == "normalize" else 1e-5)
    clip = _ACTIVATIONS.get(given.get("activation", ""), given.get("clip"))
    dtype = given.get("dtype", types.FLOAT)
    direct = types.FLOAT if clip or dtype == types.FLOAT16 else dtype
    y = _mirrored(fn.normalize(x, dtype=direct, **arguments), given)
    if clip:
        y = dali_math.clamp(y, *map(float, clip))
    return _transposed(y if direct == dtype else fn.cast(y, dtype=dtype), layout, given)


def _graph(workload: Workload) -> Callable[..., Any] | None:
    given = workload.keywords | workload.operands
    if {"mask", "weights", "gamma", "beta", "min_stddev"} & set(given):
        return None
    if workload.operator in STATISTICS and not workload.pools_batch:
        return functools.partial(_statistics, workload)
    if workload.operator not in _STANDARDIZING:
        return None
    if not all(isinstance(given.get(name, 0), int | float) for name in ("scale", "shift")):
        return None
    # `fn.flip` takes pixels of up to 128 bytes.
    has_wide_pixels = workload.layout[-1] == "C" and workload.shapes[0][-1] > 32
    if "mirror" in given and (workload.layout not in _FLIPPABLE or has_wide_pixels):
        return None
    if "roi_shape" in given and len(workload.layout) > 4:  # too many for `fn.slice`
        return None
    # Stock's GPU kernel ends the process on groups of one element.
    if any(all(s[a] == 1 for a in workload.reduced_axes) for s in workload.cropped_shapes):
        return None
    return functools.partial(_standardized, workload)


def with_stock(workload: Workload) -> Workload:
    return replace(workload, stock=_graph(workload))
