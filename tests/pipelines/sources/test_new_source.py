"""A source that defines only its keys and its files' bytes can do all that `Files` does."""

import zipfile

import dali_norm.pipelines as dp
import numpy as np
import pytest
from dali_norm.pipelines.sources.protocol import Table
from dali_norm.pipelines.sources.source import Source

from folders import encoded, noise, tiff


class Zipped(Source):
    def __init__(self, path, **options):
        self._zip = zipfile.ZipFile(path)
        self._names = [name for name in self._zip.namelist() if name.startswith("image/")]
        labels = [n % 2 for n in range(len(self._names))]
        super().__init__(Table(labels, ["even", "odd"], has_masks=True), **options)

    def key(self, field, row):
        return self._names[row].replace("image", field)

    def stored(self, field, row):
        return self._zip.read(self.key(field, row))


IMAGES = noise(9, 40, 50, 3)


@pytest.fixture
def data(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for n, x in enumerate(IMAGES):
            archive.writestr(f"image/../{n}", [encoded(x), tiff(x)][n % 2] if n != 4 else b"text")
            archive.writestr(f"mask/../{n}", encoded(x[..., 0]))
    with pytest.warns(UserWarning, match=r"image/\.\./4 \(not an image"):
        return Zipped(tmp_path / "a.zip")


@pytest.mark.parametrize("cache", [None, 20_000, "1MB"])
def test_the_loader(data, cache, device):
    recipe = dp.Recipe(dp.Decode(), dp.RandomFlip(1))
    part = data.split(0.25)[0]
    loader = dp.Loader(part, recipe, batch_size=4, weights="balanced", cache=cache, device=device)
    for batch in (batch for _ in range(4) for batch in loader):
        np.testing.assert_array_equal(batch.images.cpu(), IMAGES[batch.rows.tolist(), :, ::-1])
        assert batch.masks.equal(batch.images[..., 0].long())
        assert batch.labels.tolist() == (batch.rows % 2).tolist()


def test_check_stats_and_augment(data, tmp_path, device):
    report = dp.check(data, dp.train(16), device=device)
    assert report.ok and not report.unchecked and report.files == 8
    expected = np.delete(IMAGES, 4, 0).mean((0, 1, 2))
    assert dp.compute_statistics(data, device=device).mean == pytest.approx(expected)
    dp.augment(data, tmp_path / "out", device=device)
    assert len(list((tmp_path / "out").glob("*.npy"))) == 8
