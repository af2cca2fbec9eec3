"""Which way each file takes to become a tensor. That depends on the file, never on its batch."""

import enum
import functools
import itertools
from typing import NamedTuple

import numpy as np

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
    has_dali: bool = False
    hardware_share: float = 0  # of the files that it can decode
    dali_share: float = 0  # of all the files, roughly

    def of(self, requests: np.ndarray, rows: np.ndarray) -> np.ndarray:
        table = _table(self, has_plugin())
        is_in_share = (
            rows * _GOLDEN_RATIO % 1 < self.hardware_share if 0 < self.hardware_share < 1 else 1
        )
        return table[requests["codec"], requests["type"], requests["dali_decodes"], is_in_share * 1]

    def of_one(self, codec: int, dtype: np.dtype, dali_decodes: bool, is_in_share: bool) -> Route:
        if self.dtype is None:
            return Route.DALI
        if not has_plugin():
            return Route.PYTHON
        if codec == Codec.BASELINE_JPEG and self.hardware_share and is_in_share:
            return Route.HARDWARE
        if self.is_mask or self.dtype in (dtype, np.float32):
            if codec == Codec.RAW:
                return Route.VALUES
            if native.codec_libraries()[codec]:
                return Route.COMPRESSED
        return Route.DALI if dali_decodes and self.has_dali else Route.PYTHON


@functools.lru_cache
def _table(routes: Routes, has_plugin: bool) -> np.ndarray:
    """`of_one` for all its arguments."""
    cases = itertools.product(Codec, TYPES, (False, True), (False, True))
    return np.reshape([routes.of_one(*case) for case in cases], (len(Codec), len(TYPES), 2, 2))


def image_routes(
    source: Source, decoder: Decoding | None, spec: DataSpec, gpu: int | None
) -> Routes:
    """Only those that the data needs. `gpu` is the one whose JPEG decoder to use, if any."""
    if decoder is None:
        return Routes(None)
    output, contents = decoder.stored(spec), source.contents
    routes = Routes(output.numpy_dtype)
    if not isinstance(decoder, Decode) or not has_plugin():
        return routes
    decodings = set(contents.decodings)
    if not contents.is_whole and source.has_jpegs:
        decodings |= {(Codec.BASELINE_JPEG, "uint8", True), (Codec.NONE, "uint8", True)}
    has_baseline = any(codec == Codec.BASELINE_JPEG for codec, *_ in decodings)
    share = 0.0
    if gpu is not None and has_baseline:
        share = hardware_share_for(decoder.hardware_share, gpu)
    routes = routes._replace(has_dali=True, hardware_share=share)

    def is_dalis(decoding: tuple[int, str, bool], is_in_share: bool) -> bool:
        codec, dtype, by_dali = decoding
        return routes.of_one(codec, np.dtype(dtype), by_dali, is_in_share) == Route.DALI

    typical = [
        [is_dalis(info.decoding, flag) for flag in (True, False)] for info in contents.typical
    ]
    return routes._replace(
        has_dali=any(is_dalis(decoding, share == 1) for decoding in decodings),
        dali_share=float(np.mean(typical, axis=0) @ [share, 1 - share]),
    )
