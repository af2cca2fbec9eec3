"""The programs of the manual's first page, on data of the kinds that they name, for one epoch."""

import re

import numpy as np
import pytest
from PIL import Image

from folders import PHOTOS, ROOT, cli, encoded, noise, photo, tiff, write

PAGE = (ROOT / "docs" / "tasks.md").read_text()


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = [np.array(photo(60 + n, 50)) for n in range(10)]
    table = "image,label\n" + "".join(f"{n}.jpg,{'ab'[n % 2]}\n" for n in range(10))
    files = {f"images/{n}.jpg": encoded(x, "JPEG") for n, x in enumerate(images)}
    files |= {f"masks/{n}.png": encoded(x[..., 0] // 128) for n, x in enumerate(images)}
    for folder, axes in ("cells", "CYX"), ("stacks", "ZCYX"):
        values = noise(*(5, 2, 20, 30)[-len(axes) :], dtype="u2")
        files[f"{folder}/a.tif"] = tiff(values, imagej=True, metadata={"axes": axes})
    return write(tmp_path / "data", files | {"train.csv": table.encode()})


def run(heading):
    program = re.search(rf"## {heading}.*?```py\n(.*?)```", PAGE, re.DOTALL)[1]
    program = program.replace("range(10)", "range(1)").replace("epochs=10", "epochs=1, devices=1")
    exec(program, names := {"__name__": __name__})
    return names


@pytest.mark.hub
def test_evaluating(data):
    for label in range(1000):
        (data / "val" / f"{label:03}").mkdir(parents=True)
    for label, name in (285, "chelsea.png"), (967, "coffee.png"):  # Egyptian cat, espresso
        Image.open(PHOTOS / name).save(data / "val" / str(label) / "a.jpg")
    assert run("Evaluate")["right"] == 2


@pytest.mark.hub
def test_fine_tuning(data):
    network = run("Fine-tune")["network"]
    assert network.fc.weight.shape == (2, 512) and network.fc.weight.isfinite().all()
    assert any(data.parent.glob("lightning_logs/*/checkpoints/*"))


def test_segmentation(data):
    names = run("Train a segmentation")
    assert names["loss"].isfinite() and names["masks"].shape == (2, 256, 256)


def test_percentiles(data):
    assert cli(*re.search(r"```sh\ndali-norm (.*)\n", PAGE)[1].split()).exit_code == 0
    for values in np.load("normalized/a.tif.npy"), run("Normalize")["stack"]:
        assert len(values) == 2 and (values.min(), values.max()) == (0, 1)
        assert (values == 0).mean() == pytest.approx(0.01, abs=0.002)
