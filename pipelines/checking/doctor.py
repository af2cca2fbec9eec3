"""Finds out what works on this machine, by trying it."""

import platform
import subprocess
from importlib import metadata
from typing import Any

import numpy as np
import nvidia.dali
from nvidia.dali import Pipeline, fn

import dali_norm as dn
from dali_norm.backends import library

from ..devices import gpu_count
from ..recipes.run import to_arrays
from ..terminal import cause_of

_REMEDIES = {
    ("plugin", "cpu"): f"In dali-norm's source folder run `{library.REBUILD_COMMAND}`.",
    ("plugin", "gpu"): (
        "It needs an NVIDIA GPU of compute capability 7.5 or later. Check `nvidia-smi` and "
        "CUDA_VISIBLE_DEVICES."
    ),
    ("numba", "cpu"): "Run `pip install --upgrade numba`.",
    ("python", "cpu"): "Reinstall DALI and NumPy.",
}


def installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _driver() -> str | None:
    status, text = subprocess.getstatusoutput(
        "nvidia-smi --query-gpu=driver_version --format=csv,noheader"
    )
    return None if status else text.partition("\n")[0]


def _try_normalizing(backend: str, device: str) -> None:
    if backend == "plugin":
        library.require_plugin()
    if device == "gpu":
        library.require_gpu()  # first, since DALI may find no GPU behind an old driver
    if device == "gpu" and not gpu_count():
        raise RuntimeError("DALI finds no GPU.")
    image = np.arange(60, dtype=np.uint8).reshape(4, 5, 3) ** 2
    pipeline = Pipeline(1, 1, 0 if device == "gpu" else None, prefetch_queue_depth=1)
    with pipeline:
        x = fn.external_source(lambda: [image], layout="HWC", device=device)
        pipeline.set_outputs(dn.normalize(x, axis_names="HW", backend=backend))
    (output,) = to_arrays(pipeline.run()[0])
    (expected,) = dn.reference.normalize([image], layout="HWC", axis_names="HW")
    errors = dn.reference.absolute_error(output, expected)
    if (errors > dn.reference.allowed_error(expected, output.dtype)).any():
        raise RuntimeError(f"Its result is off by {errors.max():.3g}.")


def _examine(backend: str, device: str) -> dict[str, Any]:
    problem = remedy = None
    try:
        _try_normalizing(backend, device)
    except dn.PluginUnavailableError as error:
        problem = cause_of(error)  # has its remedy
    except Exception as error:
        problem, remedy = cause_of(error), _REMEDIES[backend, device]
    outcome = {"ok": problem is None, "problem": problem, "remedy": remedy}
    return {"backend": backend, "device": device, **outcome}


def diagnose() -> dict[str, Any]:
    versions = {
        "dali-norm": installed_version("dali-norm"),
        "python": platform.python_version(),
        "dali": nvidia.dali.__version__,
        "plugin built for dali": library.built_for(),
        **{name: installed_version(name) for name in ("numpy", "numba", "pillow", "torch")},
    }
    backends = [_examine(*target) for target in _REMEDIES]
    return {"versions": versions, "driver": _driver(), "gpus": gpu_count(), "backends": backends}
