"""Per-channel statistics of all the pixels in a data set."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from dali_norm._arguments import choice
from dali_norm._slabs import slabs

from .. import ranks
from ..devices import choose_device
from ..recipes.graph import Graph
from ..recipes.plan import Plan, plan_for
from ..recipes.run import Run, batch_size_for, in_parts, to_arrays
from ..sources.fields import IMAGE, MASK
from ..sources.folder import Data, as_source
from ..sources.source import Source
from ..stages.array_decoders import DecodeArray, DecodeBands, NoData, bands_of, refuse_absent_bands
from ..stages.decoders import Decode, Decoding, Read
from ..statistics import Statistics
from ..terminal import printable, progress_bar
from .moments import SplitMoments, Total
from .percentiles import Percentiles, checked_percentiles


def kind_for(layout: object, bands: object, nodata: object) -> str:
    """Of a path, by the options that only some kinds have."""
    is_plain = bands is None and nodata in ("file", None)
    return "arrays" if layout is not None else "images" if is_plain else "bands"


def _decoder(source: Source, layout: str | None, nodata: NoData) -> Decoding:
    if source.kind == "arrays":
        return DecodeArray(layout, nodata=nodata)
    if layout is not None:
        raise ValueError(
            f'`layout` was given, but the data is {source.kind}; expected kind="arrays".'
        )
    files = {dtype: printable(file) for dtype, file in sorted(source.contents.dtypes.items())}
    if {"uint8", "uint16"} <= set(files):
        raise ValueError(
            f"The bit depths are mixed: {files['uint8']} has 8 bits and {files['uint16']} has 16; "
            "expected one depth."
        )
    if source.kind == "bands":
        return DecodeBands(nodata=nodata)
    if nodata not in ("file", None):
        raise ValueError('`nodata` was given, but the data is images; expected kind="bands".')
    for info, file in source.contents.files.items() if nodata else ():
        raise ValueError(
            f"{printable(file)} marks {info.nodata:g} as no-data, which images cannot have. With "
            'kind="bands" it is left out, and with nodata=None it is counted.'
        )
    return Decode()


class _Measuring(NamedTuple):
    """This rank's share of the work."""

    plan: Plan
    source: Source
    indices: Sequence[int]
    batch_size: int
    bands: Sequence[int] | None
    shows_progress: bool

    def _nodes(self, graph: Graph, names: Sequence[str]) -> dict[str, DataNode]:
        last, spec = graph.steps[-1], self.plan.steps[-1].spec
        stage, x = last.step.stage, last.inputs[IMAGE]
        assert isinstance(stage, SplitMoments)
        nodes = {"moments": graph.outputs[IMAGE], "values": x}
        axes = [axis for axis, name in enumerate(spec.layout) if name != "C"]
        if (flags := stage.selection(x, spec, last.drawn.get(MASK))) is None:
            nodes["pixels"] = x.shape()
        else:
            nodes["flags"] = flags
            as_bytes = fn.reinterpret(flags, dtype=types.UINT8)
            nodes["pixels"] = fn.reductions.sum(as_bytes, axes=axes, dtype=types.UINT64)
        return {name: nodes[name] for name in names if name in nodes}

    def each_sample(self, names: Sequence[str], take: Callable[..., None]) -> None:
        """Calls `take` with its path and those nodes' values. No sample outlives that call."""

        def run(part: Sequence[int]) -> None:
            for paths, (_, batches) in Run(
                self.plan, self.source, lambda graph: list(self._nodes(graph, names).values()),
                indices=part, batch_size=self.batch_size,
            ):  # fmt: skip
                for sample in zip(paths, *map(to_arrays, batches), strict=True):
                    take(*sample)
                advance(len(paths))

        with progress_bar("Measuring", len(self.indices), self.shows_progress) as advance:
            for part in in_parts(self.source, self.indices, self.batch_size):
                run(part)

    def tally(self, percentiles: Percentiles, values: np.ndarray, flags: Any = True) -> None:
        layout = self.plan.steps[-1].spec.layout
        both = values, np.broadcast_to(flags, values.shape)
        channels = (
            np.moveaxis(x, layout.index("C"), 0) if "C" in layout else x[None] for x in both
        )
        for channel, (own, is_in) in enumerate(zip(*channels, strict=True)):
            for slab in slabs(own.shape) if channel in (self.bands or [channel]) else ():
                percentiles.count(channel, own[slab][is_in[slab]])

    def total(self, percentiles: Percentiles) -> Total:
        """It also makes the percentiles' first pass."""
        total, step = Total(), self.plan.steps[-1]
        counts_all = not (step.spec.has_nodata or step.stage.extra_fields)

        # One image at a time, so that the batch size cannot change the rounding.
        def take(path: str, moments: np.ndarray, pixels: np.ndarray, *values: np.ndarray) -> None:
            pixels = np.array(pixels.prod() // (moments.size // 3)) if counts_all else pixels
            total.add(Total.of_sample(path, moments, pixels.astype(np.int64)))
            if values:
                self.tally(percentiles, *values)

        self.each_sample(
            ["moments", "pixels", *["values", "flags"] * (not percentiles.are_known)], take
        )
        return total


def compute_statistics(
    data: Data,
    *,
    kind: str | None = None,
    layout: str | None = None,
    bands: Sequence[int] | None = None,
    nodata: NoData = "file",
    over: Literal["valid", "foreground"] = "valid",
    percentiles: Iterable[float] | None = None,
    device: str = "cpu",
    backend: str = "plugin",
    batch_size: int | None = None,
    distributed: bool = True,
    progress: bool = False,
) -> Statistics:
    """The mean and population stddev of each channel, in the files' own units.

    Where torch.distributed is initialized, all ranks must call this, unless `distributed` is
    False. They share the work and get the same result.

    Args:
        kind: By default that of a `Folder` or `Files`. A path holds images, or arrays with
            `layout`, or else bands with `bands` or a number for `nodata`.
        layout, bands, nodata: As for `DecodeArray` and `DecodeBands`. No-data never counts.
        over: "foreground" counts only where the mask is above 0.
        percentiles: From 0 to 100. Types of 32 bits take a second pass.
    """
    device, bands = choose_device(device, backend), bands_of(bands)
    on_masks = choice("over", over, ("valid", "foreground")) == "foreground"
    qs = [] if percentiles is None else checked_percentiles(percentiles)
    kind = kind or (data.kind if isinstance(data, Source) else kind_for(layout, bands, nodata))
    source = as_source(data, kind, distributed=distributed, progress=progress)
    source = source.subset(np.arange(len(source)))  # a split's part is now of its own files' depth
    if on_masks and not source.has_masks:
        raise ValueError("`over` is 'foreground', but the data has no masks; expected `masks=`.")
    source.has_masks = on_masks

    stages = [Read(), _decoder(source, layout, nodata)]
    mask = plan_for(source, stages, device, backend).inputs.get(MASK)
    plan = plan_for(source, [*stages, SplitMoments(mask.layout if mask else "")], device, backend)
    rank, world_size = ranks.group_rank() if distributed else (0, 1)
    size = batch_size_for(source.contents.most_pixels, 32) if batch_size is None else batch_size
    indices, spec = range(rank, len(source), world_size), plan.steps[-1].spec
    work = _Measuring(plan, source, indices, size, bands, progress and rank == 0)
    gather = ranks.gather if distributed else lambda own: [own]

    total, found = Total(), Percentiles(qs, spec.numpy_dtype)
    for part in gather(work.total(found)):
        total.add(part)
    refuse_absent_bands(bands, len(total.mean))
    channels = bands or list(range(len(total.mean)))
    for channel in (n for n in channels if total.pixels[n] == 0):
        cause = "no mask is above 0 on a valid one" if on_masks else "all are no-data"
        others = f" and {len(source) - 1:,} more" * (len(source) > 1)
        raise ValueError(
            f"Channel {channel} has no pixel to count in {printable(total.file)}{others}: {cause}."
        )
    while not found.are_known:
        if not found.counts:
            work.each_sample(["values", "flags"], lambda _, *values: work.tally(found, *values))
        found.end_pass(gather(found.counts))
    return Statistics(
        mean=total.mean[channels].tolist(),
        stddev=np.sqrt(total.squares[channels] / total.pixels[channels]).tolist(),
        value_range=spec.value_range,
        images=len(source),
        pixels=int(total.pixels[channels].max()),
        skipped=tuple(source.skipped),
        percentiles=found.of(channels) if qs else None,
    )
