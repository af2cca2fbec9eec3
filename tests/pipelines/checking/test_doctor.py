import json

import pytest

from dali_norm.backends import BACKENDS, driver, library
from folders import PHOTOS, assert_refused, cli
from harness import has_gpu


def working(result):
    assert result.exit_code == 0, result.output
    backends = json.loads(result.stdout)["backends"]
    return {(b["backend"], b["device"]) for b in backends if b["ok"]}


def test_doctor_finds_every_backend():
    on_cpu = {("plugin", "cpu"), ("numba", "cpu"), ("python", "cpu")}
    assert working(cli("doctor", "--json")) == on_cpu | (
        {("plugin", "gpu")} if has_gpu() else set()
    )


@pytest.mark.gpu
def test_doctor_names_the_driver():
    assert json.loads(cli("doctor", "--json").stdout)["driver"][0].isdigit()


@pytest.mark.filterwarnings("ignore:The dali-norm plugin")
@pytest.mark.parametrize(("built_for", "cause"), [(None, "not been compiled"), ("1.0", "DALI 1.0")])
def test_without_a_usable_plugin(monkeypatch, built_for, cause):
    monkeypatch.setattr(library, "built_for", lambda: built_for)
    monkeypatch.setattr(library, "_problem", library._load())
    assert working(cli("doctor", "--json")) == {("numba", "cpu"), ("python", "cpu")}
    advice = cli("doctor").stdout
    assert cause in advice and "pip install" in advice
    assert_refused(cli("check", PHOTOS / "rocket.jpg"), cause)
    for command in "check", "stats":
        assert cli(command, PHOTOS / "rocket.jpg", "--backend", "numba").exit_code == 0


def test_a_driver_that_is_too_old(monkeypatch):
    problem = driver.mismatch((13, 0), (12, 4))
    monkeypatch.setattr(library, "gpu_problem", lambda gpu: problem)
    assert working(cli("doctor", "--json")) == {(name, "cpu") for name in BACKENDS}
    assert "12.4" in problem and f"plugin on the GPU: {problem}" in cli("doctor").stdout
