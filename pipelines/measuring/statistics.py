"""Per-channel statistics of all the pixels in a data set."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

import dali_norm as dn

from .. import ranks
from ..devices import choose_device
from ..recipes.graph import Graph
from ..recipes.plan import plan_for
from ..recipes.run import Run, to_arrays
from ..sources.fields import IMAGE
from ..sources.folder import Data, as_source
from ..sources.source import Source
from ..stages.decoders import Decode, DecodeArray, DecodeBands, Read
from ..stages.stage import DataSpec, Stage
from ..statistics import Statistics
from ..terminal import printable, progress_bar
from .percentiles import checked_percentiles, from_counts, value_counts

_DECODERS = {stage.reads.name: stage for stage in (Decode, DecodeBands, DecodeArray)}


@dataclass
class _Total:
    """`squares` is the sum of squared deviations from `mean`. `counts` is for percentiles."""

    pixels: int = 0
    mean: np.ndarray = field(default_factory=lambda: np.zeros(()))
    squares: np.ndarray = field(default_factory=lambda: np.zeros(()))
    counts: np.ndarray = field(default_factory=lambda: np.zeros((), np.int64))
    file: str = ""  # the first

    def add(self, other: "_Total") -> None:
        if other.pixels == 0:
            return
        if self.pixels and len(self.mean) != len(other.mean):
            examples = (f"{printable(t.file)} has {len(t.mean)}" for t in (self, other))
            raise ValueError(f"The files differ in their number of bands: {', '.join(examples)}.")
        step, share = other.mean - self.mean, other.pixels / (self.pixels + other.pixels)
        self.mean = self.mean + step * share
        self.squares = self.squares + other.squares + step**2 * self.pixels * share
        self.counts = self.counts + other.counts
        self.pixels, self.file = self.pixels + other.pixels, self.file or other.file


class _SplitMoments(Stage):
    """A rough mean, the rest of the mean, and the stddev.

    One float32 mean is too coarse to merge: at level 60000 it is off by 0.002, which swamps the
    differences between nearly flat images.
    """

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        axes = spec.layout.replace("C", "")
        rough = dn.mean(x, axis_names=axes, keep_dims=True, backend=spec.operator_backend)
        centered = dn.normalize(x, mean=rough, stddev=1, backend=spec.operator_backend)
        backend = replace(spec, dtype=types.FLOAT).operator_backend
        return fn.cat(rough, *dn.moments(centered, axis_names=axes, backend=backend))


def _refuse_unfit(source: Source, wants_percentiles: bool) -> None:
    files = {dtype: printable(file) for dtype, file in sorted(source.contents.dtypes.items())}
    if source.kind != "arrays" and {"uint8", "uint16"} <= set(files):
        raise ValueError(
            f"The bit depths are mixed: {files['uint8']} has 8 bits and {files['uint16']} has 16; "
            "expected one depth."
        )
    if wants_percentiles and np.dtype(types.to_numpy_type(source.dtype)).char not in "bBhH":
        found = ", ".join(f"{file} has {dtype}" for dtype, file in files.items())
        raise ValueError(
            f"Percentiles need integers of up to 16 bits, all of one type, but {found}."
        )


def _measure(
    spec: DataSpec, path: str, shape: np.ndarray, moments: np.ndarray, *values: np.ndarray
) -> _Total:
    if not np.isfinite(moments).all():
        raise ValueError(f"{printable(path)} holds NaN or infinity, so it has no mean.")
    rough, rest, stddev = moments.reshape(3, -1).astype(np.float64)
    pixels = math.prod(shape.tolist()) // len(rough)
    total = _Total(pixels, rough + rest, stddev**2 * pixels, file=path)
    if values:
        total.counts = value_counts(
            values[0], spec.layout.index("C") if "C" in spec.layout else None
        )
    return total


def compute_statistics(
    data: Data,
    *,
    kind: str | None = None,
    percentiles: Iterable[float] | None = None,
    device: str = "cpu",
    backend: str = "plugin",
    batch_size: int | None = None,
    distributed: bool = True,
    progress: bool = False,
) -> Statistics:
    """The mean and population stddev of each channel, in the files' own units.

    `kind` is by default that of a `Folder` or `Files`, and "images" for a path. `percentiles` are
    from 0 to 100, and need integers of up to 16 bits.

    Where torch.distributed is initialized, all ranks must call this, unless `distributed` is
    False. They share the work and get the same result.
    """
    device = choose_device(device, backend)
    qs = [] if percentiles is None else checked_percentiles(percentiles)
    kind = kind or (data.kind if isinstance(data, Source) else "images")
    source = as_source(data, kind, distributed=distributed, progress=progress)
    source = source.subset(np.arange(len(source)))  # a split's part is now of its own files' depth
    source.masks = None
    _refuse_unfit(source, bool(qs))

    def outputs(graph: Graph) -> list[DataNode]:
        image = graph.steps[-1].inputs[IMAGE]
        return [image.shape(), graph.outputs[IMAGE], *[image] * bool(qs)]

    rank, world_size = ranks.group_rank() if distributed else (0, 1)
    indices = range(rank, len(source), world_size)
    plan = plan_for(source, [Read(), _DECODERS[kind](), _SplitMoments()], device, backend)
    run = Run(plan, source, outputs, indices=indices, batch_size=batch_size)
    own, total, spec = _Total(), _Total(), plan.steps[-1].spec
    with progress_bar("Measuring", len(indices), progress and rank == 0) as advance:
        for paths, (_, batches) in run:
            # One image at a time, so that the batch size cannot change the rounding.
            for sample in zip(paths, *map(to_arrays, batches), strict=True):
                own.add(_measure(spec, *sample))
            advance(len(paths))
    for part in ranks.gather(own) if distributed else [own]:
        total.add(part)
    return Statistics(
        mean=total.mean.tolist(),
        stddev=np.sqrt(total.squares / total.pixels).tolist(),
        value_range=spec.value_range,
        images=len(source),
        pixels=total.pixels,
        skipped=tuple(source.skipped),
        percentiles=from_counts(total.counts, spec.numpy_dtype, qs) if qs else None,
    )
