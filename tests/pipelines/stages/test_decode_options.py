"""`Decode`'s options, which matter on the GPU."""

import dali_norm.pipelines as dp
import numpy as np
import pytest
from nvidia.dali import Pipeline, fn
from PIL import Image

from folders import PHOTOS, encoded, noise, write


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    images = {path.stem: Image.open(path).convert("RGB") for path in sorted(PHOTOS.glob("*g"))}
    images["noise"] = noise(67, 91, 3)
    images["blocks"] = (noise(9, 9, 3) // 128 * 255).repeat(7, 0).repeat(5, 1)
    files = {
        f"{name}-{chroma}-{quality}.jpg": encoded(
            image, "JPEG", subsampling=chroma, quality=quality, progressive=quality == 60
        )
        for name, image in images.items()
        for chroma in range(3)
        for quality in (60, 95)
    }
    return dp.Folder(write(tmp_path_factory.mktemp("jpegs"), files))


@pytest.mark.parametrize("share", [None, 0, 0.5])
@pytest.mark.parametrize("exact", [True, False])
def test_check_passes(folder, exact, share, device):
    recipe = dp.Recipe(dp.Decode(exact=exact, hardware_share=share))
    dp.check(folder, recipe, device=device).assert_ok()


@pytest.mark.gpu
def test_only_subsampled_files_are_inexact(folder):
    for path, ours in dp.Recipe(dp.Decode(exact=False)).run(folder, device="gpu"):
        error = np.abs(ours - np.array(Image.open(path), int)).max()
        if "-0-" in path or "blocks" in path:
            assert (error <= 4) == ("-0-" in path), path


def test_the_lane_of_each_kind_of_file():
    pixels = noise(16, 16, 3)
    whole = encoded(pixels, "JPEG", subsampling=0)
    files = [
        whole, encoded(pixels[..., 0], "JPEG"),
        encoded(pixels, "JPEG", subsampling=0, progressive=True),
        encoded(pixels, "JPEG", subsampling=1), encoded(pixels, "JPEG", subsampling=2),
        encoded(pixels), b"", *(whole[:length] for length in range(whole.index(b"\xff\xc0") + 19)),
    ]  # fmt: skip
    with Pipeline(len(files), 1, None) as pipeline:
        source = fn.external_source(
            lambda: [np.frombuffer(file, np.uint8).copy() for file in files]
        )
        pipeline.set_outputs(fn.plugin.norm_stages.decoder_lane(source, by_chroma=True))
    assert np.flatnonzero(pipeline.run()[0].as_array()).tolist() == [0, 1, 2]


@pytest.mark.parametrize("keywords", [{"hardware_share": 1.5}, {"exact": "no"}], ids=str)
def test_refusals(keywords):
    with pytest.raises((ValueError, TypeError), match=f"`{next(iter(keywords))}` is"):
        dp.Decode(**keywords)
