"""What is timed: each workload, and its closest counterpart in stock DALI and in PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from nvidia.dali import fn, types

import dali_norm as dn

Shape = tuple[int, ...]
# The peers sum in float32. They only have to show that they compute the same thing.
PEER_SLACK = 100


@dataclass(frozen=True)
class Workload:
    name: str
    shapes: Sequence[Shape]
    layout: str
    input_type: str
    operator: str = "normalize"
    keywords: dict[str, Any] = field(default_factory=dict)
    supplied: bool = False  # each sample brings its own mean and stddev
    target: float | None = None  # times the floor
    stock: Callable[..., Any] | None = None
    torch: Callable[..., Any] | None = None

    @property
    def output_type(self) -> str:
        return "float16" if self.keywords.get("dtype") == types.FLOAT16 else "float32"

    @property
    def bytes_moved(self) -> int:
        shapes = [self.keywords.get("roi_shape", shape) for shape in self.shapes]
        per_element = np.dtype(self.input_type).itemsize + np.dtype(self.output_type).itemsize
        return int(sum(np.prod(shape) for shape in shapes)) * per_element

    def ours(self, x: Any, **keywords: Any) -> Any:
        return getattr(dn, self.operator)(x, **self.keywords, **keywords)

    def reference(self, samples: list[np.ndarray], **statistics: Any) -> list[np.ndarray]:
        keywords = {name: value for name, value in self.keywords.items() if name != "dtype"}
        own = {name: dn.reference.PerSample(values) for name, values in statistics.items()}
        return getattr(dn.reference, self.operator)(samples, layout=self.layout, **keywords, **own)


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

WORKLOADS = [
    Workload("imagenet", _IMAGES, "HWC", "uint8", keywords=_PER_CHANNEL, target=1.20,
             stock=stock_per_channel, torch=lambda x: standardize(x, (1, 2))),
    Workload("imagenet-chw16", _IMAGES, "HWC", "uint8", keywords=_PER_CHANNEL | _CHW16, target=1.30,
             stock=_stock_chw16, torch=lambda x: _to_chw16(standardize(x, (1, 2)))),
    Workload("supplied-chw16", _IMAGES, "HWC", "uint8", keywords=_CHW16, supplied=True, target=1.25,
             stock=_stock_supplied, torch=_torch_supplied),
    Workload("ragged", _RAGGED, "HWC", "uint8", keywords=_PER_CHANNEL, target=1.35,
             stock=stock_per_channel),
    Workload("instance-chw", [(64, 128, 128)] * 32, "CHW", "float32", "instance_norm", target=1.10,
             stock=lambda x: stock_per_channel(x, epsilon=1e-5), torch=_torch_instance_norm),
    Workload("instance-hwc16", [(128, 128, 64)] * 32, "HWC", "float16", "instance_norm",
             {"dtype": types.FLOAT16}, target=1.55, stock=_stock_hwc16,
             torch=lambda x: standardize(x, (1, 2), 1e-5).half()),
    Workload("volume", [(4, 192, 192, 192)] * 2, "CDHW", "float32", keywords={"axis_names": "DHW"},
             target=1.50, stock=lambda x: fn.normalize(x, axis_names="DHW"),
             torch=lambda x: standardize(x, (2, 3, 4))),
    Workload("lrn-channel", [(96, 55, 55)] * 128, "CHW", "float32", "lrn", {"alpha": 1.0},
             target=1.20, torch=_torch_lrn),
    Workload("lrn-spatial", _IMAGES, "HWC", "uint8", "lrn",
             {"size": 9, "alpha": 1e-3, "axis_names": "HW"}, target=2.00, torch=_torch_spatial_lrn),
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
