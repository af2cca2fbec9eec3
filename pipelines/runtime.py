"""Where and how pipelines run, and how data gets in and out of them."""

import functools
import os
from collections.abc import Iterable

import numpy as np
from nvidia.dali import backend as dali_backend
from nvidia.dali.tensors import TensorListCPU, TensorListGPU

from dali_norm.backends import BACKENDS

from .ranks import own_gpu

_PIXELS_PER_BATCH = 100_000_000


@functools.cache
def gpu_count() -> int:
    try:
        return dali_backend.GetCUDADeviceCount()
    except RuntimeError:  # no driver
        return 0


def choose_device(device: str | None, backend: str) -> str:
    """The GPU by default, where there is one and the backend runs on it."""
    if backend not in BACKENDS:
        raise ValueError(f"`backend` is {backend!r}; expected one of {', '.join(BACKENDS)}.")
    if device is None:
        return "gpu" if backend == "plugin" and gpu_count() else "cpu"
    if device not in ("cpu", "gpu"):
        raise ValueError(f"`device` is {device!r}; expected 'cpu' or 'gpu'.")
    if device == "gpu" and backend != "plugin":
        raise ValueError(f"`device` is 'gpu', but backend {backend!r} runs only on the CPU.")
    if device == "gpu" and not gpu_count():
        raise ValueError("`device` is 'gpu', but DALI finds no GPU; see `dali-norm doctor`.")
    return device


def device_id_for(device: str) -> int | None:
    return own_gpu(gpu_count()) if device == "gpu" else None


def default_threads() -> int:
    """This process's share of the cores."""
    share = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(max(share, 1), 16)


def batch_size_for(pixels_per_file: int, at_most: int) -> int:
    """Keeps a batch of large files within memory."""
    return min(max(_PIXELS_PER_BATCH // pixels_per_file, 1), at_most)


def require_at_least(lowest: int, **values: int) -> list[int]:
    """Returns the values as Python's own integers."""
    for name, value in values.items():
        if not isinstance(value, int | np.integer) or value < lowest:
            raise ValueError(f"`{name}` is {value!r}; expected an integer, {lowest} or more.")
    return [int(value) for value in values.values()]


def spread(count: int, limit: int | None) -> list[int]:
    """At most `limit` of `count` indices, evenly spaced."""
    taken = count if limit is None else min(*require_at_least(1, limit=limit), count)
    return [n * count // taken for n in range(taken)]


def fixed_generator(seed: int, *more: int) -> np.random.RandomState:
    """NumPy keeps this generator's stream fixed, so that orders and splits outlive an upgrade."""
    return np.random.RandomState([seed % 2**32, seed >> 32, *more])


def file_names(paths: Iterable[str]) -> list[np.ndarray]:
    """Paths as `fn.io.file.read` takes them."""
    return [np.frombuffer(os.fsencode(path), np.uint8) for path in paths]


def to_arrays(batch: TensorListCPU | TensorListGPU) -> list[np.ndarray]:
    batch = batch.as_cpu()
    return [np.array(batch[index]) for index in range(len(batch))]
