"""Chooses the CUDA toolkit for CMakeLists.txt. Prints its nvcc, version, flags and Blackwells."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

_DRIVER = runpy.run_path(str(Path(__file__).parents[1] / "dali_norm/backends/driver.py"))
OLDEST = (12, 4)  # for <cuda/ptx>


class Unusable(Exception):
    pass


def candidates(system: Path) -> Iterator[Path]:
    """Each place where an nvcc may be, the most deliberate first."""
    if on_path := shutil.which("nvcc"):
        yield Path(on_path)
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), system / "cuda"]
    homes += [os.environ.get("CONDA_PREFIX"), sys.prefix]
    homes += sorted(system.glob("cuda-*"), key=lambda home: _numbers(home.name), reverse=True)
    homes += [Path(entry, "nvidia/cu13") for entry in sys.path]  # from PyPI
    yield from (Path(home, "bin/nvcc") for home in homes if home)


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))


def _ask(nvcc: Path, *arguments: str) -> str:
    try:
        done = subprocess.run([nvcc, *arguments], capture_output=True, text=True)
    except OSError as error:
        raise Unusable(f"It does not run: {error.strerror}.") from error
    if done.returncode:
        lines = done.stderr.splitlines()
        cause = next((line for line in lines if "error" in line), " ".join(lines))
        raise Unusable(f"It fails: {cause}")
    return done.stdout


def _version(nvcc: Path) -> tuple[int, ...]:
    release = re.search(r"release (\d+\.\d+)", _ask(nvcc, "--version"))
    if release is None:
        raise Unusable("It does not say which version it is.")
    if _numbers(release[1]) < OLDEST:
        raise Unusable(f"It is CUDA {release[1]}; expected {OLDEST[0]}.{OLDEST[1]} or later.")
    return _numbers(release[1])


def _try_compiling(nvcc: Path) -> None:
    """A toolkit may lack its headers, or refuse the machine's C++ compiler as too new."""
    flags = shlex.split(os.environ.get("CUDAFLAGS", ""))
    flags += [f"-ccbin={host}"] if (host := os.environ.get("CUDAHOSTCXX")) else []
    with tempfile.NamedTemporaryFile("w", suffix=".cu") as source:
        print("#include <cuda/ptx>", file=source, flush=True)
        _ask(nvcc, "-std=c++20", *flags, "-E", source.name)


def blackwell_gpus(nvcc: Path) -> list[str]:
    """Machine code runs on all of its major version, so these two cover the family."""
    known = _ask(nvcc, "--list-gpu-code").split()
    return [gpu for gpu in ("100", "120") if f"sm_{gpu}" in known]


def choose(named: str, system: Path = Path("/usr/local")) -> tuple[Path, tuple[int, ...]]:
    """The first nvcc that works and suits the driver, and its version. A named one stands alone."""
    driver = None if os.environ.get("DALI_NORM_ANY_DRIVER") == "1" else _DRIVER["cuda_of_driver"]()
    if named:
        found = [Path(shutil.which(named) or shutil.which(named.split()[0]) or named)]
    else:
        found = [nvcc for nvcc in dict.fromkeys(candidates(system)) if nvcc.exists()]
    reasons = []
    for nvcc in found:
        try:
            version = _version(nvcc)
            if problem := _DRIVER["mismatch"](version, driver):
                raise Unusable(f"{problem} DALI_NORM_ANY_DRIVER=1 builds with it all the same.")
            if not named:
                _try_compiling(nvcc)
        except Unusable as reason:
            reasons.append(f"{nvcc}: {reason}")
        else:
            print(*(f"Passed over {reason}" for reason in reasons), sep="\n", file=sys.stderr)
            return nvcc, version
    pointer = "docs/install.md shows how to get an nvcc, and how to install without a compiler."
    sys.exit("\n".join(["Found no nvcc that can be used.", *reasons, pointer]))


if __name__ == "__main__":
    nvcc, (major, minor) = choose(sys.argv[1] or os.environ.get("CUDACXX", ""))
    home = nvcc.parents[1]
    # PyPI's nvcc looks for its libraries in a folder that the packages do not have.
    flags = f"-L{home}/lib" if home.parent.name == "nvidia" else ""
    print(nvcc, major, minor, flags, *blackwell_gpus(nvcc), sep=";")
