"""Whether the machine's NVIDIA driver and GPUs can run the plugin's code.

The build runs this file before the package exists, so it imports nothing of ours.
"""

import re
from collections.abc import Sequence

Version = tuple[int, int]
_FIRST_DRIVERS = {12: 525, 13: 580}  # for each major version of CUDA


def cuda_of_driver() -> Version | None:
    """The newest CUDA that the driver knows, if there is a driver."""
    from cuda.bindings import runtime  # it is slow to import

    _, number = runtime.cudaDriverGetVersion()
    return (number // 1000, number % 1000 // 10) if number else None


def compute_capability(gpu: int) -> Version | None:
    """None if there is no such GPU."""
    from cuda.bindings import runtime

    names = runtime.cudaDeviceAttr
    (_, major), (_, minor) = (
        runtime.cudaDeviceGetAttribute(name, gpu)
        for name in (
            names.cudaDevAttrComputeCapabilityMajor,
            names.cudaDevAttrComputeCapabilityMinor,
        )
    )
    return (major, minor) if major else None


def lack_of_code(architectures: Sequence[str], gpu: Version) -> str | None:
    """The remedy, if none of CMake's `architectures` runs on a GPU of that capability."""
    for architecture in architectures:
        found = re.fullmatch(r"(\d+)(\d)[a-z]?(-real|-virtual)?", architecture)
        if found is None:  # such as "native"
            return None
        built = int(found[1]), int(found[2])
        # Machine code runs on all of its major version, and PTX on any later GPU.
        if built <= gpu and (built[0] == gpu[0] or found[3] != "-real"):
            return None
    number = "".join(map(str, gpu))
    return (
        f"The plugin was compiled for {', '.join(architectures)}, but this GPU is sm_{number}. In "
        f"dali-norm's source folder run `make` on this machine, or `CUDAARCHS={number} pip install "
        "--no-deps --force-reinstall .`."
    )


def mismatch(toolkit: Version, driver: Version | None) -> str | None:
    """Both versions and the remedy, if the driver is too old. Only the major versions count."""
    if driver is None or driver[0] >= toolkit[0]:
        return None
    needed = _FIRST_DRIVERS.get(toolkit[0])
    remedy = f"Update the driver to {needed} or later" if needed else "Update the driver"
    if driver[0] >= min(_FIRST_DRIVERS):
        remedy += (
            f", or install dali-norm again with a CUDA {driver[0]} nvcc on PATH: "
            f"`conda install -c conda-forge cuda-nvcc cuda-version={driver[0]}` gives one"
        )
    return (
        f"The plugin's compiler is CUDA {toolkit[0]}.{toolkit[1]}, but the NVIDIA driver supports "
        f"only CUDA {driver[0]}.{driver[1]}. {remedy}."
    )
