"""Whether the machine's NVIDIA driver can run code from a CUDA toolkit.

The build runs this file before the package exists, so it imports nothing of ours.
"""

import ctypes

Version = tuple[int, int]
_FIRST_DRIVERS = {12: 525, 13: 580}  # for each major version of CUDA


def cuda_of_driver() -> Version | None:
    """The newest CUDA that the driver knows, if there is a driver."""
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    number = ctypes.c_int()
    if library.cuDriverGetVersion(ctypes.byref(number)) != 0 or not number.value:
        return None
    return number.value // 1000, number.value % 1000 // 10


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
