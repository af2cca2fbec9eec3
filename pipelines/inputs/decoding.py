"""The operators that turn requests into tensors, one for each route."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from nvidia.dali import Pipeline, fn, types
from nvidia.dali.data_node import DataNode

from dali_norm import _dali

from ..stages.decoders import on_device
from ..stages.maps import Box
from ..stages.refusals import with_parsable_headers
from ..stages.stage import DataSpec
from . import native
from .routes import Route, Routes

# Twice for each thread. DALI's 8 MB would make its pool of pinned memory grow by 512 MB at a time.
_PINNED_BYTES = 2 << 20


def encoded(requests: DataNode) -> DataNode:
    return fn.plugin.norm_stages.read_files(requests, few_threads=1)


def values(
    requests: DataNode, spec: DataSpec, ids: Mapping[int, int], box: Box | None = None
) -> DataNode:
    """Of raw requests. `ids` are by stored value, in ascending order."""
    options: dict[str, Any] = {"dtype": spec.dtype, "layout": spec.layout}
    if ids:
        options |= {"keys": list(ids), "ids": list(ids.values())}
    if box is not None:
        axes = [spec.layout.index(axis) for axis in box.axes]
        options |= {"axes": axes, "sides": box.shape, "fill": int(box.fill(spec)[0])}
    inputs = [requests] if box is None else [requests, box.start]
    return on_device(fn.plugin.norm_stages.read_values(*inputs, **options), spec)


def _by_hardware(requests: DataNode, exact: bool, spec: DataSpec) -> DataNode:
    options = {"library": native.nvjpeg(), "exact": exact, "device": "mixed"}
    x = fn.plugin.norm_stages.decode_jpegs(encoded(requests), requests, **options)
    return x if spec.dtype == types.UINT8 else x * types.Constant(257).uint16()


def _by_dali(requests: DataNode, exact: bool, spec: DataSpec, share: float) -> DataNode:
    files, pipeline = with_parsable_headers(encoded(requests)), Pipeline.current()
    # The GPU's decoder is slow to start, and leaves PNG to the CPU anyway.
    if spec.device == "cpu" or not spec.encoded.has_jpegs:
        return on_device(fn.decoders.image(files, dtype=spec.dtype), spec)
    options = {"hw_decoder_load": 0, "jpeg_fancy_upsampling": exact, "device": "mixed"}
    decode = functools.partial(
        fn.decoders.image, dtype=spec.dtype, host_memory_padding=_PINNED_BYTES, **options
    )
    if share * pipeline.max_batch_size < 2 * pipeline.num_threads:
        return decode(files)
    # While one decoder waits for its last files, the other has the cores.
    is_first = fn.plugin.norm_stages.decoder_lane(files, by_chroma=False)
    first, second = map(decode, _dali.split(files, is_first))
    return _dali.merge(first, second, is_first)


def images(
    requests: DataNode,
    spec: DataSpec,
    routes: Routes,
    flags_for: Callable[[Route], DataNode],
    exact: bool,
    the_rest: Callable[[DataNode], DataNode],
) -> DataNode:
    """Each decoder takes its samples from those that are left, and `the_rest` the others."""
    decoders: dict[Route, Callable[[DataNode, bool], DataNode]] = {}
    if routes.hardware_share:
        decoders[Route.HARDWARE] = functools.partial(_by_hardware, spec=spec)
    if routes.has_dali:
        decoders[Route.DALI] = functools.partial(_by_dali, spec=spec, share=routes.dali_share)
    flags, decoded = list(map(flags_for, decoders)), []
    for decode in decoders.values():
        chosen, requests = _dali.split(requests, is_chosen := flags.pop(0))
        flags = [_dali.split(other, is_chosen)[1] for other in flags]
        decoded.append((decode(chosen, exact), is_chosen))
    merged = the_rest(requests)
    for own, is_chosen in reversed(decoded):
        merged = _dali.merge(own, merged, is_chosen)
    return merged
