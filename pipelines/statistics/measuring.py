"""Per-channel statistics of all the pixels in a folder."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from nvidia.dali import fn, types

import dali_norm as dn

from .. import ranks
from ..recipes.recipe import Recipe, Run
from ..runtime import choose_device, to_arrays
from ..sources.folder import Data, Folder, as_folder
from ..stages.inputs import Decode
from ..stages.stage import DataSpec, Stage
from ..terminal import progress_bar
from .values import Statistics


@dataclass
class _Total:
    """`squares` is the sum of squared deviations from `mean`."""

    pixels: int = 0
    mean: np.ndarray = field(default_factory=lambda: np.zeros(3))
    squares: np.ndarray = field(default_factory=lambda: np.zeros(3))

    def add(self, other: "_Total") -> None:
        if other.pixels == 0:
            return
        step, share = other.mean - self.mean, other.pixels / (self.pixels + other.pixels)
        self.mean = self.mean + step * share
        self.squares = self.squares + other.squares + step**2 * self.pixels * share
        self.pixels += other.pixels


class _SplitMoments(Stage):
    """A rough mean, the rest of the mean, and the stddev.

    One float32 mean is too coarse to merge: at level 60000 it is off by 0.002, which swamps the
    differences between nearly flat images.
    """

    def apply(self, x: Any, spec: DataSpec, **drawn: Any) -> Any:
        rough = dn.mean(x, axis_names="HW", keep_dims=True, backend=spec.operator_backend)
        centered = dn.normalize(x, mean=rough, stddev=1, backend=spec.operator_backend)
        backend = replace(spec, dtype=types.FLOAT).operator_backend
        return fn.cat(rough, *dn.moments(centered, axis_names="HW", backend=backend))


def _refuse_mixed_depths(folder: Folder) -> None:
    files = {dtype: file for (dtype, _), file in folder.examples.items()}
    if len(files) > 1:
        raise ValueError(
            f"The bit depths are mixed: {files['uint8']} has 8 bits and {files['uint16']} has 16; "
            "expected one depth."
        )


def compute_statistics(
    data: Data,
    *,
    device: str = "cpu",
    backend: str = "plugin",
    batch_size: int | None = None,
    distributed: bool = True,
    progress: bool = False,
) -> Statistics:
    """The mean and population stddev of each RGB channel, in the files' own units.

    Where torch.distributed is initialized, all ranks must call this, unless `distributed` is
    False. They share the work and get the same result.
    """
    device = choose_device(device, backend)
    folder = as_folder(data, "images", distributed=distributed, progress=progress)
    _refuse_mixed_depths(folder)
    rank, world_size = ranks.group_rank() if distributed else (0, 1)
    files = folder.files[rank::world_size]
    run = Run(Recipe(Decode(), _SplitMoments()), folder, batch_size, device, backend, seed=0)
    _, decoded, measured = run.steps
    own = _Total()
    with progress_bar("Measuring", len(files), progress and rank == 0) as advance:
        for paths, batches in run.batches([decoded.output.shape(), measured.output], files):
            # One image at a time, so that the batch size cannot change the rounding.
            for shape, moments in zip(*map(to_arrays, batches), strict=True):
                rough, rest, stddev = moments[:, 0].astype(np.float64)
                pixels = int(shape[0] * shape[1])
                own.add(_Total(pixels, rough + rest, stddev**2 * pixels))
            advance(len(paths))
    total = _Total()
    for part in ranks.gather(own) if distributed else [own]:
        total.add(part)
    return Statistics(
        mean=total.mean.tolist(),
        stddev=np.sqrt(total.squares / total.pixels).tolist(),
        value_range=(0, np.iinfo(measured.spec.numpy_dtype).max),
        images=len(folder),
        pixels=total.pixels,
        skipped=tuple(folder.skipped),
    )
