import dali_norm.pipelines as dp
import numpy as np
import pytest
import torch
from scipy import ndimage, stats
from torchvision.transforms import v2

from folders import PHOTOS, assert_same, noise
from judges import assert_same_distribution
from scans import arrays, assert_checks, assert_close, samples

STAGES = [
    dp.GaussianBlur(),
    dp.GaussianNoise((0, 9)),
    dp.RandomGamma((0.4, 3)),
    dp.RandomScaleShift(0.4, 20),
]


@pytest.mark.parametrize(
    ("layout", "shape", "sigmas"),
    [
        ("CDHW", (2, 128, 128, 128), [0.75]),
        ("CDHW", (2, 19, 35, 129), [0.1, 0.25, 0.5, 1, 1.25, 1.5, 1.75, 2, 2.5]),
        ("HWC", (70, 333, 3), [0.5, 1, 2, 7]),
        ("HWC", (33, 43, 3), [1, 2]),
        ("HWC", (20, 31, 13), [0.5, 2]),
        ("DHWC", (3, 1, 2, 4), [0.5, 2]),
        ("HWD", (9, 17, 5), [1]),
        ("HW", (300, 241), [0.25, 2, 100]),
    ],
)
def test_the_blur_is_scipy_s(tmp_path, layout, shape, sigmas, device):
    x, axes = noise(*shape, dtype="f4"), [n for n, axis in enumerate(layout) if axis != "C"]
    for sigma in sigmas:
        ((y,),) = samples(
            arrays(tmp_path, [x]), dp.DecodeArray(layout), dp.GaussianBlur(sigma), device=device
        )
        expected = ndimage.gaussian_filter(x.astype("f8"), sigma, mode="mirror", axes=axes)
        assert_close(y, expected, 1e-4 if sigma < 10 else 5e-4)  # 801 taps in float32


@pytest.mark.parametrize("size", [23, 5, (3, 9), (7, 1)])
def test_a_blurred_photo_is_torchvision_s(size, device):
    ((x,),), ((y,),) = (
        samples(PHOTOS / "chelsea.png", dp.Decode(), *s, device=device)
        for s in ([], [dp.GaussianBlur(1.5, size)])
    )
    expected = v2.GaussianBlur(size, 1.5)(torch.from_numpy(x).permute(2, 0, 1).double())
    assert_close(y, expected.permute(1, 2, 0).numpy(), 0.501)


def test_sigma_is_uniform(tmp_path):
    spot = np.pad([[np.float32(1)]], 9)
    images = dp.Recipe(dp.DecodeArray(), dp.GaussianBlur((0.5, 2))).run(
        arrays(tmp_path, [spot], repeats=500)
    )
    sigmas = [(2 * np.log(y[9, 9] / y[9, 10])) ** -0.5 for _, y in images]
    assert_same_distribution(sigmas, np.linspace(0.5, 2, 5000))


def test_noise_is_normal_and_new_for_each_sample(tmp_path, device):
    data = arrays(tmp_path, [np.full((2, 64, 64, 64), 100, "f4")], repeats=2)
    (first,), (second,) = samples(data, dp.DecodeArray(), dp.GaussianNoise(7), device=device)
    assert stats.kstest(first.ravel(), stats.norm(100, 7).cdf).pvalue > 1e-4
    assert np.abs(np.corrcoef([*first.reshape(2, -1), second[0].ravel()]) - np.eye(3)).max() < 0.01


def test_gamma_scale_and_shift_are_monai_s(tmp_path, device):
    from monai import transforms

    x = noise(2, 30, 40, 50, dtype="f4") - 90
    scaled = transforms.RandScaleIntensity((0.25, 0.25), prob=1)
    for stage, theirs in [
        *((dp.RandomGamma((g, g)), transforms.RandAdjustContrast(1, (g, g))) for g in (0.7, 1.5)),
        (
            dp.RandomScaleShift((0.25, 0.25), (-3, -3)),
            transforms.Compose([scaled, transforms.RandShiftIntensity((-3, -3), prob=1)]),
        ),
    ]:
        ((y,),) = samples(arrays(tmp_path, [x]), dp.DecodeArray(), stage, device=device)
        assert_close(y, theirs(x).numpy(), 1e-4)


def test_a_number_stands_for_monai_s_range(tmp_path):
    data = arrays(tmp_path, [np.array([[0, 0.5, 1]], "f4")], repeats=500)
    gammas, moved = (
        np.array([y[0] for _, y in dp.Recipe(dp.DecodeArray(), stage).run(data)])
        for stage in (dp.RandomGamma(3), dp.RandomScaleShift(0.2, 5))
    )
    assert_same_distribution(-np.log2(gammas[:, 1]), np.linspace(0.5, 3, 5000))
    assert_same_distribution(moved[:, 0], np.linspace(-5, 5, 5000))
    assert_same_distribution(moved[:, 2] - moved[:, 0], np.linspace(0.8, 1.2, 5000))
    assert abs(np.corrcoef(moved[:, 0], moved[:, 2] - moved[:, 0])[0, 1]) < 0.2


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4"])
def test_any_type_alone_and_by_chance(tmp_path, dtype, device):
    images = [noise(2, side, 30, 31, dtype=dtype) for side in (1, 9, 40)] + [
        np.full((2, 5, 6, 7), 3, dtype)
    ]
    data = arrays(tmp_path, images, [noise(*x.shape[1:]) for x in images], 2)
    assert_checks(data, dp.DecodeArray(), *STAGES, *map(dp.RandomApply, STAGES), device=device)


def test_samples_that_are_not_chosen_stay(tmp_path, device):
    x = noise(9, 10, 11, dtype="f4")
    recipe = dp.Recipe(dp.DecodeArray(), dp.RandomApply(dp.GaussianNoise(1), 0.2))
    outputs = recipe.run(arrays(tmp_path, [x], repeats=400), device=device, batch_size=3)
    assert 50 < sum(not np.array_equal(x, y) for _, y in outputs) < 110
    assert_same(
        samples(arrays(tmp_path, [x]), dp.DecodeArray(), dp.GaussianBlur(0), device=device)[0][0], x
    )


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (dp.GaussianBlur, "sigma", -1),
        (dp.GaussianBlur, "sigma", 1e6),
        (dp.GaussianBlur, "kernel_size", 4),
        (dp.GaussianBlur, "kernel_size", (3,)),
        (dp.GaussianNoise, "stddev", np.nan),
        (dp.RandomGamma, "gamma", 0.4),
        (dp.RandomGamma, "gamma", (0, 1)),
        (dp.RandomScaleShift, "shift", (2, 1)),
        (dp.RandomRot90, "axes", "HC"),
        (dp.CropToForeground, "margin", -1),
    ],
)
def test_bad_arguments(kind, name, value):
    with pytest.raises(ValueError, match=f"`{name}` is"):
        kind(**{name: value})
