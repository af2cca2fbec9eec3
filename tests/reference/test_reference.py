"""The reference judges every backend, so outside libraries and exact arithmetic judge it."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import torch

from dali_norm import reference
from harness import PerSample, assert_matches, noise
from judges import run_onnx

N, C, H, W = 2, 7, 4, 5
GAMMA, BETA, MEAN, VARIANCE = np.random.default_rng(0).uniform(0.5, 3, (4, C)).astype(np.float32)


def maps(*spatial):
    return np.random.default_rng(1).normal(1, 3, (N, C, *spatial)).astype(np.float32)


# ONNX Runtime takes odd sizes only.
@pytest.mark.parametrize("size", [1, 3, 5, 7, 9, 17])
@pytest.mark.parametrize(("alpha", "beta", "k"), [(2.0, 0.75, 1.0), (9.0, 0.5, 2.0)])
def test_lrn_is_onnx_runtime_s(size, alpha, beta, k):
    x = maps(H, W)
    theirs = run_onnx("LRN", x, size=size, alpha=alpha, beta=beta, bias=k)
    assert_matches(theirs, reference.lrn(x, layout="CHW", size=size, alpha=alpha, beta=beta, k=k))


@pytest.mark.parametrize("size", range(1, 18))
def test_lrn_windows_are_pytorch_s_or_their_mirror_image(size):
    x, numbers = maps(H, W).astype(np.float64), {"size": size, "alpha": 3, "beta": 0.75, "k": 2}
    theirs = torch.nn.functional.local_response_norm(torch.from_numpy(x), **numbers).numpy()
    ours = reference.lrn(x, layout="CHW", even_window="torch", **numbers)
    np.testing.assert_allclose(ours, theirs, rtol=1e-12, equal_nan=False)
    mirrored = reference.lrn(x[:, ::-1], layout="CHW", even_window="onnx", **numbers)
    np.testing.assert_allclose(np.flip(mirrored, 1), theirs, rtol=1e-12, equal_nan=False)


@pytest.mark.parametrize(("layout", "spatial"), [("CW", [W]), ("CHW", [H, W]), ("CDHW", [3, H, W])])
@pytest.mark.parametrize("epsilon", [1e-5, 2.0])
def test_the_norms_are_onnx_runtime_s(layout, spatial, epsilon):
    x, common = maps(*spatial), {"layout": layout, "gamma": GAMMA, "beta": BETA, "epsilon": epsilon}
    assert_matches(
        run_onnx("InstanceNormalization", x, GAMMA, BETA, epsilon=epsilon),
        reference.instance_norm(x, **common),
    )
    assert_matches(
        run_onnx("BatchNormalization", x, GAMMA, BETA, MEAN, VARIANCE, epsilon=epsilon),
        reference.batch_norm(x, mean=MEAN, variance=VARIANCE, **common),
    )
    training = {"outputs": 3, "training_mode": 1, "epsilon": epsilon}
    assert_matches(
        run_onnx("BatchNormalization", x, GAMMA, BETA, MEAN, VARIANCE, **training),
        reference.batch_norm(x, **common),
    )


def exact_moments(values, weights, ddof):
    pairs = [(Fraction(float(x)), Fraction(float(w))) for x, w in zip(values, weights, strict=True)]
    total = sum(w for _, w in pairs)
    mean = sum(w * x for x, w in pairs) / total
    return mean, sum(w * (x - mean) ** 2 for x, w in pairs) / (total - ddof)


def groups(shape, axes):
    """An index for each group, which keeps the rank."""
    return itertools.product(
        *(
            [slice(None)] if axis in axes else [slice(i, i + 1) for i in range(extent)]
            for axis, extent in enumerate(shape)
        )
    )


SHAPE = (3, 4, 5)
SAMPLES = {
    "bytes": noise([SHAPE], "uint8")[0],
    "halves": noise([SHAPE], "float16")[0],
    "offset": np.random.default_rng(0).normal(1e4, 0.1, SHAPE).astype(np.float32),
    "largest integers": (2**32 - np.random.default_rng(0).integers(1, 99, SHAPE)).astype(np.uint32),
}
AXES = [axes for count in (1, 2, 3) for axes in itertools.combinations(range(3), count)]


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("axes", AXES, ids=str)
def test_weighted_moments_are_those_of_exact_fractions(name, axes):
    x, weights = SAMPLES[name], np.random.default_rng(2).uniform(1, 9, SHAPE).astype(np.float32)
    common = {"axes": axes, "weights": PerSample([weights])}
    (mean,) = reference.mean([x], keep_dims=True, **common)
    (same_mean,), (stddev,) = reference.moments([x], ddof=1, **common)
    for group in groups(SHAPE, axes):
        exact_mean, variance = exact_moments(x[group].flat, weights[group].flat, ddof=1)
        assert mean[group].item() == same_mean[group].item()
        assert mean[group].item() == pytest.approx(float(exact_mean), rel=1e-13)
        assert stddev[group].item() == pytest.approx(math.sqrt(variance), rel=1e-13)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("axes", AXES, ids=str)
def test_normalize_is_that_of_exact_fractions(name, axes):
    x = SAMPLES[name]
    (y,) = reference.normalize([x], axes=axes, ddof=1, epsilon=2**-10, scale=3, shift=-2)
    for group in groups(SHAPE, axes):
        mean, variance = exact_moments(x[group].flat, [1] * x[group].size, ddof=1)
        stddev = math.sqrt(variance + Fraction(1, 2**10))
        exact = [3 * float(Fraction(float(v)) - mean) / stddev - 2 for v in x[group].flat]
        assert y[group].ravel().tolist() == pytest.approx(exact, rel=0, abs=1e-13)


def test_pooling_weighs_every_element_alike():
    samples = noise([(3,), (40,), (0,), (11,)])
    mean, variance = exact_moments(np.concatenate(samples), [1] * 54, ddof=0)
    means, stddevs = reference.moments(samples, batch=True)
    assert np.ravel(means).tolist() == pytest.approx([float(mean)] * 4, rel=1e-13)
    assert np.ravel(stddevs).tolist() == pytest.approx([math.sqrt(variance)] * 4, rel=1e-13)


def test_a_long_strided_mean_is_fsum_s():
    x = np.random.default_rng(0).lognormal(0, 4, (2**20, 2)).astype(np.float32)
    exact = [math.fsum(column.tolist()) / len(x) for column in x.T]
    assert reference.mean([x], axes=[0])[0].tolist() == pytest.approx(exact, rel=1e-14)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("actual", "expected"),
    [(a, b) for a, b in itertools.permutations([np.nan, np.inf, -np.inf, 1.0], 2)],
)
def test_nan_or_infinity_on_one_side_is_past_the_tolerance(actual, expected, dtype):
    actual, expected = np.array([actual], dtype), np.array([expected])
    allowed = reference.allowed_error(expected, dtype)
    assert np.isfinite(allowed).all()
    assert (reference.absolute_error(actual, expected) > allowed).all()
    with pytest.raises(AssertionError, match="1 wrong"):
        assert_matches([actual], [expected])


def test_nan_and_infinity_match_themselves():
    values = np.array([np.nan, np.inf, -np.inf])
    assert reference.absolute_error(values.astype(np.float32), values).tolist() == [0, 0, 0]


@pytest.mark.parametrize("shape", [(3, 2), (6,), (1, 3), (1, 2, 3), ()])
def test_a_wrong_shape_is_never_broadcast(shape):
    with pytest.raises(ValueError, match="shape"):
        reference.absolute_error(np.zeros(shape, np.float32), np.zeros((2, 3)))


@pytest.mark.parametrize(
    ("dtype", "rounding"), [("float32", 0), ("float16", 2.0**-4), ("uint8", 0.5), ("int32", 0.5)]
)
def test_the_tolerance_is_the_documented_one(dtype, rounding):
    allowed = reference.allowed_error(np.array([100.0]), dtype, scale=-2, shift=3)
    assert allowed.item() == pytest.approx(1e-5 * 105 + rounding, rel=1e-12)


def test_pooled_results_are_arrays_of_their_own():
    samples = noise([(2, 3)] * 2)
    means = reference.mean(samples, axes=0, batch=True)
    for first, second in means, *reference.moments(samples, axes=0, batch=True):
        assert not np.shares_memory(first, second)
