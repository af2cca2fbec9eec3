import json

import dali_norm.pipelines as dp
import numpy as np
import pytest
from dali_norm.pipelines.previews import augmenting

from folders import assert_refused, class_folders, cli, encoded, photo, write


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
    def fail(tiles):
        raise OSError("disk full")

    monkeypatch.setattr(augmenting, "contact_sheet", fail)
    with pytest.raises(OSError, match="disk full"):
        dp.augment(class_folders(tmp_path / "in", 2), tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
