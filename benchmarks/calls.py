"""Times ordinary calls beyond the nine workloads: other axes, masks, types and percentiles."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from nvidia.dali import types

from stock import with_stock
from survey import options, survey
from workloads import Operand, Workload

_RNG = np.random.default_rng(0)
_PER_CHANNEL = {"axis_names": "HW"}
_IMAGES = Workload("images", [(224, 224, 3)] * 256, "HWC", "uint8", keywords=_PER_CHANNEL)
_VOLUMES = Workload(
    "volumes", [(4, 192, 192, 192)] * 2, "CDHW", "float32", keywords={"axis_names": "DHW"}
)
_MICROSCOPY = Workload("microscopy", [(2, 1024, 1024)] * 16, "CHW", "uint16", keywords=_PER_CHANNEL)
_FEATURES = Workload("features", [(28, 28, 512)] * 128, "HWC", "float16")
_LENGTHS = _RNG.integers(500, 1601, 256).tolist()
_PERCENTILES = (1, 99)


def _uniform(low: float, high: float, *shape: int) -> np.ndarray:
    return _RNG.uniform(low, high, shape).astype(np.float32)


def _call(base: Workload, name: str, target: float = 2, **changes: Any) -> Workload:
    changed = replace(base, target=target, **changes)
    return with_stock(replace(changed, name=f"{changed.input_type} {base.name}, {name}"))


def _ordinary() -> Iterator[Workload]:
    for mask in 5, 1, 2:
        yield _call(
            _IMAGES, f"axis_mask={mask}", input_type="float32", keywords={"axis_mask": mask}
        )
    of_pixels = Operand((0, 1), 0, 2, "uint8", squeezed=True)
    of_voxels = Operand((1, 2, 3), 0, 2, "uint8", squeezed=True)
    yield _call(_IMAGES, "uint8 mask", operands={"mask": of_pixels})
    yield _call(_VOLUMES, "uint8 mask", operands={"mask": of_voxels})
    weights = replace(of_voxels, dtype="float32")
    yield _call(_VOLUMES, "weighted mean", operator="mean", operands={"weights": weights})
    mean_image = {"mean": _uniform(100, 150, *_IMAGES.shapes[0]), "stddev": 58.0}
    yield _call(_IMAGES, "mean image supplied", keywords=mean_image)
    yield _call(_IMAGES, "to int8", keywords=_PER_CHANNEL | {"scale": 64.0, "dtype": types.INT8})
    for dtype in "int8", "int32":
        yield _call(_IMAGES, "per channel", input_type=dtype)

    half = {"dtype": types.FLOAT16}
    learned = {
        "mean": _uniform(100, 150, 512),
        "variance": _uniform(3000, 6000, 512),
        "gamma": _uniform(0.5, 2, 512),
        "beta": _uniform(-1, 1, 512),
    }
    yield _call(_FEATURES, "instance norm", operator="instance_norm", keywords=half)
    yield _call(_FEATURES, "supplied batch norm", operator="batch_norm", keywords=half | learned)
    for layout, order in ("ft", 1), ("tf", -1):
        shapes = [(80, length)[::order] for length in _LENGTHS]
        spectrograms = Workload("spectrograms", shapes, layout, "float32")
        yield _call(spectrograms, f"per band, {layout}", keywords={"axis_names": "t"})

    maps = Workload("features", [(96, 55, 55)] * 128, "CHW", "float32")
    scans = Workload("volumes", [(192, 192, 192)] * 2, "DHW", "float32")
    for base, size, axes, target in (
        (maps, 5, "HW", 2),
        (_IMAGES, 31, "HW", 4),
        (scans, 5, "DHW", 4),
    ):
        keywords = {"size": size, "axis_names": axes, "alpha": 1e-3}
        name = "lrn " + "x".join([str(size)] * len(axes))
        yield _call(base, name, target, operator="lrn", keywords=keywords)


def _by_quantile(rows: Any) -> Any:
    return torch.quantile(rows, torch.tensor(_PERCENTILES, device=rows.device) / 100, dim=1)


def _by_kthvalue(rows: Any) -> Any:
    def percentile(q: float) -> Any:
        below, fraction = divmod(q / 100 * (rows.shape[1] - 1), 1)
        neighbours = (rows.kthvalue(int(below) + k, dim=1).values for k in (1, 2))
        return torch.lerp(*neighbours, fraction)

    return [percentile(q) for q in _PERCENTILES]


def _torch_scaling(layout: str, select: Callable[[Any], Any]) -> Callable[[Any], Any]:
    channels = 1 + layout.index("C")

    def scale(x: Any) -> Any:
        x = x.float()
        rows = x.movedim(channels, 1).flatten(2).flatten(0, 1)
        shape = [extent if axis in (0, channels) else 1 for axis, extent in enumerate(x.shape)]
        low, high = (bound.view(shape) for bound in select(rows))
        return ((x - low) / (high - low)).clamp_(0, 1)

    return scale


def percentile_scaling() -> Iterator[Workload]:
    for base, target in (_IMAGES, 2), (_MICROSCOPY, 3), (_VOLUMES, 4):
        ways = [_torch_scaling(base.layout, way) for way in (_by_quantile, _by_kthvalue)]
        keywords = base.keywords | {"percentiles": _PERCENTILES}
        for name, zeros in ("percentiles", 0), ("percentiles, mostly one value", 0.9):
            yield _call(
                base, name, target, operator="min_max", keywords=keywords, zeros=zeros, torch=ways
            )


if __name__ == "__main__":
    survey([*_ordinary(), *percentile_scaling()], options(__doc__, 3e7).parse_args())
