import fcntl
import os

import pytest

from harness import TARGETS, has_gpu


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail GPU tests without a GPU")
    parser.addoption("--huge", action="store_true", help="also run tests that need 16 GB")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU")
    config.addinivalue_line("markers", "huge: needs 16 GB of memory; runs with --huge")
    config.addinivalue_line("markers", "alone: no other test uses the GPU meanwhile")
    config.addinivalue_line("markers", "hub: downloads from the Hugging Face hub")


def pytest_runtest_setup(item):
    if item.get_closest_marker("huge") and not item.config.getoption("--huge"):
        pytest.skip("needs --huge")
    if item.get_closest_marker("hub") and os.environ.get("HF_HUB_OFFLINE") == "1":
        pytest.skip("needs the Hugging Face hub")
    if item.get_closest_marker("gpu") and not has_gpu():
        if item.config.getoption("--require-gpu"):
            pytest.fail("--require-gpu was given, but there is no usable GPU")
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def own_cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def turn_on_the_gpu(request, tmp_path_factory):
    """CUDA reports the memory of all processes together, so other workers wait for such a test."""
    if "PYTEST_XDIST_WORKER" not in os.environ or not has_gpu():
        yield
        return
    folder, is_alone = (
        tmp_path_factory.getbasetemp().parent,
        request.node.get_closest_marker("alone"),
    )
    with open(folder / "queue", "a") as queue, open(folder / "gpu", "a") as gpu:
        fcntl.flock(queue, fcntl.LOCK_EX)
        fcntl.flock(gpu, fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH)
        fcntl.flock(queue, fcntl.LOCK_UN)
        yield


def _params(targets):
    return [
        pytest.param(t, id=str(t), marks=[pytest.mark.gpu] if t.device == "gpu" else [])
        for t in targets
    ]


@pytest.fixture(params=_params(TARGETS))
def target(request):
    """Every backend, on every device and GPU path."""
    return request.param


@pytest.fixture(params=_params(t for t in TARGETS if not t.gpu_path))
def backend_target(request):
    """Every backend and device, on the path that the plugin chooses."""
    return request.param


@pytest.fixture(params=_params(t for t in TARGETS if t.backend == "plugin" and not t.gpu_path))
def plugin_target(request):
    return request.param


@pytest.fixture(params=_params(t for t in TARGETS if str(t) in ("plugin-cpu", "plugin-gpu-teams")))
def team_target(request):
    """The plugin on the CPU, and on the GPU with every small group in registers."""
    return request.param


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.param
