"""No-data goes through the stages without spreading, and never leaves a normalization."""

import dali_norm.pipelines as dp
import numpy as np
import pytest
from scipy import ndimage

from folders import assert_same, noise
from scans import arrays, assert_checks, assert_close, samples

FILTERS = [
    *(
        dp.Resize(size, interpolation=name)
        for size in (37, 333)
        for name in ("bilinear", "lanczos")
    ),
    dp.RandomResizedCrop(90, (0.8, 1), interpolation="bicubic"),
    dp.RandomAffine(30, scale=(0.9, 1.1), fill=900),
    dp.RandomAffine(30, interpolation="bicubic", fill=900),
    dp.GaussianBlur(2),
]


def with_gaps(x):
    x = x.copy()
    x[:, 40:100, 30:120] = np.nan
    x[noise(*x.shape) < 20] = np.nan
    return x


@pytest.mark.parametrize("stage", FILTERS, ids=repr)
def test_filters_neither_spread_it_nor_mix_it_in(tmp_path, stage, device):
    x = with_gaps(np.full((2, 150, 170), 900, "f4"))
    ((y,),) = samples(arrays(tmp_path, [x]), dp.DecodeArray("CHW"), stage, device=device)
    assert np.isnan(y).mean() == pytest.approx(np.isnan(x).mean(), abs=0.06)
    assert_close(y[~np.isnan(y)], 900, 2e-3)
    data = arrays(tmp_path, [with_gaps(noise(*x.shape, dtype="f4"))], [noise(150, 170)], 3)
    stages = (
        stage,
        dp.RandomCrop(30, 9, foreground=0.5),
        dp.Normalize(mean=100, stddev=30, flip_probability=0.5),
    )
    report = assert_checks(data, dp.DecodeArray(), *stages, device=device)
    assert np.isfinite(report.stages[-1].output).all()


def test_a_blur_averages_the_valid_pixels(tmp_path, device):
    x = with_gaps(noise(20, 110, 130, dtype="f4"))
    ((y,),) = samples(arrays(tmp_path, [x]), dp.DecodeArray(), dp.GaussianBlur(1), device=device)
    is_valid = np.isfinite(x)
    sums, weights = (
        ndimage.gaussian_filter(v.astype("f8"), 1, mode="mirror")
        for v in (np.nan_to_num(x), is_valid)
    )
    assert_same(np.isfinite(y), is_valid)
    assert_close(y[is_valid], sums[is_valid] / weights[is_valid], 2e-4)


def z_scores(x):
    return (x - np.nanmean(x, (1, 2), keepdims=True)) / np.nanstd(x, (1, 2), keepdims=True)


def spans(x, *qs):
    low, high = np.nanpercentile(x, qs, (1, 2), keepdims=True)
    return ((x - low) / (high - low)).clip(0, 1)


@pytest.mark.parametrize(
    ("stage", "right", "outside"),
    [
        (dp.Normalize(axis_names="HW", shift=3), lambda x: z_scores(x) + 3, 3),
        (dp.Normalize(axis_names="HW", mask="finite"), z_scores, 0),
        (
            dp.Normalize(axis_names="HW", mask="nonzero"),
            lambda x: z_scores(np.where(x == 0, np.nan, x)),
            0,
        ),
        (dp.Normalize(mean=100, stddev=50), lambda x: (x - 100) / 50, 0),
        (dp.MinMax(axis_names="HW", low=-1), lambda x: 2 * spans(x, 0, 100) - 1, -1),
        (dp.MinMax(axis_names="HW", percentiles=(1, 99)), lambda x: spans(x, 1, 99), 0),
        (
            dp.InstanceNorm(gamma=2, beta=0.5, activation="relu"),
            lambda x: np.maximum(2 * z_scores(x) + 0.5, 0),
            0.5,
        ),
        (dp.BatchNorm(beta=(1, 1)), lambda x: z_scores(x) + 1, 1),
        (dp.BatchNorm(mean=(9, 9), variance=(2500, 2500), beta=2), lambda x: (x - 9) / 50 + 2, 2),
        (dp.LRN(size=3), lambda x: x / (1 + 1e-4 / 3 * np.nansum(x**2, 0)) ** 0.75, 0),
        (dp.Mean(axis_names="HW"), lambda x: np.nanmean(x, (1, 2), keepdims=True), None),
        (
            dp.Moments(axis_names="HW"),
            lambda x: [f(x, (1, 2), keepdims=True) for f in (np.nanmean, np.nanstd)],
            None,
        ),
    ],
    ids=lambda value: repr(value) if isinstance(value, dp.Stage) else "",
)
def test_every_normalization_leaves_it_out(tmp_path, stage, right, outside, backend_target):
    x = with_gaps(noise(2, 150, 170, dtype="f4"))
    x[:, 120:] = 0
    data, where = (
        arrays(tmp_path, [x]),
        {"device": backend_target.device, "backend": backend_target.backend},
    )
    ((y,),) = samples(data, dp.DecodeArray("CHW"), stage, **where)
    assert_close(y, np.nan_to_num(right(x.astype("f8")), nan=outside or 0), 1e-4)
    assert_checks(data, dp.DecodeArray("CHW"), stage, **where)
    if outside is not None:
        ((y,),) = samples(arrays(tmp_path, [x * np.nan]), dp.DecodeArray("CHW"), stage, **where)
        assert_close(y, outside, 0)


def test_it_stays_through_changes_of_intensity_and_can_be_a_fill(tmp_path, device):
    x = with_gaps(noise(2, 150, 170, dtype="f4"))
    stages = (
        dp.DecodeArray("CHW"),
        dp.GaussianNoise(1),
        dp.RandomGamma(2),
        dp.RandomScaleShift(0.1, 1),
    )
    assert_same(np.isnan(samples(arrays(tmp_path, [x]), *stages, device=device)[0][0]), np.isnan(x))
    assert_checks(arrays(tmp_path, [x]), *stages, device=device)
    flat = arrays(tmp_path, [np.full((20, 20), 900, "f4")])
    for stage in (
        dp.RandomCrop(28, 4, fill=np.nan),
        dp.RandomApply(dp.RandomAffine((45, 45), fill=np.nan), 1),
    ):
        ((y,),) = samples(flat, dp.DecodeArray(), stage, dp.Mean(), device=device)
        assert_close(y, 900, 1e-3)
