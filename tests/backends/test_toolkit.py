"""Which CUDA toolkit the build takes, and what an old driver is told. Both are fakes here."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from dali_norm.backends import driver

SCRIPT = Path(__file__).parents[2] / "cmake" / "toolkit.py"
CHOOSE = f"""
import cuda.bindings.runtime, pathlib, runpy, sys
sys.path = [entry for entry in sys.path if "site-packages" not in entry]
sys.prefix = "prefix"
print(runpy.run_path({str(SCRIPT)!r})["choose"]("", pathlib.Path("system"))[0].absolute())
"""
HOMES = ["on-path", "home", "path", "system/cuda", "conda", "prefix", "system/cuda-12.10"]
HOMES += ["system/cuda-12.9", "packages/nvidia/cu13"]


class Machine:
    def __init__(self, folder):
        self.folder = folder
        places = {
            "PATH": "on-path/bin", "CUDA_HOME": "home", "CUDA_PATH": "path",
            "CONDA_PREFIX": "conda", "PYTHONPATH": "packages", "LD_LIBRARY_PATH": "driver",
        }  # fmt: skip
        self.environment = {name: str(folder / place) for name, place in places.items()}
        self.environment["LD_LIBRARY_PATH"] += ":" + os.environ.get("LD_LIBRARY_PATH", "")
        self.driver(0)

    def toolkit(self, home, release="12.9", complaint=""):
        codes = "sm_75 sm_80 sm_90" + " sm_100 sm_120" * (release not in ("12.4", "11.8"))
        nvcc = self.folder / home / "bin" / "nvcc"
        nvcc.parent.mkdir(parents=True)
        nvcc.write_text(f"""#!/bin/sh
            case $1 in
              --version) echo "Cuda compilation tools, release {release}, V{release}.1";;
              --list-gpu-code) printf '%s\\n' {codes};;
              *) echo "{complaint}" >&2; exit {int(bool(complaint))};;
            esac""")
        nvcc.chmod(0o755)
        return nvcc

    def driver(self, cuda):
        """With 0 it answers as the toolkit's stub does, which hides any real driver."""
        library = self.folder / "driver" / "libcuda.so.1"
        library.parent.mkdir(exist_ok=True)
        code = f"int cuDriverGetVersion(int *v) {{ *v = {cuda}; return {0 if cuda else 34}; }}"
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
        subprocess.run(command, input=code, text=True, check=True)

    def python(self, *arguments, **environment):
        return subprocess.run(
            [sys.executable, *arguments], cwd=self.folder, env=self.environment | environment,
            capture_output=True, text=True,
        )  # fmt: skip

    def chosen(self, **environment):
        done = self.python("-c", CHOOSE, **environment)
        assert done.returncode == 0, done.stderr
        return Path(done.stdout.strip())


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_the_usual_places_are_searched_in_order(machine):
    for nvcc in [machine.toolkit(home) for home in HOMES]:
        assert machine.chosen() == nvcc
        nvcc.unlink()
    done = machine.python("-c", CHOOSE)
    assert done.returncode == 1 and "docs/install.md" in done.stderr


def test_toolkits_that_cannot_work_are_passed_over(machine):
    machine.driver(12040)
    machine.toolkit("on-path", "11.8")
    machine.toolkit("home", complaint="error: unsupported GNU version")
    machine.toolkit("path").chmod(0o644)
    machine.toolkit("system/cuda", "13.0")
    suitable = machine.toolkit("conda", "12.9")
    done = machine.python("-c", CHOOSE)
    assert done.stdout.strip() == str(suitable)
    for cause in "CUDA 11.8", "GNU version", "Permission denied", "CUDA 13.0":
        assert cause in done.stderr


@pytest.mark.parametrize("cuda, offers_conda", [(12020, True), (11080, False)])
def test_an_old_driver_stops_the_build_with_both_versions(machine, cuda, offers_conda):
    machine.driver(cuda)
    from_pypi = machine.toolkit("packages/nvidia/cu13", "13.0")
    done = machine.python("-c", CHOOSE)
    assert done.returncode == 1
    for words in "CUDA 13.0", f"CUDA {cuda // 1000}.{cuda % 1000 // 10}", "580 or later":
        assert words in done.stderr
    assert ("cuda-nvcc cuda-version=12" in done.stderr) == offers_conda
    assert machine.chosen(DALI_NORM_ANY_DRIVER="1") == from_pypi


@pytest.mark.parametrize(
    "home, release, rest",
    [
        ("own", "12.4", "12;4;"),
        ("own", "12.8", "12;8;;100;120"),
        ("nvidia/cu13", "13.0", "13;0;-L{}/lib;100;120"),
    ],
)
def test_what_cmake_is_told_of_a_named_nvcc(machine, home, release, rest):
    machine.toolkit("on-path")
    nvcc = machine.toolkit(home, release)
    expected = f"{nvcc};{rest.format(nvcc.parents[1])}\n"
    assert machine.python(SCRIPT, "", CUDACXX=f"{nvcc} -ccbin=g++").stdout == expected
    assert machine.python(SCRIPT, nvcc).stdout == expected


def test_a_named_nvcc_is_never_replaced(machine):
    machine.toolkit("on-path")
    done = machine.python(SCRIPT, "", CUDACXX="missing/nvcc")
    assert done.returncode == 1 and "missing/nvcc: It does not run" in done.stderr


@pytest.mark.parametrize("cuda, refuses", [((12, 8), True), ((13, 0), False), (None, False)])
def test_an_old_driver_is_explained_at_run_time(machine, cuda, refuses):
    script = f"""if True:
        import numpy as np
        from nvidia.dali import Pipeline, fn
        import dali_norm as dn
        from dali_norm import _build
        from dali_norm.backends import driver, library

        _build.CUDA_VERSION = (13, 1)
        driver.cuda_of_driver = lambda: {cuda}
        with Pipeline(1, 1, None) as pipeline:
            pipeline.set_outputs(dn.normalize(np.float32([1, 3])))
        assert np.array(pipeline.run()[0][0]).tolist() == [-1, 1]
        try:
            dn.normalize(fn.external_source(name="x", device="gpu"))
        except dn.PluginUnavailableError as error:
            assert str(error) == library.gpu_problem(0)
            print(error)
    """
    machine.environment = dict(os.environ)
    done = machine.python("-c", script)
    assert done.returncode == 0, done.stderr
    words = ["CUDA 13.1", "CUDA 12.8", "580 or later", "cuda-nvcc"]
    assert [word in done.stdout for word in words] == [refuses] * len(words)


@pytest.mark.parametrize(
    ("built", "gpu", "runs"),
    [
        ("90-real", (9, 0), True), ("80-real", (8, 9), True), ("75-real;80-real;90", (12, 0), True),
        ("75-virtual", (9, 0), True), ("native", (8, 0), True), ("120a-real", (12, 0), True),
        ("90-real", (8, 0), False), ("90-real", (10, 0), False), ("89", (8, 6), False),
    ],
)  # fmt: skip
def test_a_gpu_that_the_plugin_has_no_code_for(built, gpu, runs):
    problem = driver.lack_of_code(built.split(";"), gpu)
    assert problem is None if runs else f"`make` on this machine, or `CUDAARCHS={gpu[0]}" in problem


@pytest.mark.parametrize(("gpus", "built"), [("", "90-real"), ("8.9 8.0 8.9", "80-real;89-real")])
def test_make_builds_once_for_the_machine_s_gpus(tmp_path, gpus, built):
    (smi := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '%s\\n' {gpus}")
    smi.chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "VENV": str(tmp_path / "venv")}
    command = "make", "--dry-run", "demo", "test", "lint"
    said = subprocess.check_output(command, cwd=SCRIPT.parents[1], env=environment, text=True)
    assert said.count(" -e .") == said.count(f"the plugin for {built}.") == 1
