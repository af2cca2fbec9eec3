"""JPEGs on the GPU's own decoder. They need a GPU that has one, such as an H100."""

import os

import dali_norm.pipelines as dp
import numpy as np
import pytest
from dali_norm.pipelines.stages.gpu_decoding import JPEG_LEVELS
from PIL import Image, ImageOps

from folders import PHOTOS, assert_same, encoded, noise, photo, python, write

pytestmark = pytest.mark.gpu
IN_HARDWARE = dp.Recipe(dp.Decode(hardware_share=1))


def jpeg(image, orientation=1, **options):
    exif = Image.Exif()
    exif[274] = orientation
    return encoded(image, "JPEG", exif=exif, **options)


def assert_close(ours, path):
    """nvJPEG rounds a few colours otherwise, and more outside the hardware."""
    image = Image.open(path)
    levels = JPEG_LEVELS if image.info.get("progressive") else 1
    expected = np.array(ImageOps.exif_transpose(image).convert("RGB"), int)
    np.testing.assert_allclose(ours, expected, rtol=0, atol=levels, err_msg=str(path))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    sizes = [(16, 16), (17, 31), (33, 16), (451, 300), (500, 375), (4001, 2999), (16_384, 16)]
    images = [photo(*size) for size in sizes] + [noise(67, 91, 3), noise(66, 90, 3), noise(41, 23)]
    options = [{"subsampling": chroma} for chroma in range(3)]
    options += [{"restart_marker_rows": 1}, {"optimize": True, "quality": 100}]
    files = [jpeg(image, **own) for image in images for own in options]
    files += [jpeg(photo(45, 31), n, subsampling=n % 3) for n in range(2, 9)]
    files += [jpeg(photo(), progressive=True), encoded(photo()), encoded(photo(), "BMP")]
    files += [path.read_bytes() for path in PHOTOS.glob("*.jpg")]
    named = {f"{n:02}.jpg": file for n, file in enumerate(files)}
    return dp.Folder(write(tmp_path_factory.mktemp("jpegs"), named))


@pytest.mark.parametrize("batch_size", [1, 7, 64])
def test_the_pixels_are_pillows_whatever_the_batch(folder, batch_size):
    usual = dict(IN_HARDWARE.run(folder, batch_size=20, device="gpu"))
    for path, ours in IN_HARDWARE.run(folder, batch_size=batch_size, device="gpu"):
        assert_same(ours, usual[path])
        assert_close(ours, path)


@pytest.mark.parametrize("share", [None, 0.5])
def test_resuming_at_a_short_batch_changes_no_pixel(folder, share):
    recipe, options = dp.train(32, decode=dp.Decode(hardware_share=share)), {"batch_size": 20}
    unbroken, resumed = (dp.Loader(folder, recipe, device="gpu", **options) for _ in range(2))
    batches = iter(unbroken)
    for _ in range(len(unbroken) - 1):
        next(batches)
    resumed.load_state_dict(unbroken.state_dict())
    expected = [*batches, *unbroken]
    assert len(expected[0].images) < 5
    for a, b in zip([*resumed, *resumed], expected, strict=True):
        assert a.images.equal(b.images)


def test_16_bits(folder):
    shallow = dict(IN_HARDWARE.run(folder, device="gpu"))
    for path, deep in dp.Recipe(dp.Decode(16, hardware_share=1)).run(folder, device="gpu"):
        assert_same(deep, shallow[path].astype("u2") * 257)


def test_many_progressive_files_are_shared_between_two_decoders(tmp_path):
    files = {f"{n:02}.jpg": jpeg(photo(40 + n, 30), progressive=n % 4 > 0) for n in range(40)}
    data = dp.Folder(write(tmp_path, files))
    one, two = (
        dp.Loader(data, dp.validation(16), batch_size=32, num_threads=threads, device="gpu")
        for threads in (16, 2)
    )
    for a, b in zip(one, two, strict=True):
        assert a.images.equal(b.images)


def test_where_it_does_not_start_dali_decodes(folder):
    program = """
import sys, warnings, dali_norm.pipelines as dp
dp.inputs.native.nvjpeg = lambda: 0
with warnings.catch_warnings(record=True) as caught:
    dp.check(sys.argv[1], "train", device="gpu", limit=8).assert_ok()
print(*(warning.message for warning in caught))
"""
    assert "JPEG decoder does not start" in python("-c", program, folder.path)


@pytest.mark.parametrize("damage", ["zeros", "header", "sides"])
def test_damage_that_keeps_the_size_and_time_never_ends_the_process(tmp_path, damage):
    good = jpeg(photo(200, 100))
    data = dp.Folder(write(tmp_path, {f"{n}.jpg": good for n in range(6)}))
    path, status, at = tmp_path / "3.jpg", os.stat(tmp_path / "3.jpg"), good.index(b"\xff\xc0")
    path.write_bytes(
        {
            "zeros": bytes(len(good)),
            "header": good[:at] + noise(len(good) - at).tobytes(),
            "sides": good[: at + 5] + b"\x3f\xff\x3f\xff" + good[at + 9 :],
        }[damage]
    )
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    loader = dp.Loader(data, IN_HARDWARE, shuffle=False, on_error="pad", device="gpu")
    with pytest.warns(UserWarning, match=r"3\.jpg is unusable"):
        (batch,) = loader
    assert batch.padding.tolist() == [n == 3 for n in range(6)]
    assert_close(batch.images[5].cpu().numpy(), tmp_path / "5.jpg")
