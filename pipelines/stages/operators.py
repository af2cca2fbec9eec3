"""Stages for dali_norm's operators. Each takes its operator's keywords, as constants."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

import dali_norm as dn
from dali_norm import reference
from dali_norm._call import ROLES
from dali_norm._slabs import LARGE
from dali_norm._varying import finite_flags
from dali_norm.backends import CHECK_ONLY

from ..arguments import is_range, require_probability
from ..sources.fields import MASK
from ..statistics import PRESETS, Statistics, find_statistics
from .draws import coin_flip
from .flips import RandomFlip
from .maps import Extents, GeometricStage, Mirror, Move, SpatialMap
from .nodata import as_plain_floats, zero_filled
from .stage import DataSpec, Samples, Shape, Stage, Tolerances, Trace, comparable

Keyword: TypeAlias = ArrayLike | types.DALIDataType | tuple[float | None, float | None] | None


class OperatorStage(Stage):
    operator: str
    _is_by_element = True  # it gives a value for each of its own sample's
    _selector = "mask"  # the keyword that leaves values out

    def __init__(self, **keywords: Keyword) -> None:
        for name, parameter in inspect.signature(getattr(dn, self.operator)).parameters.items():
            if keywords.get(name, 0) is None and parameter.default is not None:
                raise TypeError(f"`{name}` of stage {self.name} is None; expected a value.")
        self.keywords: dict[str, Any] = keywords

    def _arguments(self) -> tuple[Sequence[object], Mapping[str, object]]:
        known = inspect.signature(getattr(dn, self.operator)).parameters
        given = {name: value for name, value in vars(self).items() if name != "keywords"}
        return (), given | {
            name: value
            for name, value in self.keywords.items()
            if name not in known or comparable(value) != known[name].default
        }

    def _keywords(self, spec: DataSpec) -> dict[str, Any]:
        return self.keywords

    def output(self, spec: DataSpec) -> DataSpec:
        dtype = self.keywords.get("dtype") or types.FLOAT
        layout = self.keywords.get("output_layout") or spec.layout
        return replace(spec, dtype=dtype, layout=layout, value_range=None, has_nodata=False)

    def fixed_shape(self, shape: Shape, spec: DataSpec) -> Shape | None:
        has_region = any(self.keywords.get(name) is not None for name in ("roi_start", "roi_shape"))
        if not self._is_by_element or has_region or self.keywords.get("batch"):
            return None
        return tuple(shape[axis] for axis in self._axes(self.output(spec).layout, spec))

    def is_costly(self, spec: DataSpec) -> bool:
        return True

    def runs_its_reference(self, spec: DataSpec) -> bool:
        return spec.backend == "python"

    def _maskable_call(self, spec: DataSpec) -> tuple[str, dict[str, Any]]:
        return self.operator, self._keywords(spec)

    def _call(self, spec: DataSpec, valid: Callable[[bool], Any]) -> tuple[str, dict[str, Any]]:
        """`valid` flags the values that are not no-data, and with its argument not zero either."""
        if not spec.has_nodata or self.keywords.get("mask") not in (None, "nonzero"):
            return self.operator, self._keywords(spec)
        name, keywords = self._maskable_call(spec)
        return name, keywords | {self._selector: valid(keywords.get("mask") == "nonzero")}

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        def valid(nonzero: bool) -> DataNode:
            return (
                finite_flags(x) & (fn.cast(x, dtype=types.FLOAT) != 0)
                if nonzero
                else finite_flags(x)
            )

        name, keywords = self._call(spec, valid)
        return getattr(dn, name)(x, backend=spec.operator_backend, **keywords, **drawn)

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        def valid(nonzero: bool) -> reference.PerSample:
            return reference.PerSample(np.isfinite(x) & (not nonzero or x != 0) for x in samples)

        name, keywords = self._call(spec, valid)
        # Without `dtype` the reference stays unrounded, which is what the tolerances are about.
        keywords = {k: v for k, v in keywords.items() if k != "dtype"}
        if self._is_by_element and any(x.size > LARGE for x in samples):
            keywords["dtype"] = types.FLOAT
        keywords |= {key: reference.PerSample(values) for key, values in drawn.items()}
        return getattr(reference, name)(samples, layout=spec.layout, **keywords)

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        if field == MASK and (moves := self.moving_keywords(image)):
            raise ValueError(
                f"`{moves[0]}` of stage {self.name} would move the image but not its mask; "
                "expected a crop or flip stage in its place."
            )
        return None

    def moving_keywords(self, image: DataSpec) -> list[str]:
        moves = [name for name in ("roi_start", "roi_shape") if self.keywords.get(name) is not None]
        moves += ["mirror"] * bool(self.keywords.get("mirror"))
        layouts = image.layout, self.keywords.get("output_layout") or image.layout
        moves += ["output_layout"] * (len({layout.replace("C", "") for layout in layouts}) > 1)
        return moves


class _AffineStage(OperatorStage):
    scale_keyword, shift_keyword = "gamma", "beta"

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        dtype = self.output(spec).numpy_dtype
        scale = np.abs(self.keywords.get(self.scale_keyword, 1)).max()
        shift = np.abs(self.keywords.get(self.shift_keyword, 0)).max()
        return [reference.allowed_error(y, dtype, scale=scale, shift=shift) for y in expected]


class Normalize(_AffineStage, GeometricStage):
    """`dali_norm.normalize`, with a fused random flip.

    `statistics` is a preset's name, a file from ``dali-norm stats`` or a `Statistics`. It is
    converted to the scale of the data, which a plain `mean` and `stddev` are not.
    """

    operator = "normalize"
    scale_keyword, shift_keyword = "scale", "shift"

    def __init__(
        self,
        statistics: Statistics | str | os.PathLike | None = None,
        *,
        flip_probability: float = 0,
        **keywords: Keyword,
    ) -> None:
        if statistics is not None and ("mean" in keywords or "stddev" in keywords):
            raise ValueError("`statistics` and `mean` or `stddev` were given; expected only one.")
        require_probability("flip_probability", flip_probability)
        super().__init__(**keywords)
        self.statistics = None if statistics is None else find_statistics(statistics)
        self.flip_probability = flip_probability

    def _arguments(self) -> tuple[Sequence[object], Mapping[str, object]]:
        presets = (name for name, preset in PRESETS.items() if preset == self.statistics)
        return (), {**super()._arguments()[1], "statistics": next(presets, self.statistics)}

    def _keywords(self, spec: DataSpec) -> dict[str, Any]:
        # The stage refuses instead, since it knows the data's scale.
        keywords = self.keywords | {"unit_scale_warning": False}
        if self.statistics is None:
            return keywords
        scaled = self.statistics
        if scaled.value_range is not None:
            if spec.value_range is None:
                raise ValueError(
                    "`statistics` was given, but the data has no known value range to convert it "
                    "to; expected `mean` and `stddev` in the data's own units."
                )
            scaled = scaled.rescaled(spec.value_range)
        return keywords | {"mean": scaled.mean, "stddev": scaled.stddev}

    def moves(self, spec: DataSpec) -> Sequence[Move]:
        moves = [Move.MIRROR] * bool(self.flip_probability) + [Move.NORMALIZE]
        return moves if self.resample_keywords(spec) else []

    def fixed_shape(self, shape: Shape, spec: DataSpec) -> Shape | None:
        return None if self.flip_probability else super().fixed_shape(shape, spec)

    def is_costly(self, spec: DataSpec) -> bool:
        return self.inverse(spec) is None

    def draw_for(self, extents: Extents) -> dict[str, DataNode]:
        return {"mirror": coin_flip(self.flip_probability)} if self.flip_probability else {}

    def spatial_map(self, extents: Extents, **drawn: DataNode) -> SpatialMap:
        return SpatialMap(mirror=Mirror("W", drawn["mirror"]) if drawn else None)

    def trace(self, sides: np.ndarray, **drawn: np.ndarray) -> Trace:
        return Trace.of_turn(sides, range(3), [False, False, bool(drawn.get("mirror"))])

    def output(self, spec: DataSpec) -> DataSpec:
        _refuse_unit_scale(self.keywords, spec)
        for name, values in self._keywords(spec).items():
            is_by_channel = name in ("mean", "stddev") and np.ndim(values) == 1
            if is_by_channel and spec.channels and np.size(values) not in (1, spec.channels):
                raise ValueError(
                    f"Stage {self.name} has a {name} for {np.size(values)} channels, but the "
                    f"images have {spec.channels}; expected one for each"
                    + (", or Grayscale(3) to keep three." if spec.channels == 1 else ".")
                )
        return super().output(spec)

    def inverse(self, spec: DataSpec) -> tuple[np.ndarray, np.ndarray] | None:
        """The gain and offset that undo it, if its statistics are supplied for whole channels."""
        given = {"scale": 1, "shift": 0, "epsilon": 0, "min_stddev": 0} | self._keywords(spec)
        values = [given.get(name) for name in ("mean", "stddev", "scale", "shift")]
        if any(value is None or np.ndim(value) > 1 for value in values):
            return None
        mean, stddev, scale, shift = (np.asarray(value, float) for value in values)
        divisor = np.maximum(np.sqrt(stddev**2 + given["epsilon"]), given["min_stddev"])
        gain = divisor / np.where(scale == 0, np.inf, scale)
        return gain, mean - gain * shift

    def resample_keywords(self, spec: DataSpec) -> dict[str, Any] | None:
        """With which `resample` does its work, if it can."""
        given = {name: value for name, value in self._keywords(spec).items() if value is not None}
        # With both statistics supplied, the axes have no effect.
        given = {k: v for k, v in given.items() if k not in ("axes", "axis_names", "axis_mask")}
        is_supplied = all(
            name in given and np.ndim(given[name]) <= 1 for name in ("mean", "stddev")
        )
        is_simple = given.keys() <= {
            "mean",
            "stddev",
            "dtype",
            "output_layout",
            "unit_scale_warning",
        }
        return given if is_supplied and is_simple and not spec.has_nodata else None

    def can_mirror(self, spec: DataSpec) -> bool:
        """Whether the operator's own flip equals one before it."""
        # These would apply before that flip, or tie the flipped samples together.
        return not (
            self.flip_probability
            or {"mirror", "roi_start", "roi_shape", "batch"} & set(self.keywords)
            or any(np.ndim(value) > ("C" in spec.layout) for value in self.keywords.values())
        )

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        super().for_field(field, image)
        return _MirrorMask() if field == MASK and self.flip_probability else None


class _MirrorMask(RandomFlip):
    _drawn = "mirror"


def _refuse_unit_scale(keywords: dict[str, Any], spec: DataSpec) -> None:
    given = [keywords[name] for name in ("mean", "stddev") if keywords.get(name) is not None]
    dtype = spec.numpy_dtype
    low, high = spec.value_range or (0, np.iinfo(dtype).max if dtype.kind in "iu" else 1)
    is_wanted = keywords.get("unit_scale_warning", True)
    if is_wanted and given and high > 1 and all(0 < np.max(values) < 1 for values in given):
        raise ValueError(
            f"`mean` and `stddev` seem to be on the 0-1 scale, but the data is {dtype} "
            f"on the {low:g}-{high:g} scale. Pass statistics='imagenet', or "
            "Statistics(mean, stddev, value_range=(0, 1)), to have them converted, or else "
            "unit_scale_warning=False."
        )


class MinMax(OperatorStage):
    """`dali_norm.min_max`.

    Example:
        ``Recipe(DecodeArray(), MinMax(percentiles=(0.5, 99.5), axis_names="DHW"))``
    """

    operator = "min_max"

    def output(self, spec: DataSpec) -> DataSpec:
        low, high = self.keywords.get("low", 0), self.keywords.get("high", 1)
        return replace(
            super().output(spec),
            value_range=(low, high) if is_range((low, high), -np.inf) and low < high else None,
        )

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        dtype = self.output(spec).numpy_dtype
        low, high = self.keywords.get("low", 0), self.keywords.get("high", 1)
        return [reference.allowed_error(y, dtype, scale=high - low, shift=low) for y in expected]


class _Norm(_AffineStage):
    def _maskable_call(self, spec: DataSpec) -> tuple[str, dict[str, Any]]:
        """Only `normalize` takes a mask."""
        call = getattr(dn, self.operator)(None, backend=CHECK_ONLY, **self._keywords(spec))
        given = {ROLES[name]: value for name, value in call.operands.items()}
        if "spread" in given:
            given["stddev"] = np.sqrt(given.pop("spread"))
        axes = call.default_axes(spec.layout, len(spec.layout), [])
        return "normalize", {**given, **call.options, "axes": axes, "batch": call.pools_batch}


class InstanceNorm(_Norm):
    """`dali_norm.instance_norm`."""

    operator = "instance_norm"


class BatchNorm(_Norm):
    """`dali_norm.batch_norm`."""

    operator, _is_by_element = "batch_norm", False


class LRN(OperatorStage):
    """`dali_norm.lrn`."""

    operator = "lrn"

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        if spec.has_nodata:
            x, spec = zero_filled(x, finite_flags(x), spec), as_plain_floats(spec)
        return super().apply(x, spec)

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        if spec.has_nodata:
            samples, spec = [np.where(np.isfinite(x), x, 0) for x in samples], as_plain_floats(spec)
        return super().reference(samples, spec)


class Mean(OperatorStage):
    """`dali_norm.mean`. Reduced axes are kept, with extent 1."""

    operator, _is_by_element, _selector = "mean", False, "weights"

    def _keywords(self, spec: DataSpec) -> dict[str, Any]:
        return self.keywords | {"keep_dims": True}

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        return [_two_ulp(size) for size in self.reference(_magnitudes(samples), spec)]


class Moments(OperatorStage):
    """`dali_norm.moments`. The mean and the stddev are stacked along a new first axis, M."""

    operator, _is_by_element, _selector = "moments", False, "weights"

    def output(self, spec: DataSpec) -> DataSpec:
        return replace(super().output(spec), layout=f"M{spec.layout}")

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        return fn.stack(*super().apply(x, spec), axis_name="M")

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        return [np.stack(pair) for pair in zip(*super().reference(samples, spec), strict=True)]

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        sizes = self.reference(_magnitudes(samples), spec)
        return [
            np.stack([_two_ulp(size[0]), 1e-6 * moments[1]])
            for size, moments in zip(sizes, expected, strict=True)
        ]


def _magnitudes(samples: Samples) -> Samples:
    return [np.abs(x, dtype=np.result_type(x, np.float32)) for x in samples]


def _two_ulp(values: np.ndarray) -> np.ndarray:
    return 2 * np.spacing(values.astype(np.float32))
