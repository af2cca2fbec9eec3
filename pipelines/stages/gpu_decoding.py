"""DALI's JPEG decoder on the GPU: how to keep it busy, and how far it is from Pillow's."""

import functools

import numpy as np
from nvidia.dali import Pipeline, fn, types
from nvidia.dali.data_node import DataNode

from dali_norm import _dali
from dali_norm.backends.driver import compute_capability
from dali_norm.backends.library import require_plugin

from .refusals import with_parsable_headers

# Outside the hardware decoder, nvJPEG rounds differently in the inverse DCT and the colours.
JPEG_LEVELS = 4
TWO_DECODERS_FROM = 64  # samples in a batch. Each decoder takes a second to start.


def hardware_share_for(given: float | None, gpu: int | None) -> float:
    """An H100's decoder is best left all the files. The A100's is said to do best at 0.75."""
    if given is not None:
        return given
    capability = compute_capability(gpu or 0)
    return 1.0 if capability and capability[0] >= 9 else 0.75


def decoded_on_gpu(
    encoded: DataNode, dtype: types.DALIDataType, exact: bool, hardware_share: float | None
) -> DataNode:
    """Large batches go to two decoders: the hardware works for one while the other prepares.

    Interpolating chroma slows a decoder by a third even for files that need none. So where pixels
    must be exact, the first decoder takes those files and the second all the others.
    """
    decoder = functools.partial(
        fn.decoders.image,
        dtype=dtype,
        device="mixed",
        hw_decoder_load=hardware_share_for(hardware_share, Pipeline.current().device_id),
    )
    if Pipeline.current().max_batch_size < TWO_DECODERS_FROM:
        return decoder(with_parsable_headers(encoded), jpeg_fancy_upsampling=exact)
    require_plugin()
    # Waiting for the shapes does what `with_parsable_headers` does.
    is_first = fn.plugin.norm_stages.decoder_lane(
        encoded, fn.peek_image_shape(encoded), by_chroma=exact
    )
    first, second = _dali.split(encoded, is_first)
    return _dali.merge(
        decoder(first, jpeg_fancy_upsampling=False),
        decoder(second, jpeg_fancy_upsampling=exact),
        is_first,
    )


def _spread_nearby(values: np.ndarray, reach: int) -> np.ndarray:
    low = high = np.pad(values, reach, mode="edge")
    for axis in 0, 1:
        low = np.lib.stride_tricks.sliding_window_view(low, 2 * reach + 1, axis).min(axis=-1)
        high = np.lib.stride_tricks.sliding_window_view(high, 2 * reach + 1, axis).max(axis=-1)
    return high - low


def chroma_allowance(image: np.ndarray) -> np.ndarray:
    """How far each pixel may move when chroma is repeated: by as much as the colours around it."""
    green = image[..., 1].astype(np.int32)
    spreads = [_spread_nearby(image[..., channel] - green, 3) for channel in (0, 2)]
    return np.maximum(*spreads)[..., None]
