"""The box of a random resized crop, with torchvision's distribution."""

import functools
import math

import numpy as np
from nvidia.dali import fn
from nvidia.dali.data_node import DataNode

from dali_norm.backends.library import has_plugin

from ..arguments import Range
from .draws import uniform

_ATTEMPTS = 10


def box_from(
    whole: np.ndarray, draws: np.ndarray, scale: Range, ratio: Range
) -> tuple[np.ndarray, np.ndarray]:
    """What the plugin's `random_box` does, for where there is no plugin."""
    sides, (least, most), (small, large) = whole[:2], map(float, ratio), map(float, scale)
    for share, slant in draws[2:].reshape(_ATTEMPTS, 2).tolist():
        area = math.prod(sides.tolist()) * (small + (large - small) * share)
        aspect = least * (most / least) ** slant
        shape = np.rint(np.sqrt([area / aspect, area * aspect])).astype(np.int64)
        if shape.min() >= 1 and (shape <= sides).all():
            spare = sides - shape
            return np.minimum((draws[:2] * (spare + 1)).astype(np.int64), spare), shape
    # The largest box in the middle that has an allowed ratio.
    shape = np.rint([sides[1] / least, sides[0] * most]).clip(1, sides).astype(np.int64)
    return (sides - shape) // 2, shape


def random_box(whole: DataNode, scale: Range, ratio: Range) -> dict[str, DataNode]:
    """`whole` starts with the image's height and width."""
    draws = uniform(2 + 2 * _ATTEMPTS)
    if has_plugin():
        box = fn.plugin.norm_stages.random_box(whole, draws, scale=list(scale), ratio=list(ratio))
    else:
        function = functools.partial(box_from, scale=np.float32(scale), ratio=np.float32(ratio))  # type: ignore[arg-type]
        box = fn.python_function(whole, draws, function=function, num_outputs=2)
    return dict(zip(("start", "shape"), box, strict=True))
