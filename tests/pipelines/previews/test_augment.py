import json

import dali_norm.pipelines as dp
import numpy as np
import pytest
from dali_norm.pipelines.previews import augmenting
from nvidia.dali import fn, types
from PIL import Image

from folders import (
    PHOTOS,
    assert_refused,
    assert_same,
    class_folders,
    cli,
    encoded,
    npy,
    photo,
    tiff,
    write,
)


def test_an_array_for_each_file(tmp_path, device):
    files = {"x/a.png": encoded(photo()), "x/a.jpg": encoded(photo(), "JPEG")}
    folder, out = write(tmp_path / "in", files), tmp_path / "out"
    result = cli("augment", folder, "--out", out, "--seed", 3, "--device", device, "--json")
    assert json.loads(result.stdout)["arrays"] == 2
    written = sorted(str(path.relative_to(out)) for path in out.rglob("*.*"))
    assert written == ["contact_sheet.png", "x/a.jpg.npy", "x/a.png.npy"]
    for name, (_, x) in zip(
        written[1:], dp.train().run(folder, seed=3, device=device), strict=True
    ):
        np.testing.assert_array_equal(np.load(out / name), x)


def test_nothing_is_overwritten(tmp_path):
    folder = class_folders(tmp_path / "in", 2)
    out = write(tmp_path / "out", {"mine.txt": b"mine"})
    assert_refused(cli("augment", folder, "--out", out), "new or empty folder")
    assert_refused(cli("augment", folder, "--out", folder / "new"), "within the input")
    assert [path.name for path in out.iterdir()] == ["mine.txt"]


def test_a_failure_leaves_nothing(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("disk full")

    monkeypatch.setattr(augmenting, "contact_sheet", fail)
    with pytest.raises(OSError, match="disk full"):
        dp.augment(class_folders(tmp_path / "in", 2), tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_variants_of_some_files_as_pictures(tmp_path, device):
    folder, out = class_folders(tmp_path / "in", 6), tmp_path / "out"
    options = "--variants", 3, "--limit", 2, "--format", "png", "--size", "24x40"
    result = cli(
        "augment", folder, "--out", out, "--pipeline", "train_strong", "--device", device,
        "--statistics", "symmetric", *options,
    )  # fmt: skip
    assert result.stdout.startswith("Wrote 6 pictures"), result.output
    paths = sorted(out.glob("*/*"))
    names = [f"{name}.png.{n}.png" for name in ("a/000", "b/004") for n in (1, 2, 3)]
    assert [str(path.relative_to(out)) for path in paths] == names
    assert {Image.open(path).size for path in paths} == {(40, 24)}
    assert len({path.read_bytes() for path in paths}) == 6
    assert Image.open(out / "contact_sheet.png").size == (4 * 234 + 10, 2 * 252 + 10)


class Darkens(dp.Stage):
    def apply(self, x, spec):
        return fn.cast(x // 4, dtype=spec.dtype)


@pytest.mark.parametrize(
    "stages",
    [
        [],
        [dp.Normalize("imagenet", output_layout="CHW", dtype=types.FLOAT16)],
        [dp.Normalize(mean=[9, 99, 199], stddev=50, scale=-2, shift=1, epsilon=900)],
        [dp.RandomFlip(0), dp.Normalize(axis_names="HW", output_layout="CHW")],
        [dp.MinMax(low=-1), dp.InstanceNorm()],
    ],
    ids=lambda stages: "+".join(stage.name for stage in stages),
)
@pytest.mark.parametrize("bits", [8, 16])
def test_colours_are_true(tmp_path, stages, bits):
    pixels = np.array(photo(224, 150))
    folder, out = write(tmp_path / "in", {"a.png": encoded(pixels)}), tmp_path / "out"
    dp.augment(folder, out, dp.Recipe(dp.Decode(bits), Darkens(), *stages), format="png")
    sheet = np.array(Image.open(out / "contact_sheet.png"))[28:178]
    assert_same(sheet[:, 10:234], pixels)
    assert_same(sheet[:, 244:468], np.array(Image.open(out / "a.png.png")))
    np.testing.assert_allclose(sheet[:, 244:468], pixels / 4, atol=0.75)


@pytest.mark.parametrize(
    ("name", "content", "decode"),
    [
        ("a.npy", lambda x: npy(x), dp.DecodeArray()),
        ("a.tif", lambda x: tiff(np.dstack([x, x // 2, x + 9, x]), photometric="rgb"),
         dp.DecodeBands()),
    ],
    ids=["array", "bands"],
)  # fmt: skip
def test_data_without_colours_is_stretched_by_percentiles(tmp_path, name, content, decode):
    ramp = np.arange(0, 2000, 2, dtype=np.uint16).reshape(25, 40)
    ramp[-1, -1] = 60_000  # a hot pixel
    folder = write(tmp_path / "in", {name: content(ramp)})
    dp.augment(folder, tmp_path / "out", dp.Recipe(decode, dp.Normalize()), format="png")
    shown = np.array(Image.open(tmp_path / "out" / f"{name}.png").convert("RGB"))
    expected = 255 * np.clip((ramp / 1998 - 0.01) / 0.98, 0, 1)
    np.testing.assert_allclose(shown, np.dstack([expected] * 3), atol=0.51)


@pytest.mark.parametrize("name", ["mean", "moments", "lrn"])
def test_outputs_that_are_hardly_pictures(tmp_path, name):
    assert dp.augment(class_folders(tmp_path / "in", 2), tmp_path / "out", name, variants=9) == 18
    assert Image.open(tmp_path / "out" / "contact_sheet.png").width == 9 * 234 + 10


def test_bad_options(tmp_path):
    for option, value in ("variants", 0), ("limit", 0), ("format", "jpg"):
        result = cli("augment", PHOTOS, "--out", tmp_path / "out", f"--{option}", value)
        assert_refused(result, f"`{option}` is")
    assert not any(tmp_path.iterdir())
