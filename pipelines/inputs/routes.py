"""Which way each file takes to become a tensor. That depends on the file, never on its batch."""

import enum
from typing import NamedTuple

import numpy as np
from nvidia.dali import types

from dali_norm._formats.packing import Codec
from dali_norm.backends.library import has_plugin

from ..sources.requests import TYPES
from ..sources.source import Source
from ..stages.decoders import Decode, Decoding
from ..stages.gpu_decoding import hardware_share_for
from ..stages.stage import DataSpec
from . import native

_GOLDEN_RATIO = 0.6180339887498949  # its multiples spread evenly


class Route(enum.IntEnum):
    VALUES = 0  # the graph copies them from the file, or from where a thread has put them
    COMPRESSED = 1  # the plugin's codecs first decode it, on the threads
    PYTHON = 2  # `_formats` first decodes it, on the threads
    DALI = 3  # or a decoder of the user's
    HARDWARE = 4


class Routes(NamedTuple):
    """Of one field. `dtype` is what it is decoded to, or None if the user's stage decodes it."""

    dtype: np.dtype | None
    is_mask: bool = False
    scales: bool = False  # values of another type are scaled, and not only converted
    has_dali: bool = False
    hardware_share: float = 0

    def of(self, requests: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if self.dtype is None:
            return np.full(len(rows), Route.DALI)
        if not has_plugin():
            return np.full(len(rows), Route.PYTHON)
        by_codec = np.where(native.codec_libraries(), Route.COMPRESSED, Route.PYTHON)
        by_codec[Codec.RAW], by_codec[Codec.BASELINE_JPEG] = Route.VALUES, Route.HARDWARE
        routes = by_codec[requests["codec"]]
        if not self.is_mask and (self.scales or self.dtype != np.float32):
            routes[requests["type"] != TYPES.index(self.dtype)] = Route.PYTHON
        if self.hardware_share < 1:
            is_beyond = rows * _GOLDEN_RATIO % 1 >= self.hardware_share
            routes[(routes == Route.HARDWARE) & is_beyond] = Route.PYTHON
        if self.has_dali:
            routes[(routes == Route.PYTHON) & (requests["dali_decodes"] != 0)] = Route.DALI
        return routes


def image_routes(
    source: Source, decoder: Decoding | None, spec: DataSpec, gpu: int | None, asks_gpu: bool
) -> Routes:
    """Only those that the data needs. Unless it `asks_gpu`, a GPU is taken to have a decoder."""
    if decoder is None:
        return Routes(None)
    output, contents = decoder.output(spec), source.contents
    routes = Routes(output.numpy_dtype, scales=isinstance(decoder, Decode))
    if not isinstance(decoder, Decode) or not has_plugin():
        return routes
    decodings = set(contents.decodings)
    if not contents.is_whole and source.has_jpegs:
        decodings |= {(Codec.BASELINE_JPEG, "uint8", True), (Codec.NONE, "uint8", True)}
    has_baseline = any(codec == Codec.BASELINE_JPEG for codec, *_ in decodings)
    share = 0.0
    if gpu is not None and has_baseline and output.dtype == types.UINT8:
        share = hardware_share_for(decoder.hardware_share, gpu)
    if share and asks_gpu and not native.has_jpeg_hardware(gpu):
        share = 0

    def is_ours(codec: int, dtype: str) -> bool:
        has_codec = share == 1 if codec == Codec.BASELINE_JPEG else native.codec_libraries()[codec]
        return bool(has_codec) and dtype == routes.dtype

    has_dali = any(by_dali and not is_ours(codec, dtype) for codec, dtype, by_dali in decodings)
    return routes._replace(has_dali=has_dali, hardware_share=share)
