"""The plugin's functions that Python calls itself, and the libraries that it is handed."""

import contextlib
import ctypes
import functools
import importlib.util
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import nvidia.dali

from dali_norm._formats.packing import Codec
from dali_norm.backends.library import require_plugin

# The modules of imagecodecs that are linked to libpng, libtiff and libdeflate.
_MODULES = {
    Codec.PNG: "_png",
    Codec.PNG_AS_RGB: "_png",
    Codec.TIFF: "_tiff",
    Codec.GZIP: "_deflate",
}
_ALIGNMENT = 64


@functools.cache
def _plugin() -> ctypes.CDLL:
    require_plugin()
    plugin, pointer = ctypes.CDLL("libdali_norm.so"), ctypes.c_void_p  # DALI has loaded it
    plugin.dali_norm_decompress.argtypes = pointer, ctypes.c_int64, pointer
    plugin.dali_norm_allocate.argtypes = ctypes.c_int, ctypes.c_size_t
    plugin.dali_norm_allocate.restype = pointer
    plugin.dali_norm_free.argtypes = ctypes.c_int, pointer
    return plugin


def _handle(library: object) -> int:
    """0 if it cannot be opened."""
    with contextlib.suppress(OSError):
        return ctypes.CDLL(str(library))._handle  # noqa: SLF001
    return 0


@functools.cache
def codec_libraries() -> np.ndarray:
    """A handle for each codec that `Decompression` has, and 0 for the others."""
    handles = np.zeros(len(Codec), np.int64)
    for codec, name in _MODULES.items() if importlib.util.find_spec("imagecodecs") else ():
        module = importlib.util.find_spec(f"imagecodecs.{name}")
        handles[codec] = _handle(module.origin) if module else 0
    return handles


@functools.cache
def nvjpeg() -> int:
    """The handle of the copy that DALI uses."""
    name = f"libnvjpeg.so.{nvidia.dali.__cuda_version__ // 1000}"
    return _handle(next(Path(nvidia.dali.__file__).parents[1].glob(f"*/lib/{name}"), name))


def aligned(sizes: np.ndarray) -> np.ndarray:
    return -(-sizes // _ALIGNMENT) * _ALIGNMENT


class Decompression:
    """Of some requests into one buffer. Each that succeeds becomes a request for its raw bytes.

    `chosen` has arrays of requests, each with the positions to take.
    """

    def __init__(
        self, chosen: Sequence[tuple[np.ndarray, np.ndarray]], spare: list[np.ndarray]
    ) -> None:
        self._chosen, self._taken = chosen, np.zeros(1, np.int64)
        sizes = aligned(np.concatenate([requests["bytes"][at] for requests, at in chosen]))
        ends, self.count = np.cumsum(sizes), len(sizes)
        # Fresh memory would cost a page fault for every 4 kB.
        self.buffer = spare.pop() if spare else np.empty(0, np.uint8)
        if self.buffer.size < ends[-1]:
            self.buffer = np.empty(ends[-1] * 9 // 8, np.uint8)
        self._tasks = np.column_stack(
            [
                np.concatenate([own.ctypes.data + at * own.itemsize for own, at in chosen]),
                self.buffer.ctypes.data + ends - sizes,
                np.concatenate([codec_libraries()[own["codec"][at]] for own, at in chosen]),
            ]
        )

    def run(self) -> None:
        """Holds no GIL. Any number of threads may call it, and share the work."""
        _plugin().dali_norm_decompress(self._tasks.ctypes.data, self.count, self._taken.ctypes.data)

    def cancel(self) -> None:
        self._taken[0] = self.count

    def failures(self) -> set[int]:
        """Their positions."""
        return {n for own, at in self._chosen for n in at[own["codec"][at] != Codec.RAW].tolist()}


class Block:
    """Memory on a GPU, or else on the host, that is given back once this object is dropped."""

    def __init__(self, size: int, gpu: int | None) -> None:
        if gpu is None:
            self._array = np.empty(size, np.uint8)
            self.address = self._array.ctypes.data
        elif address := _plugin().dali_norm_allocate(gpu, size):
            self.address = address
            weakref.finalize(self, _plugin().dali_norm_free, gpu, address).atexit = False
        else:
            raise MemoryError
