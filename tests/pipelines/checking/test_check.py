import json
from dataclasses import replace

import dali_norm.pipelines as dp
import numpy as np
import pytest
from dali_norm.pipelines.recipes.ready import READY
from nvidia.dali import fn, types
from PIL import Image

from folders import PHOTOS, assert_refused, cli, encoded, photo, python, write
from planted_faults import plant

IMAGE_PIPELINES = [name for name in READY if READY[name]().kind == "images"]
OPERATOR_PIPELINES = [
    "train",
    "full_depth",
    "min_max",
    "instance_norm",
    "batch_norm",
    "lrn",
    "mean",
    "moments",
]
FAULTS = [
    (name, index)
    for name in IMAGE_PIPELINES
    if name != "multi_crop"
    for index in range(len(READY[name]().stages))
    if name in ("default", "train", "train_strong", "validation")
    or index == len(READY[name]().stages) - 1
]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    files = {"a.png": encoded(photo(64, 40)), "b.jpg": encoded(photo(51, 70), "JPEG")}
    return write(tmp_path_factory.mktemp("small"), files)


@pytest.mark.parametrize("name", IMAGE_PIPELINES)
def test_ready_pipelines_pass_on_the_sample_photos(name, device):
    result = cli("check", PHOTOS, "--pipeline", name, "--device", device, "--json")
    assert result.exit_code == 0, result.output
    report = json.loads(result.stdout)
    assert (report["ok"], report["files"], report["skipped"]) == (True, 5, [])
    names = [stage.name for stage in READY[name]().stages if stage.name != "views"]
    assert [s["name"] for s in report["stages"] if not s["name"].startswith("view ")] == names
    assert all(
        s["ok"] and s["checked"] and s["max_error"] <= s["tolerance"] for s in report["stages"]
    )


@pytest.mark.parametrize("backend", ["numba", "python"])
@pytest.mark.parametrize("name", OPERATOR_PIPELINES)
def test_other_backends_pass(small, name, backend):
    result = cli("check", small, "--pipeline", name, "--backend", backend)
    assert result.exit_code == 0, result.output
    assert f"({backend}, cpu)" in result.stdout


@pytest.mark.parametrize("make", [dp.train, dp.validation])
def test_float16(small, make, device):
    report = dp.check(small, make(32, dtype=types.FLOAT16), device=device)
    report.assert_ok()
    output = report.stages[-1].output
    assert (output.dtype, output.shape) == (np.float16, (3, 32, 32))


@pytest.mark.parametrize(("name", "index"), FAULTS)
def test_a_planted_fault_is_pinned_on_its_stage(small, name, index, device):
    pipeline = f"planted_faults:{name}_{index}"
    result = cli("check", small, "--pipeline", pipeline, "--device", device, "--json")
    assert result.exit_code == 1, result.output
    report = json.loads(result.stdout)
    assert not report["ok"]
    assert [i for i, stage in enumerate(report["stages"]) if not stage["ok"]] == [index]


def test_a_failure_names_stage_file_and_element_and_is_drawn(small, tmp_path):
    pipeline, plot = "planted_faults:default_2", tmp_path / "plot.png"
    result = cli("check", small / "a.png", "--pipeline", pipeline, "--plot", plot)
    assert result.exit_code == 1
    assert f"Stage resize is wrong on {small / 'a.png'}: element (" in result.stdout
    wrong = dp.check(small, pipeline).first_failure
    assert wrong.element[0] in (3, 4) and wrong.element[1] in (5, 6)
    picture = np.asarray(Image.open(plot))
    middle = picture.shape[0] // 2
    difference = picture[middle - 92 : middle + 120, -232:-12]
    assert 0 < np.count_nonzero(difference.max(axis=-1) > 20) <= 4


@pytest.mark.parametrize(
    ("fault", "detail"),
    [
        (lambda y, spec: y * np.float32("nan"), "is nan"),
        (lambda y, spec: y[:, 1:], "the shape is (3, 223, 224)"),
        (lambda y, spec: fn.cast(y, dtype=types.FLOAT64), "the output is float64"),
        (lambda y, spec: fn.reshape(y, layout="CWH"), "in layout 'CWH'"),
    ],
)
def test_nan_and_wrong_forms_fail(small, fault, detail):
    report = dp.check(small, plant(dp.default(), 3, fault))
    with pytest.raises(AssertionError, match="Stage normalize is wrong") as failure:
        report.assert_ok()
    assert detail in str(failure.value) and not report
    json.dumps(report.to_json(), allow_nan=False)


class Dim(dp.Stage):
    """A user's random stage, which also changes the type and the scale."""

    def draw(self, x, spec):
        return {"gain": fn.random.uniform(range=[0.5, 1])}

    def apply(self, x, spec, gain):
        return x * gain / 255

    def reference(self, samples, spec, gain):
        return [x * float(g) / 255 for x, g in zip(samples, gain, strict=True)]

    def output(self, spec):
        return replace(spec, dtype=types.FLOAT, value_range=(0, 1))


class DimWithOtherValues(Dim):
    def apply(self, x, spec, gain):
        return super().apply(x, spec, fn.random.uniform(range=[0.5, 1]))


def test_random_stages_are_checked_with_the_values_they_drew(small, device):
    def check(stage):
        recipe = dp.Recipe(dp.Decode(), dp.RandomFlip(), stage, dp.Normalize("imagenet"))
        return dp.check(small, recipe, device=device)

    check(Dim()).assert_ok()
    assert check(DimWithOtherValues()).first_failure.name == "dim_with_other_values"


def test_the_last_short_batch_and_limit(device):
    assert dp.check(PHOTOS, "batch_norm", batch_size=2, limit=3, device=device).files == 3


def test_a_module_in_the_current_folder(small, tmp_path):
    source = "from dali_norm.pipelines import *\nmine = Recipe(Decode(), LRN(size=3))\n"
    write(tmp_path, {"own.py": source.encode()})
    command = "-m", "dali_norm.pipelines", "check", small, "--pipeline", "own:mine", "--json"
    report = json.loads(python(*command, cwd=tmp_path))
    assert [stage["name"] for stage in report["stages"]] == ["read", "decode", "lrn"]


def wrong_axis():
    return dp.Recipe(dp.Decode(), dp.Normalize(axis_names="D"))


@pytest.mark.parametrize(
    ("options", "fragment"),
    [
        (["--pipeline", "trian"], "expected one of default, train"),
        (["--pipeline", "no_such_module:x"], "No module named"),
        (["--pipeline", "os:sep"], "expected a Recipe"),
        (["--pipeline", "test_check:wrong_axis"], "axis_names"),
        (["--pipeline", "volumes"], "no .npy files"),
        (["--backend", "cuda"], "`backend` is 'cuda'"),
        (["--backend", "numba", "--device", "gpu"], "only on the CPU"),
        (["--device", "tpu"], "`device` is 'tpu'"),
        (["--batch-size", "0"], "`batch_size` is 0"),
        (["--limit", "0"], "`limit` is 0"),
        (["--plot", "plot.txt"], "expected an image's"),
        (["--statistics", "imagnet"], "expected a preset"),
        (["--statistics", "imagenet", "--pipeline", "lrn"], "with a normalize stage"),
        (["--size", "big"], "--size is 'big'"),
        (["--size", "0"], "`size` is (0, 0)"),
        (["--size", "8", "--pipeline", "mean"], "that resizes, not mean"),
        (["--size", "8", "--pipeline", "trian"], "expected one of default, train"),
        (["--size", "8", "--model", "timm/resnet18.a1_in1k"], "--model and --size"),
    ],
)
def test_bad_options_get_one_line(small, options, fragment):
    assert_refused(cli("check", small, *options), fragment)


def test_the_plot_never_replaces_an_input(small):
    before = (small / "a.png").read_bytes()
    assert_refused(cli("check", small, "--plot", small / "a.png"), "one of the inputs")
    assert (small / "a.png").read_bytes() == before
