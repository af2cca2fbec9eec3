"""Finds the compiled plugin and loads it, on import, if it was built for this DALI."""

import functools
import importlib
import importlib.util
import warnings
from pathlib import Path

import nvidia.dali
from nvidia.dali import Pipeline, backend, plugin_manager

from . import driver

REBUILD_COMMAND = "pip install --no-build-isolation --no-deps --force-reinstall ."
_HOW_TO_BUILD = (
    f"In dali-norm's source folder run `pip install scikit-build-core && {REBUILD_COMMAND}`, "
    "or use backend='numba' or backend='python'."
)
_BUILD_RECORD = "dali_norm._build"


class PluginUnavailableError(RuntimeError):
    """The compiled plugin is missing, or does not suit the installed DALI, driver or GPU."""


def built_for() -> str | None:
    """The version of DALI that the plugin was built against, if it was built."""
    if importlib.util.find_spec(_BUILD_RECORD) is None:
        return None
    return importlib.import_module(_BUILD_RECORD).DALI_VERSION


def plugin_path() -> Path:
    """The plugin's shared library, for programs that load serialized pipelines themselves."""
    version = built_for()
    if version is None:
        raise PluginUnavailableError(f"The dali-norm plugin has not been compiled. {_HOW_TO_BUILD}")
    # DALI promises no ABI and checks no version: a mismatch could crash or corrupt data.
    if version != nvidia.dali.__version__:
        raise PluginUnavailableError(
            f"The dali-norm plugin was built against DALI {version}, but DALI "
            f"{nvidia.dali.__version__} is installed. {_HOW_TO_BUILD}"
        )
    return Path(str(importlib.import_module(_BUILD_RECORD).__file__)).with_name("libdali_norm.so")


def _load() -> str | None:
    """Returns why the plugin is unusable, if it is."""
    try:
        path = plugin_path()
    except PluginUnavailableError as error:
        if built_for() is not None:
            warnings.warn(str(error), RuntimeWarning, stacklevel=2)
        return str(error)
    # A second copy of the library would abort the process when it registers the same names.
    if backend.TryGetSchema("plugin__norm__Normalize") is not None:
        nvidia.dali.ops.Reload()
        return None
    try:
        plugin_manager.load_library(str(path))
    except RuntimeError as error:
        return f"The dali-norm plugin could not be loaded: {error}\n{_HOW_TO_BUILD}"
    return None


_problem = _load()


def has_plugin() -> bool:
    return _problem is None


def require_plugin() -> None:
    if _problem is not None:
        raise PluginUnavailableError(_problem)


@functools.cache
def gpu_problem(gpu: int) -> str | None:
    """The cause and the remedy, if the driver is too old for the plugin, or it lacks that GPU."""
    if built_for() is None:
        return None
    build = importlib.import_module(_BUILD_RECORD)
    if problem := driver.mismatch(build.CUDA_VERSION, driver.cuda_of_driver()):
        return problem
    capability = driver.compute_capability(gpu)
    return driver.lack_of_code(build.ARCHITECTURES, capability) if capability else None


def require_gpu() -> None:
    """That of the current pipeline."""
    pipeline = Pipeline.current()
    if problem := gpu_problem((pipeline and pipeline.device_id) or 0):
        raise PluginUnavailableError(problem)
