"""The checker says what it did not check, and what is odd though right."""

import json

import dali_norm.pipelines as dp
import numpy as np
import pytest
from dali_norm.pipelines.recipes.ready import READY
from nvidia.dali import fn, math, types
from PIL import Image

from dali_norm._formulas import FORMULAS
from folders import cli, deep_png, encoded, noise, npy, write
from planted_faults import erase_patch, plant


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    files = {f"{n}.png": encoded(noise(20 + n, 30, 3, seed=n)) for n in range(3)}
    return write(tmp_path_factory.mktemp("three"), files)


class Inverts(dp.Stage):
    def apply(self, x, spec):
        return fn.cast(255 - x, dtype=types.UINT8)


def unjudged():
    return dp.Recipe(dp.Decode(), Inverts(), dp.RandomApply(Inverts()), dp.Normalize())


def test_a_stage_with_no_reference_is_named_and_the_others_are_judged(three, tmp_path):
    options = "check", three, "--pipeline", "test_honesty:unjudged"
    result = cli(*options, "--plot", tmp_path / "plot.png")
    assert result.exit_code == 0, result.output
    summary = result.stdout.splitlines()[-1]
    assert summary.startswith("3 of 5 stages match")
    assert "2 unchecked: inverts (it has no reference), random_apply" in summary
    assert Image.open(tmp_path / "plot.png").height > 900
    report = json.loads(cli(*options, "--json").stdout)
    assert [row["checked"] for row in report["stages"]] == [True, True, False, False, True]
    assert (report["unchecked"], report["stages"][2]["max_error"]) == (2, None)
    assert dp.check(three, plant(unjudged(), 4, erase_patch)).first_failure.name == "normalize"


def test_a_backend_that_is_the_reference_proves_nothing(three, monkeypatch):
    right = FORMULAS.functions["normalize"]
    monkeypatch.setitem(
        FORMULAS.functions, "normalize", lambda *given: ([2 * y for y in right(*given)[0]],)
    )
    assert dp.check(three, dp.default((8, 8))).first_failure.name == "normalize"
    report = dp.check(three, dp.default((8, 8)), backend="python")
    assert [row.name for row in report.unchecked] == ["resize", "normalize"]
    assert "All stages" not in str(report) and "2 unchecked" in str(report)


def test_the_compiled_stages_are_unchecked_on_another_backend(three):
    report = dp.check(three, dp.train_strong(8), backend="python")
    assert [row.name for row in report.stages if row.checked] == ["read", "decode", "random_flip"]


class Fragile(Inverts):
    def __init__(self, wrong_height=None):
        self.wrong_height = wrong_height

    def reference(self, samples, spec):
        if any(len(x) == 21 for x in samples):
            raise IndexError("too tall")
        return [x if len(x) == self.wrong_height else 255 - x for x in samples]


def test_a_reference_that_fails_on_one_file(three):
    report = dp.check(three, dp.Recipe(dp.Decode(), Fragile(), dp.Normalize()))
    assert [(row.ok, row.checked) for row in report.stages[2:]] == [(False, False), (True, True)]
    assert str(report).splitlines() == [
        f"The reference of stage fragile fails on {three / '1.png'}: IndexError: too tall",
        f"Stage fragile could not be checked on {three / '1.png'}.",
    ]
    wrong = dp.check(three, dp.Recipe(dp.Decode(), Fragile(wrong_height=22))).first_failure
    assert wrong.checked and wrong.wrong_files == (str(three / "2.png"),)
    assert [file.path for file in wrong.unjudged] == [str(three / "1.png")]


def test_a_reference_that_breaks_its_contract_is_an_error(three):
    stage = Inverts()
    stage.reference = lambda samples, spec: samples[0]
    with pytest.raises(ValueError, match="one item for each of the 3 samples"):
        dp.check(three, dp.Recipe(dp.Decode(), stage))


class KeepsEightBits(dp.Resize):
    def apply(self, x, spec):
        return fn.cast(super().apply(x, spec) // 256 * 256 + 128, dtype=types.UINT16)


class Truncates(dp.Resize):
    def apply(self, x, spec):
        resized = super().apply(fn.cast(x, dtype=types.FLOAT), spec)
        return fn.cast(math.floor(resized), dtype=types.UINT16)


@pytest.mark.parametrize("resize", [dp.Resize, KeepsEightBits, Truncates])
def test_a_16_bit_resize_has_no_room(tmp_path, resize):
    # Bright, since a relative tolerance would be widest there.
    write(tmp_path, {"a.png": deep_png(60_000 + noise(20, 30, 3, dtype="u2") // 16)})
    report = dp.check(tmp_path, dp.Recipe(dp.Decode(), resize((20, 13))))
    assert report.ok == (resize is dp.Resize)


def test_an_output_of_nan_is_remarked(tmp_path):
    fine, holed = noise(2, 4, 5, 6, dtype="f4")
    holed[1, 2, 3] = np.inf
    write(tmp_path, {"fine.npy": npy(fine), "nan.npy": npy(holed)})
    result = cli("check", tmp_path, "--pipeline", "volumes")
    assert result.exit_code == 0
    (remark,) = (line for line in result.stdout.splitlines() if line.startswith("Remark"))
    assert remark.endswith(f"instance_norm on, the output for {tmp_path / 'nan.npy'} is all NaN.")


def test_a_flat_output_is_remarked_unless_its_file_is_flat(tmp_path):
    write(tmp_path, {"a.png": encoded(noise(9, 9)), "flat.png": encoded(np.ones((9, 9), "u1"))})
    black = dp.ColorJitter(brightness=(0, 0))
    report = dp.check(tmp_path, dp.Recipe(dp.Decode(), black, dp.Normalize("imagenet")))
    (remark,) = report.to_json()["remarks"]
    assert (remark["file"], remark["stage"]) == (str(tmp_path / "a.png"), "color_jitter")
    for name in "default", "mean", "moments":
        assert not dp.check(tmp_path, READY[name]()).remarks


def test_twelve_bits_under_a_preset_are_remarked(tmp_path):
    deep = noise(300, 300, 1, dtype="u2")
    write(tmp_path, {"x-ray.png": deep_png(deep >> 4), "full.png": deep_png(deep)})
    (remark,) = dp.check(tmp_path, "validation").remarks
    assert remark.file.endswith("x-ray.png") and "a sixteenth of its 16-bit range" in remark.output
    own = dp.validation(statistics=dp.compute_statistics(remark.file))
    assert not dp.check(remark.file, own).remarks and not dp.check(remark.file, "default").remarks
