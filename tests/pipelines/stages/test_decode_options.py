"""Reading and decoding for the GPU, and `Decode`'s options for it."""

import io
import os

import dali_norm.pipelines as dp
import numpy as np
import pytest
from dali_norm.pipelines.inputs.step import as_bytes
from dali_norm.pipelines.recipes.run import to_arrays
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
    files |= {f"{n}.png": encoded(noise(20, 20 + n, 3)) for n in range(64 - len(files))}
    return dp.Folder(write(tmp_path_factory.mktemp("jpegs"), files))


@pytest.mark.parametrize(
    ("exact", "share", "batch_size"),
    [(True, None, 64), (False, None, 64), (True, 0, 8), (False, 0.5, 8)],
)
def test_check_passes(folder, exact, share, batch_size, device):
    recipe = dp.Recipe(dp.Decode(exact=exact, hardware_share=share))
    dp.check(folder, recipe, device=device, batch_size=batch_size).assert_ok()


@pytest.mark.gpu
def test_in_your_own_pipeline_two_decoders_give_the_pixels_of_one(folder):
    def applied(batch_size):
        with Pipeline(batch_size, 2, 0) as pipeline:
            files, _ = fn.readers.file(files=folder.files)
            pipeline.set_outputs(dp.Recipe(dp.Decode()).apply(files, device="gpu"))
        return [x for _ in range(64 // batch_size) for x in to_arrays(pipeline.run()[0])]

    np.testing.assert_equal(applied(64), applied(8))


@pytest.mark.gpu
@pytest.mark.parametrize("share", [None, 0])
def test_only_subsampled_files_are_inexact(folder, share):
    for path, ours in dp.Recipe(dp.Decode(exact=False, hardware_share=share)).run(
        folder, device="gpu"
    ):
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


@pytest.mark.parametrize("full, first", [(3, [0, 1, 2]), (1, [0, 2, 4, 6]), (8, [0, 2, 4, 6])])
def test_inexact_decoders_share_by_chroma_only_where_that_is_fair(full, first):
    def jpeg(subsampling):
        Image.new("RGB", (16, 16)).save(file := io.BytesIO(), "JPEG", subsampling=subsampling)
        return np.frombuffer(file.getvalue(), np.uint8)

    with Pipeline(8, 1, None) as pipeline:
        source = fn.external_source(lambda: [jpeg(0)] * full + [jpeg(2)] * (8 - full))
        pipeline.set_outputs(fn.plugin.norm_stages.decoder_lane(source, by_chroma=False))
    assert np.flatnonzero(pipeline.run()[0].as_array()).tolist() == first


def read(paths, runs=1):
    with Pipeline(len(paths), 3, None) as pipeline:
        source = fn.external_source(lambda: as_bytes(map(str, paths)))
        pipeline.set_outputs(fn.plugin.norm_stages.read_files(source, few_threads=1))
    return [[x.tobytes() for x in to_arrays(pipeline.run()[0])] for _ in range(runs)]


def test_reading_again_and_again(tmp_path):
    files = {f"é {size}": noise(size).tobytes() for size in (1, 5000, 3_000_000)} | {"empty": b""}
    paths = [write(tmp_path, files) / name for name in files]
    assert read(paths, runs=6) == [list(files.values())] * 6


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, str])
def test_reading_what_is_no_file(tmp_path, make):
    make(tmp_path / "a")
    with pytest.raises(RuntimeError, match=r"regular file|No such file"):
        read([tmp_path / "a"])


@pytest.mark.parametrize("keywords", [{"hardware_share": 1.5}, {"exact": "no"}], ids=str)
def test_refusals(keywords):
    with pytest.raises((ValueError, TypeError), match=f"`{next(iter(keywords))}` is"):
        dp.Decode(**keywords)
