"""Masks, `min_stddev` and `min_max` on every backend, against the reference."""

import numpy as np
import pytest
from nvidia.dali import types

from harness import TYPES, OnHost, PerSample, noise

RAGGED = [(37, 53, 3), (1, 1, 3), (0, 5, 3), (130, 171, 3), (401, 333, 3)]
both_operators = pytest.mark.parametrize("operator", ["normalize", "min_max"])


def with_background(shapes, dtype):
    samples, rng = noise(shapes, dtype), np.random.default_rng(1)
    for sample in samples:
        sample[: len(sample) // 2] = 0
        sample[rng.random(sample.shape) < 0.2] = 0
    return samples


@both_operators
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("mask", [None, "nonzero"])
def test_every_type(target, operator, dtype, mask):
    samples = with_background(RAGGED, dtype)
    for keywords in (
        {"axis_names": "HW"},
        {"axis_names": "HW", "batch": True, "dtype": types.FLOAT16},
        {"output_layout": "CHW"},
    ):
        target.check(operator, samples, "HWC", mask=mask, **keywords)


@both_operators
@pytest.mark.parametrize("dtype", [*TYPES, "bool"])
@pytest.mark.parametrize("batch", [False, True])
def test_masks_of_every_shape_and_type(target, operator, dtype, batch):
    rng, shapes = np.random.default_rng(2), RAGGED[:4]
    for form, cut in (
        (PerSample, lambda s: s),
        (OnHost, lambda s: s[:2]),
        (PerSample, lambda s: (s[0], 1, 3)),
    ):
        mask = form([rng.integers(0, 3, cut(shape)).astype(dtype) for shape in shapes])
        target.check(operator, noise(shapes), "HWC", axis_names="HW", mask=mask, batch=batch)


@pytest.mark.parametrize(
    "supplied", [{}, {"mean": 3}, {"stddev": 9}, {"mean": 3, "stddev": 9}], ids=str
)
@pytest.mark.parametrize("nonzero", [False, True])
def test_masks_with_crop_and_mirror(target, supplied, nonzero):
    samples = with_background([(40, 50, 3), (33, 70, 3)], "int16")
    mask = "nonzero" if nonzero else PerSample([sample[..., 0] > 0 for sample in samples])
    target.check(
        "normalize", samples, "HWC", axis_names="HW", mask=mask, roi_start=[3, 4, 0],
        roi_shape=[30, 41, 3], mirror=PerSample([1, 0]), output_layout="CHW", shift=[1, 2, 3],
        min_stddev=20, **supplied,
    )  # fmt: skip


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("layout", ["HWC", "CHW"])
@pytest.mark.parametrize("shapes", [RAGGED[3:], [(97, 131, 3)] * 5], ids=["ragged", "alike"])
def test_masked_photos_to_every_type(target, dtype, layout, shapes):
    samples, rng = noise(shapes, "uint8"), np.random.default_rng(3)
    masks = [rng.random(shape[:2]) < 0.4 for shape in shapes]
    if layout == "CHW":
        samples = [sample.transpose(2, 0, 1).copy() for sample in samples]
        masks = [mask[None] for mask in masks]
    for supplied in {}, {"mean": 100, "stddev": 70}:
        target.check(
            "normalize", samples, layout, axis_names="HW", mask=PerSample(masks), scale=20,
            shift=50, dtype=TYPES[dtype], **supplied,
        )  # fmt: skip


def test_a_narrow_foreground_far_from_zero(target):
    sample = np.zeros(200_000, np.float32)
    sample[150_001:] = np.random.default_rng(0).normal(1e6, 0.1, 49_999)
    target.check("normalize", [sample], mask="nonzero")


@pytest.mark.parametrize("mask", range(1, 8))
def test_min_max_stays_within_its_ends(target, mask):
    samples = noise([(19, 70, 5), (8, 33, 2)])
    results = target.check("min_max", samples, axis_mask=mask, low=-0.3, high=0.7)
    assert all(np.float32(-0.3) <= y.min() and y.max() <= np.float32(0.7) for y in results)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int16"])
@pytest.mark.parametrize(
    ("operator", "keywords", "right"),
    [
        ("normalize", {"shift": 7}, [7, 6, 7, 8, 7]),
        ("min_max", {"low": -1}, [-1, -1, -1, 1, -1]),
        ("percentile", {"q": 50}, [3]),
    ],
)
def test_finite_leaves_out_nan_and_infinity(backend_target, operator, keywords, right, dtype):
    samples = noise(RAGGED, dtype)
    if dtype != "int16":
        x = np.array([np.nan, 0, np.inf, 6, -np.inf], dtype)
        (y,) = backend_target.check(operator, [x], mask="finite", **keywords)
        np.testing.assert_allclose(np.ravel(y), right, atol=1e-5)
        for sample in samples:
            sample[: len(sample) // 2] = np.nan
    backend_target.check(operator, samples, "HWC", axis_names="HW", mask="finite", **keywords)
