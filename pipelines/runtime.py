"""Where and how pipelines run, and how data gets in and out of them."""

import functools
import os
from collections.abc import Iterable

import numpy as np
from nvidia.dali import backend as dali_backend
from nvidia.dali.tensors import TensorListCPU, TensorListGPU

from dali_norm.backends import BACKENDS

from .ranks import own_cores, own_gpu

_PIXELS_PER_BATCH = 100_000_000
# Past these, DALI or NumPy would abort, wrap around or take all the memory.
_MOST = {
    "batch_size": 2**20,
    "num_threads": 256,
    "variants": 10**6,
    "seed": 2**63 - 1,
    "epoch": 2**32 - 1,
}


@functools.cache
def gpu_count() -> int:
    try:
        return dali_backend.GetCUDADeviceCount()
    except RuntimeError:  # no driver
        return 0


def require_device(device: str, backend: str) -> None:
    if backend not in BACKENDS:
        raise ValueError(f"`backend` is {backend!r}; expected one of {', '.join(BACKENDS)}.")
    if device not in ("cpu", "gpu"):
        raise ValueError(f"`device` is {device!r}; expected 'cpu' or 'gpu'.")
    if device == "gpu" and backend != "plugin":
        raise ValueError(f"`device` is 'gpu', but backend {backend!r} runs only on the CPU.")


def choose_device(device: str | None, backend: str) -> str:
    """The GPU by default, where there is one and the backend runs on it."""
    if device is None:
        device = "gpu" if backend == "plugin" and gpu_count() else "cpu"
    require_device(device, backend)
    if device == "gpu" and not gpu_count():
        raise ValueError("`device` is 'gpu', but DALI finds no GPU; see `dali-norm doctor`.")
    return device


def device_id_for(device: str) -> int | None:
    return own_gpu(gpu_count()) if device == "gpu" else None


def default_threads() -> int:
    """This process's share of the cores."""
    return min(max(own_cores(gpu_count), 1), 16)


def batch_size_for(pixels_per_file: int, at_most: int) -> int:
    """Keeps a batch of large files within memory."""
    return min(max(_PIXELS_PER_BATCH // pixels_per_file, 1), at_most)


def require_at_least(lowest: int, **values: int) -> list[int]:
    """Returns the values as Python's own integers. Some names have an upper limit too."""
    for name, value in values.items():
        if not isinstance(value, int | np.integer) or value < lowest:
            raise ValueError(f"`{name}` is {value!r}; expected an integer, {lowest} or more.")
        if value > _MOST.get(name, value):
            raise ValueError(f"`{name}` is {value}; expected at most {_MOST[name]:,}.")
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
