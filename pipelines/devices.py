"""Which device, GPU and threads a pipeline gets."""

import ctypes
import functools
import os

from nvidia.dali import backend as dali_backend

from dali_norm.backends import BACKENDS

from .ranks import own_cores, own_gpu

# Streams that share one of the GPU's 8 queues wait for each other, so a model would stand still
# while JPEGs are decoded. CUDA reads this when it starts, and a user's value stands.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")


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


def release_unused_memory(device: str) -> None:
    """Freed memory stays in malloc's arenas, and in DALI's pool out of PyTorch's reach."""
    ctypes.CDLL(None).malloc_trim(0)
    if device == "gpu":
        dali_backend.ReleaseUnusedMemory()
