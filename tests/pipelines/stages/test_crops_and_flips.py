import collections

import dali_norm.pipelines as dp
import numpy as np
import pytest
import torch
from torchvision.transforms import v2

from folders import encoded, noise, npy, write


def outcomes(tmp_path, content, recipe, count, device=None):
    data = dp.Files([write(tmp_path, {"a": content}) / "a"] * count, kind=recipe.kind)
    dp.check(data, recipe, limit=16, device=device).assert_ok()
    return collections.Counter(x.tobytes() for _, x in recipe.run(data, device=device))


@pytest.mark.parametrize(
    "options",
    [
        {"size": 4}, {"size": (5, 6)}, {"size": 6, "padding": 1}, {"size": 5, "padding": (0, 2)},
        {"size": 5, "padding": (1, 0, 0, 2)}, {"size": (7, 5), "pad_if_needed": True},
    ],
    ids=str,
)  # fmt: skip
def test_random_crops_are_torchvision_s_and_equally_likely(tmp_path, options, device):
    pixels = noise(5, 6, 3)
    ours = outcomes(
        tmp_path, encoded(pixels), dp.Recipe(dp.Decode(), dp.RandomCrop(**options)), 1200, device
    )
    torch.manual_seed(0)
    crop, image = v2.RandomCrop(**options), torch.from_numpy(pixels).permute(2, 0, 1)
    assert set(ours) == {crop(image).permute(1, 2, 0).numpy().tobytes() for _ in range(400)}
    assert all(0.6 < count * len(ours) / 1200 < 1.4 for count in ours.values())


def test_a_sample_that_is_too_small_is_named(tmp_path, device):
    write(tmp_path, {"small.png": encoded(noise(5, 60, 3))})
    with pytest.raises(ValueError, match=r"smaller than its size, \(8, 8\).*small\.png"):
        list(dp.Recipe(dp.Decode(), dp.RandomCrop(8, padding=1)).run(tmp_path, device=device))


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u4", "f2", "f4"])
@pytest.mark.parametrize(
    ("layout", "axis"), [("HW", "W"), ("DHW", "D"), ("CDHW", "H"), ("WC", "W"), ("FT", "T")]
)
def test_any_axis_flips(tmp_path, layout, axis, dtype, device):
    values = noise(*range(2, 2 + len(layout)), dtype=dtype)
    found = outcomes(
        tmp_path,
        npy(values),
        dp.Recipe(dp.DecodeArray(layout), dp.RandomFlip(0.25, axis)),
        200,
        device,
    )
    assert set(found) == {values.tobytes(), np.flip(values, layout.index(axis)).tobytes()}
    assert 120 < found[values.tobytes()] < 180


@pytest.mark.parametrize(
    ("make", "fragment"),
    [
        (lambda: dp.RandomFlip(axis="D"), "layout 'HWC'; expected one with D"),
        (lambda: dp.RandomFlip(2), "`probability` is 2"),
        (lambda: dp.RandomFlip(axis=1), "`axis` is 1"),
        (lambda: dp.RandomCrop((2, 2, 2)), "expected one with D, H, W"),
        (lambda: dp.RandomCrop(0), "`size` is 0"),
        (lambda: dp.RandomCrop(2, padding=-1), "`padding` is -1"),
    ],
)
def test_bad_arguments(tmp_path, make, fragment):
    with pytest.raises(ValueError, match=fragment):
        dp.check(
            write(tmp_path, {"a.png": encoded(noise(4, 4, 3))}), dp.Recipe(dp.Decode(), make())
        )
