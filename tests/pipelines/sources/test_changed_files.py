"""Files that are replaced after the scan."""

import os

import dali_norm.pipelines as dp
import numpy as np
import pytest

from folders import deep_png, encoded, noise, npy, tiff, write

IMAGE, ARRAY = noise(20, 20, 3), noise(20, 20)
KINDS = {
    "png": ("images", dp.Decode, encoded(IMAGE)),
    "jpg": ("images", dp.Decode, encoded(IMAGE, "JPEG")),
    "tif": ("bands", dp.DecodeBands, tiff(IMAGE)),
    "npy": ("arrays", dp.DecodeArray, npy(ARRAY)),
}
FLOATS, HUGE = np.full((20, 20, 3), 70000.7, "f4"), np.zeros((300, 300, 3), "u1")
CHANGES = {
    ("png", "float32"): tiff(FLOATS),
    ("png", "16 bits"): deep_png(noise(20, 20, 3, dtype="u2")),
    ("png", "over the limit"): encoded(HUGE),
    ("jpg", "over the limit"): encoded(HUGE, "JPEG"),
    ("tif", "float32"): tiff(FLOATS),
    ("tif", "1 bands"): tiff(ARRAY),
    ("tif", "over the limit"): tiff(HUGE),
    ("npy", "float32"): npy(FLOATS[..., 0]),
    ("npy", "3 axes"): npy(IMAGE),
    ("npy", "over the limit"): npy(HUGE[..., 0]),
    **{(extension, "not a regular file"): None for extension in KINDS},
}


@pytest.mark.parametrize(("extension", "reason"), CHANGES)
def test_it_is_named_or_becomes_padding(tmp_path, extension, reason, device):
    (kind, stage, content), changed = KINDS[extension], tmp_path / f"2.{extension}"
    write(tmp_path, {f"{n}.{extension}": content for n in range(4)})
    data = dp.Files(sorted(tmp_path.iterdir()), range(4), kind=kind, max_pixels=10_000)
    changed.unlink()
    if CHANGES[extension, reason] is None:
        os.mkfifo(changed)
    else:
        changed.write_bytes(CHANGES[extension, reason])
    options = {"pipeline": dp.Recipe(stage()), "shuffle": False, "device": device}
    with pytest.raises(ValueError, match=rf"2\.{extension} is unusable.*{reason}"):
        list(dp.Loader(data, **options))
    with pytest.warns(UserWarning, match=reason):
        (batch,) = dp.Loader(data, on_error="pad", **options)
    assert batch.padding.tolist() == [False, False, True, False]
    assert batch.images[2].equal(batch.images[0])


def test_a_good_replacement_is_read(tmp_path, device):
    data = dp.Folder(write(tmp_path, {f"{n}.png": encoded(IMAGE) for n in range(9)}))
    write(tmp_path, {f"{n}.png": encoded(~IMAGE, ["PNG", "BMP"][n % 2]) for n in range(9)})
    for _, image in dp.Recipe(dp.Decode()).run(data, batch_size=2, device=device):
        np.testing.assert_array_equal(image, ~IMAGE)


def test_a_replaced_image_must_still_fit_its_mask(tmp_path):
    write(tmp_path, {"x/a.png": encoded(IMAGE), "y/a.png": encoded(ARRAY)})
    data = dp.Folder(tmp_path / "x", masks=tmp_path / "y")
    write(tmp_path, {"x/a.png": encoded(noise(30, 20, 3))})
    with pytest.raises(ValueError, match=r"a\.png is unusable.*expected \(30, 20\)"):
        list(dp.Loader(data, dp.train(8)))


@pytest.mark.parametrize("folder", ["allocations", "out of memory", "std::bad_alloc"])
def test_a_path_is_not_taken_for_a_lack_of_memory(tmp_path, folder, backend_target):
    data = dp.Folder(write(tmp_path / folder, {f"{n}.png": encoded(IMAGE) for n in range(2)}))
    os.remove(data.files[1])
    options = {"backend": backend_target.backend, "device": backend_target.device}
    with pytest.warns(UserWarning, match="No such file"):
        (batch,) = dp.Loader(data, dp.Recipe(dp.Decode()), shuffle=False, on_error="pad", **options)
    assert batch.padding.tolist() == [False, True]
