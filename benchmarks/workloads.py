"""What is timed: each workload, and its closest counterpart in stock DALI and in PyTorch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from nvidia.dali import fn, types

import dali_norm as dn

Shape = tuple[int, ...]
# The peers sum in float32. They only have to show that they compute the same thing.
PEER_SLACK = 100
STATISTICS = {"mean": 1, "moments": 2}  # and how many outputs each has


def value_range(dtype: str) -> tuple[int, int]:
    """Where the inputs of this type lie, from the first number to before the second."""
    if np.dtype(dtype).kind == "f":
        return 0, 256
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max) + 1


@dataclass(frozen=True)
class Operand:
    """A mask, weights or a parameter that each sample brings, drawn from `low` to before `high`."""

    axes: Shape  # along which it varies
    low: float
    high: float
    dtype: str = "float32"
    squeezed: bool = False  # it lacks the other axes, rather than having extent 1 there

    def shape(self, data: Shape) -> Shape:
        if self.squeezed:
            return tuple(data[axis] for axis in self.axes)
        return tuple(extent if axis in self.axes else 1 for axis, extent in enumerate(data))


@dataclass(frozen=True)
class Workload:
    name: str
    shapes: Sequence[Shape]
    layout: str
    input_type: str
    operator: str = "normalize"
    keywords: dict[str, Any] = field(default_factory=dict)  # constants
    operands: dict[str, Operand] = field(default_factory=dict)
    zeros: float = 0  # the share of the input that is a background of 0
    target: float | None = None  # times the floor
    stock: Callable[..., Any] | None = None
    torch: Sequence[Callable[..., Any]] = ()  # the ways to write it, of which the fastest counts

    @property
    def output_type(self) -> np.dtype:
        return np.dtype(types.to_numpy_type(self.keywords.get("dtype", types.FLOAT)))

    @property
    def cropped_shapes(self) -> list[Shape]:
        return [tuple(self.keywords.get("roi_shape", shape)) for shape in self.shapes]

    @property
    def reduced_axes(self) -> Shape:
        every = range(len(self.layout))
        if "axis_mask" in self.keywords:
            return tuple(axis for axis in every if self.keywords["axis_mask"] >> axis & 1)
        names = self.layout
        if self.operator == "instance_norm":
            names = "DHW"
        elif self.operator == "batch_norm":
            names = names.replace("C", "")
        names = self.keywords.get("axis_names", names)
        return tuple(self.keywords.get("axes", (a for a in every if self.layout[a] in names)))

    @property
    def pools_batch(self) -> bool:
        if self.operator == "batch_norm":
            return "mean" not in self.keywords and "mean" not in self.operands
        return self.keywords.get("batch", False)

    @property
    def bytes_moved(self) -> int:
        """Every byte that must be read or written, counted once."""
        shapes = self.cropped_shapes
        elements = outputs = sum(map(math.prod, shapes))
        if self.operator in STATISTICS:
            kept = set(range(len(self.layout))) - set(self.reduced_axes)
            groups = sum(math.prod(shape[axis] for axis in kept) for shape in shapes)
            outputs = STATISTICS[self.operator] * groups
        operands = sum(
            np.dtype(operand.dtype).itemsize * sum(math.prod(operand.shape(s)) for s in shapes)
            for operand in self.operands.values()
        )
        constants = sum(v.nbytes for v in self.keywords.values() if isinstance(v, np.ndarray))
        data = elements * np.dtype(self.input_type).itemsize + outputs * self.output_type.itemsize
        return data + operands + constants

    def ours(self, x: Any, **keywords: Any) -> Any:
        return getattr(dn, self.operator)(x, **self.keywords, **keywords)

    def reference(self, samples: list[np.ndarray], **operands: Any) -> Sequence[list[np.ndarray]]:
        """A batch for each output."""
        keywords = {name: value for name, value in self.keywords.items() if name != "dtype"}
        keywords |= {name: dn.reference.PerSample(values) for name, values in operands.items()}
        result = getattr(dn.reference, self.operator)(samples, layout=self.layout, **keywords)
        return result if isinstance(result, tuple) else [result]

    def is_right(self, actual: np.ndarray, expected: np.ndarray, slack: float = 1) -> bool:
        def largest(name: str, default: float) -> float:
            if name in self.operands:
                return self.operands[name].high
            return np.abs(self.keywords.get(name, default)).max()

        if self.operator in STATISTICS:
            # A mean whose terms cancel is good to 2 ulp of the terms.
            terms = np.float32(value_range(self.input_type)[1])
            allowed = 2 * np.spacing(terms) + 1e-6 * np.abs(np.nan_to_num(expected))
        elif self.operator == "min_max":
            low, high = self.keywords.get("low", 0), self.keywords.get("high", 1)
            allowed = dn.reference.allowed_error(
                expected, actual.dtype, scale=high - low, shift=low
            )
        else:
            scale, shift = (
                largest("scale", largest("gamma", 1)),
                largest("shift", largest("beta", 0)),
            )
            allowed = dn.reference.allowed_error(expected, actual.dtype, scale=scale, shift=shift)
        return bool((dn.reference.absolute_error(actual, expected) <= slack * allowed).all())


def standardize(x: Any, dims: Shape, epsilon: float = 0) -> Any:
    import torch

    x = x.float()
    variance, mean = torch.var_mean(x, dims, correction=0, keepdim=True)
    return (x - mean) * torch.rsqrt(variance + epsilon)


def _to_chw16(x: Any) -> Any:
    import torch

    return x.permute(0, 3, 1, 2).to(torch.float16, memory_format=torch.contiguous_format)


def _torch_instance_norm(x: Any) -> Any:
    import torch

    return torch.nn.functional.instance_norm(x)


def _torch_lrn(x: Any) -> Any:
    import torch

    return torch.nn.functional.local_response_norm(x, 5, alpha=1.0)


def _torch_spatial_lrn(x: Any) -> Any:
    import torch

    planar = x.permute(0, 3, 1, 2).float()
    mean_square = torch.nn.functional.avg_pool2d(planar * planar, 9, stride=1, padding=4)
    return (planar * (1 + 1e-3 * mean_square) ** -0.75).permute(0, 2, 3, 1)


def stock_per_channel(x: Any, **keywords: Any) -> Any:
    return fn.normalize(x, axis_names="HW", **keywords)


def _stock_chw16(x: Any) -> Any:
    return fn.cast(stock_per_channel(fn.transpose(x, perm=[2, 0, 1])), dtype=types.FLOAT16)


def _stock_hwc16(x: Any) -> Any:
    return fn.cast(
        stock_per_channel(fn.cast(x, dtype=types.FLOAT), epsilon=1e-5), dtype=types.FLOAT16
    )


def _stock_supplied(x: Any, mean: Any, stddev: Any) -> Any:
    return fn.crop_mirror_normalize(x, mean=mean, std=stddev, dtype=types.FLOAT16)


def _torch_supplied(x: Any, mean: Any, stddev: Any) -> Any:
    return _to_chw16((x - mean[:, None, None]) / stddev[:, None, None])


_IMAGES = [(224, 224, 3)] * 256
_RAGGED = [(int(h), int(w), 3) for h, w in np.random.default_rng(0).integers(480, 1333, (64, 2))]
_CHW16 = {"output_layout": "CHW", "dtype": types.FLOAT16}
_PER_CHANNEL = {"axis_names": "HW"}
_OWN_STATISTICS = dict.fromkeys(("mean", "stddev"), Operand((2,), 50, 150, squeezed=True))

WORKLOADS = [
    Workload("imagenet", _IMAGES, "HWC", "uint8", keywords=_PER_CHANNEL, target=1.20,
             stock=stock_per_channel, torch=[lambda x: standardize(x, (1, 2))]),
    Workload("imagenet-chw16", _IMAGES, "HWC", "uint8", keywords=_PER_CHANNEL | _CHW16, target=1.30,
             stock=_stock_chw16, torch=[lambda x: _to_chw16(standardize(x, (1, 2)))]),
    Workload("supplied-chw16", _IMAGES, "HWC", "uint8", keywords=_CHW16, operands=_OWN_STATISTICS,
             target=1.25, stock=_stock_supplied, torch=[_torch_supplied]),
    Workload("ragged", _RAGGED, "HWC", "uint8", keywords=_PER_CHANNEL, target=1.35,
             stock=stock_per_channel),
    Workload("instance-chw", [(64, 128, 128)] * 32, "CHW", "float32", "instance_norm", target=1.10,
             stock=lambda x: stock_per_channel(x, epsilon=1e-5), torch=[_torch_instance_norm]),
    Workload("instance-hwc16", [(128, 128, 64)] * 32, "HWC", "float16", "instance_norm",
             {"dtype": types.FLOAT16}, target=1.25, stock=_stock_hwc16,
             torch=[lambda x: standardize(x, (1, 2), 1e-5).half()]),
    Workload("volume", [(4, 192, 192, 192)] * 2, "CDHW", "float32", keywords={"axis_names": "DHW"},
             target=1.20, stock=lambda x: fn.normalize(x, axis_names="DHW"),
             torch=[lambda x: standardize(x, (2, 3, 4))]),
    Workload("lrn-channel", [(96, 55, 55)] * 128, "CHW", "float32", "lrn", {"alpha": 1.0},
             target=1.20, torch=[_torch_lrn]),
    Workload("lrn-spatial", _IMAGES, "HWC", "uint8", "lrn",
             {"size": 9, "alpha": 1e-3, "axis_names": "HW"}, target=1.50,
             torch=[_torch_spatial_lrn]),
]  # fmt: skip

# Each should cost at most 1.2 times the workload that it is named after.
WORKLOADS += [
    Workload(
        f"{plain.name}-{name}",
        plain.shapes,
        plain.layout,
        plain.input_type,
        operator,
        plain.keywords | extra,
    )
    for plain in WORKLOADS
    if plain.name in ("imagenet", "volume")
    for name, operator, extra in (
        ("nonzero", "normalize", {"mask": "nonzero"}),
        ("min-max", "min_max", {}),
    )
]
