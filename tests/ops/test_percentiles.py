"""Percentiles, judged by NumPy itself. test_properties.py draws calls of every shape."""

import numpy as np
import pytest
from hypothesis import given
from nvidia.dali import types

from dali_norm import reference
from harness import TYPES, PerSample, assert_matches, noise
from strategies import CASES, examples

METHODS = ["linear", "inverted_cdf"]
EIGHT = [99.8, 0, 0.5, 1, 50, 100 / 3, 99, 100]


def by_numpy(values, q, method="linear", axes=None):
    with np.errstate(invalid="ignore"):
        return np.percentile(values.astype(np.float64), q, axes, method=method, keepdims=True)


def assert_equal(results, expected):
    """Takes a batch for each percentile, and each sample's percentiles."""
    for actual, wanted in zip(zip(*results, strict=True), expected, strict=True):
        np.testing.assert_array_equal(np.stack(actual), wanted.astype(np.float32), strict=True)


def selected_by_group(samples, layout, keywords):
    """For each sample, a dict from a group's index to the values that its percentiles cover."""
    shapes = [y.shape for y in reference.percentile(samples, layout=layout, **keywords | {"q": 0})]
    mask, channels = keywords.get("mask"), layout.find("C") if layout else -1
    groups = []
    for index, (x, shape) in enumerate(zip(samples, shapes, strict=True)):
        selects = x != 0 if mask == "nonzero" else np.ones(x.shape, bool)
        if isinstance(mask, PerSample) and x.size:
            own = mask.values[index]
            selects &= (own if own.ndim == x.ndim else np.expand_dims(own, channels)) != 0
        groups.append({})
        for at in np.ndindex(shape):
            where = tuple(slice(None) if n == 1 else i for i, n in zip(at, shape, strict=True))
            groups[-1][at] = x[where][selects[where]]
    if keywords.get("batch"):
        pooled = {at: np.concatenate([own[at] for own in groups]) for at in groups[0]}
        return [pooled] * len(groups)
    return groups


def test_the_reference_equals_numpy_in_drawn_calls():
    compared = []

    @examples(150)
    @given(CASES["percentile"])
    def equals(case):
        samples, keywords = case.batches[0]
        keywords = keywords | {"q": np.atleast_1d(keywords["q"])}
        results = reference.percentile(samples, layout=case.layout, **keywords)
        if sum(y.size for y in results[0]) > 500:
            return
        for index, groups in enumerate(selected_by_group(samples, case.layout, keywords)):
            for at, values in groups.items():
                wanted = np.nan
                if values.size:
                    wanted = by_numpy(
                        values, keywords["q"], keywords.get("method", "linear")
                    ).ravel()
                np.testing.assert_array_equal([y[index][at] for y in results], wanted)
                compared.append(values.size)

    equals()
    assert min(compared) == 0 and max(compared) > 1000


def hard_channels(dtype, size):
    """Noise, few values, mostly one value, the type's whole range, and neighbouring values."""
    rng, kind = np.random.default_rng(size), np.dtype(dtype)
    (spread,) = noise([size], dtype, size)
    ties = rng.choice(np.concatenate([spread[:3], np.array([0, -0.0]).astype(dtype)]), size)
    background = np.where(rng.random(size) < 0.97, spread[0], spread)
    bits = rng.integers(0, 256, size * kind.itemsize, np.uint8).view(dtype)
    with np.errstate(invalid="ignore"):
        anything = np.where(np.isnan(bits), np.copysign(np.inf, bits), bits).astype(dtype)
    close = (spread[:1].view(f"u{kind.itemsize}") ^ rng.integers(0, 8, size, np.uint8)).view(dtype)
    return np.stack([spread, ties, background, anything, close], axis=-1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_and_size_equals_numpy(target, dtype, method):
    samples = [hard_channels(dtype, size) for size in (1, 2, 200, 257, 3001, 40_000, 270_001)]
    results = target.run("percentile", samples, "WC", q=EIGHT, axis_names="W", method=method)
    assert_equal(results, [by_numpy(x, EIGHT, method, 0) for x in samples])


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_a_masked_batch_is_pooled(target, dtype):
    samples = noise([(3, 70, 90), (3, 0, 5), (3, 300, 211)], dtype)
    masks = [y % 3 for y in noise([x.shape[1:] for x in samples], "uint8")]
    keywords = {"axis_names": "HW", "mask": PerSample(masks), "batch": True}
    pooled = np.hstack([x[:, mask != 0] for x, mask in zip(samples, masks, strict=True)])
    lower, upper = bounds = by_numpy(pooled, [0.5, 99.5], axes=1)[..., None]
    assert_equal(target.run("percentile", samples, "CHW", q=[0.5, 99.5], **keywords), [bounds] * 3)
    scaled = target.run("min_max", samples, "CHW", percentiles=(0.5, 99.5), clip=False, **keywords)
    expected = [
        (x - lower) / (upper - lower) * (m != 0) for x, m in zip(samples, masks, strict=True)
    ]
    assert_matches(scaled, expected)


def test_ranks_are_exact_past_2_to_the_24(target):
    """The values are shuffled ranks, less an offset so that float32 holds the results."""
    size = 2**24 + 2**21 + 1
    values = (np.arange(size) * 1_000_003 % size - size).astype(np.int32)
    expected = by_numpy(values, [99.8, 100, np.float32(99.8).item()])
    assert abs(expected[2] - expected[0]) > 0.5  # so `q` must arrive in double
    assert_equal(target.run("percentile", [values], q=[99.8, 100]), [expected[:2]])


def test_a_sequence_gives_a_tuple_and_a_number_does_not(backend_target):
    samples = [np.uint8([[1, 2], [3, 9]])]
    assert backend_target.run("percentile", samples, "HW", q=50)[0].tolist() == [[2.5]]
    ((median,),) = backend_target.run("percentile", samples, "HW", q=[50])
    assert median.tolist() == [[2.5]]


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_scaling_to_planar_halves(target, dtype):
    samples = noise([(150, 131, 3), (64, 64, 3)], dtype)
    bounds = [by_numpy(x, [1, 99], axes=(0, 1)) for x in samples]
    expected = [
        np.clip((x - lower) / (upper - lower), 0, 1).transpose(2, 0, 1)
        for x, (lower, upper) in zip(samples, bounds, strict=True)
    ]
    output = {"output_layout": "CHW", "dtype": types.FLOAT16}
    scaled = target.run("min_max", samples, "HWC", percentiles=(1, 99), axis_names="HW", **output)
    assert_matches(scaled, expected)
