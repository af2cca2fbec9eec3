"""Inputs that have broken other implementations, each with its right answer written out."""

import numpy as np
import pytest
from nvidia.dali import types

from dali_norm import reference
from harness import PerSample, assert_matches

NAN, INF = np.nan, np.inf


def case(name, operator, samples, expected, *, of="float32", layout=None, exact=False, **keywords):
    samples = [np.asarray(sample, dtype=of) for sample in samples]
    return pytest.param(operator, samples, layout, keywords, expected, exact, id=name)


def identity(name, values, expected, dtype):
    return case(name, "normalize", [values], [expected], exact=True, mean=0, stddev=1, dtype=dtype)


PIXELS = [[[10, 20, 30], [30, 60, 90]]]
CASES = [
    case("own parameters", "normalize", [[1, 3], [10, 30]], [[-1, 1], [-1, 1]],
         mean=PerSample([2.0, 20.0]), stddev=PerSample([1.0, 10.0])),
    case("own mean only", "normalize", [[1, 3], [10, 30]], [[-1, 1], [-1, 1]],
         mean=PerSample([2.0, 20.0])),
    case("own stddev only", "normalize", [[1, 3], [10, 30]], [[-1, 1], [-2, 2]],
         stddev=PerSample([1.0, 5.0])),
    case("only stddev", "normalize", [[10, 30]], [[-2.5, 2.5]], stddev=4),
    case("variance about the supplied mean", "normalize", [[1, 7]], [[0.2, 1.4]], mean=0),
    case("lists run along C", "normalize", [PIXELS], [[[[0, 0, 0], [10, 10, 12]]]], of="uint8",
         layout="HWC", mean=[10, 20, 30], stddev=[2, 4, 5]),
    case("parameters where the data is", "normalize", [[2, 6]], [[-1, 1]],
         mean=PerSample([4.0]), stddev=PerSample([2.0])),
    case("flat float", "normalize", [np.full((224, 224, 3), 128 / 255)], [np.zeros((224, 224, 3))],
         layout="HWC", exact=True, axis_names="HW"),
    case("flat with epsilon", "normalize", [np.full(1000, 0.1)], [np.full(1000, 7)], exact=True,
         epsilon=1e-30, shift=7),
    case("large int32", "normalize", [[2**30, 2**30 + 2]], [[-1, 1]], of="int32"),
    case("large uint32", "normalize", [[2**32 - 3, 2**32 - 1]], [[-1, 1]], of="uint32"),
    case("one int32 off by one", "normalize", [[2**31 - 2] + [2**31 - 1] * 10**6],
         [[-1000] + [1e-3] * 10**6], of="int32"),
    *(case(f"magnitude {v:g}", "normalize", [[-v, v]], [[-1, 1]])
      for v in (1e20, 1e-25, 3e38, 1e-42)),
    case("distance past float32", "normalize", [[-3e38] * 4 + [3e38]], [[-0.5] * 4 + [2]]),
    case("tiny stddev", "normalize", [[0, 2.0**-140]], [[0, 1]], mean=0, stddev=2.0**-140),
    case("bytes at their largest", "normalize", [[255, 253] * 200_000], [[1, -1] * 200_000],
         of="uint8"),
    case("float16 sums", "normalize", [[-400, 400] * 2048], [[-1, 1] * 2048], of="float16"),
    case("pooled", "normalize", [[0, 0, 0], [8]], [[-(3**-0.5)] * 3, [3**0.5]], batch=True),
    case("pooled about own means", "normalize", [[2], [17]], [[0.2], [1.4]], batch=True,
         mean=PerSample([1.0, 10.0])),
    case("ddof", "normalize", [[1, 2, 3]], [[-1, 0, 1]], ddof=1),
    case("ddof leaves nothing", "normalize", [[1, 3]], [[5, 5]], exact=True, ddof=2, shift=5),
    case("zero stddev", "normalize", [[1, 3]], [[5, 5]], exact=True, mean=0, stddev=0, shift=5),
    case("own stddev is squared", "normalize", [[2]], [[1]], mean=0, stddev=PerSample([-2.0])),
    case("epsilon with supplied stddev", "normalize", [[3]], [[1]], mean=0, stddev=2, epsilon=5),
    case("parameters are float32", "normalize", [[2**24 + 1]], [[1]], of="int32",
         mean=PerSample([2.0**24 + 1]), stddev=1),
    case("shift along a reduced C", "normalize", [[1, 3]], [[9, 21]], layout="C", shift=[10, 20]),
    case("RPP axis mask", "normalize", [PIXELS], [[[[-1] * 3, [1] * 3]]], axis_mask=3),
    case("statistics cover the crop", "normalize", [[99, 1, 3, 99]], [[-1, 1]],
         roi_start=[1], roi_shape=[2]),
    case("parameters precede the mirror", "normalize", [[10, 20]], [[18, 9]], layout="W",
         mean=[1, 2], stddev=1, mirror=True),
    case("NaN spoils its group", "normalize", [[[NAN, 1], [2, 3]]], [[[NAN, -1], [NAN, 1]]],
         axes=0, clip=(-2, 2)),
    case("infinity spoils its group", "normalize", [[[INF, 1], [2, 3]]], [[[NAN, -1], [NAN, 1]]],
         axes=0),
    case("NaN stays alone", "normalize", [[NAN, INF, 4]], [[NAN, INF, 2]], mean=0, stddev=2),
    identity("ties to even", [0.5, 1.5, 2.5, -0.5, -1.5], [0, 2, 2, 0, -2], types.INT8),
    identity("uint8 saturates", [-1, 2.5, 300, INF, -INF, NAN], [0, 2, 255, 255, 0, 0],
             types.UINT8),
    identity("int32 saturates", [3e9, -3e9, NAN], [2**31 - 1, -(2**31), 0], types.INT32),
    identity("uint32 saturates", [5e9, -1], [2**32 - 1, 0], types.UINT32),
    identity("float16 edges", [65519, 65520, 2.0**-24, 2.0**-25, 2049, 2051, NAN],
             [65504, INF, 2.0**-24, 0, 2048, 2052, NAN], types.FLOAT16),

    case("mask", "normalize", [[2, 6, 0, 0]], [[-1, 1, 0, 0]], mask=PerSample([[1, 1, 0, 0]])),
    case("nonzero", "normalize", [[0, 2, 6, -0.0]], [[7, 6, 8, 7]], mask="nonzero", shift=7),
    case("mask hides NaN", "normalize", [[NAN, 2, INF, 6]], [[0, -1, 0, 1]],
         mask=PerSample([[0.0, 0.5, 0.0, -3.0]])),
    case("empty selection", "normalize", [[0, 0]], [[3, 3]], exact=True, mask="nonzero", shift=3),
    case("flat selection", "normalize", [[0] * 999 + [0.1] * 999], [[3] * 1998], exact=True,
         mask="nonzero", shift=3),
    case("masked, then clipped", "normalize", [[0, 4]], [[1, 2]], mean=0, stddev=2, mask="nonzero",
         clip=(1, None)),
    case("mask covers the whole input", "normalize", [[9, 2, 6, 5]], [[-1, 1, 0]], roi_start=[1],
         mask=PerSample([[0, 1, 1, 0]])),
    case("min_stddev", "normalize", [[1, 3], [0, 8]], [[-0.5, 0.5], [-1, 1]], min_stddev=2),
    case("min-max", "min_max", [[2, 4, 10]], [[-1, -0.5, 1]], low=-1),
    case("min-max reversed", "min_max", [[2, 4, 10]], [[1, 0.75, 0]], low=1, high=0),
    case("min-max of a flat group", "min_max", [[5, 5]], [[2, 2]], exact=True, low=2, high=3),
    case("min-max masked", "min_max", [[0, 2, 4, 10]], [[0, 0, 0.25, 1]], mask="nonzero"),
    case("min-max pooled", "min_max", [[2], [4, 10]], [[0], [0.25, 1]], batch=True),
    case("min-max of int32", "min_max", [[2**30, 2**30 + 1]], [[0, 1]], of="int32"),
    case("min-max past float32", "min_max", [[-3e38, 0, 3e38]], [[0, 0.5, 1]]),
    case("min-max spoiled", "min_max", [[1, NAN], [NAN, 1], [INF, 1], [1, -INF]], [[NAN, NAN]] * 4),

    case("instance norm of one pixel", "instance_norm", [[[[9]]]], [[[[3]]]], layout="HWC",
         exact=True, gamma=2, beta=3),
    case("instance norm of many single pixels", "instance_norm", [[[[9]]], [[[1]]], [[[4]]]],
         [[[[3]]]] * 3, layout="CHW", exact=True, gamma=2, beta=3),
    case("batch norm of vectors", "batch_norm", [[1, 10], [3, 50]], [[0, 0], [6, 6]], layout="C",
         epsilon=0, gamma=7, activation="relu6"),
    case("batch norm takes a variance", "batch_norm", [[7]], [[2]], layout="C", mean=1,
         variance=9, epsilon=0),

    case("weighted mean", "mean", [[1, 2, 9]], [3.25], exact=True, weights=PerSample([[2, 1, 1]])),
    case("weight zero hides NaN", "mean", [[NAN, 2, INF, 4]], [3], exact=True,
         weights=PerSample([[False, True, False, True]])),
    case("zero total weight", "mean", [[1, 2]], [NAN], weights=PerSample([[0.0, 0.0]])),
    case("mean of nothing", "mean", [[], [2]], [NAN, 2]),
    case("infinite mean", "mean", [[INF, 1], [1, -INF], [INF, -INF]], [INF, -INF, NAN]),
    case("pooled mean", "mean", [[0, 0, 0], [8], []], [2, 2, 2], exact=True, batch=True),
    case("pooled moments", "moments", [[0, 0, 0], [8]], ([[2], [2]], [[3.464102]] * 2), batch=True),
    case("flat weighted moments", "moments", [[0.1] * 999], ([[np.float32(0.1)]], [[0]]),
         exact=True, weights=PerSample([np.linspace(0.1, 7, 999, dtype="float32")])),

    case("median", "percentile", [[4, 1, 3, 2], [7]], [[2.5], [7]], exact=True, q=50),
    case("several percentiles", "percentile", [[40, 10, 30, 20, 0]], ([[40]], [[0]], [[5]]),
         exact=True, of="int8", q=[100, 0, 12.5]),
    case("inverted_cdf", "percentile", [[4, 1, 3, 2]], ([[1]], [[2]], [[3]]), exact=True,
         q=[0, 50, 51], method="inverted_cdf"),
    case("a span past int32", "percentile", [[-(2**31), 2**31 - 1]], [[-0.5]], exact=True,
         of="int32", q=50),
    case("percentile of a NaN or of nothing", "percentile", [[1, NAN, 3], [], [0, -0.0], [0, 5]],
         [[NAN], [NAN], [NAN], [5]], q=0, mask="nonzero"),
    case("a NaN that is masked out", "percentile", [[1, NAN, 3]], [[2]], exact=True, q=50,
         mask=PerSample([[7, 0, -1]])),
    case("infinite tails", "percentile", [[-INF, 1, 2, 3, INF]], ([[1]], [[2]], [[NAN]]),
         q=[25, 50, 100]),
    case("infinite order statistics", "percentile", [[-INF, 1, INF]], ([[-INF]], [[INF]]),
         q=[0, 100], method="inverted_cdf"),
    case("pooled median", "percentile", [[0, 0, 9], [8], []], [[4]] * 3, q=50, batch=True),
    case("clipped tails", "min_max", [[-INF, 10, 20, 30, 40, 50, 1000]],
         [[0, 0, 1 / 6, 0.5, 5 / 6, 1, 1]], percentiles=(25, 75)),
    case("free tails", "min_max", [[0, 10, 20, 30, 1000]], [[3, 1, -1, -3, -197]],
         percentiles=(25, 50), clip=False, low=1, high=-1),
    case("equal percentiles", "min_max", [[0, 5, 5, 5, 9]], [[2] * 5], exact=True,
         percentiles=(25, 75), clip=False, low=2, high=3),

    case("even window, ONNX", "lrn", [[1, 2, 3]], [[1 / 6, 1 / 7, 3 / 10]], size=2, alpha=2,
         beta=1),
    case("even window, PyTorch", "lrn", [[1, 2, 3]], [[1 / 2, 1 / 3, 3 / 14]], size=2, alpha=2,
         beta=1, even_window="torch"),
    case("unscaled", "lrn", [[1, 2, 3]], [[1 / 16, 2 / 43, 3 / 40]], size=3, alpha=3, beta=1,
         scaled=False),
    case("wider than the axis", "lrn", [[3, 4]], [[0.6, 0.8]], size=9, alpha=9, beta=0.5, k=0),
    case("after a large value", "lrn", [[1e6, 0, 0, 1, 1]], [[1e-6, 0, 0, 1 / 3, 1 / 3]], size=3,
         alpha=3, beta=1),
    case("radius 5", "lrn", [[1] * 13],
         [[1 / n for n in (7, 8, 9, 10, 11, 12, 12, 12, 11, 10, 9, 8, 7)]],
         layout="W", axis_names="W", size=11, alpha=11, beta=1),
    case("zero over zero", "lrn", [[0, 0, 0, 2]], [[0, 0, 0, 1]], size=3, alpha=3, beta=0.5, k=0),
    *(case(f"LRN at magnitude {v:g}", "lrn", [[3 * v, 4 * v]], [[0.6, 0.8]], size=3, alpha=3,
           beta=0.5, k=0) for v in (1e20, 1e-25)),
    case("NaN spoils its windows", "lrn", [[NAN, 0, 0, 1]], [[NAN, NAN, 0, 0.5]], size=3, alpha=3,
         beta=1),
    case("huge window", "lrn", [[3, 4]], [[0.6, 0.8]], size=2**40, alpha=1, scaled=False, beta=0.5,
         k=0),
]  # fmt: skip
every_case = pytest.mark.parametrize("operator, samples, layout, keywords, expected, exact", CASES)


def compare(results, expected, exact):
    several = isinstance(expected, tuple)
    pairs = zip(results, expected, strict=True) if several else [(results, expected)]
    for actual, wanted in pairs:
        wanted = [np.asarray(sample, dtype=np.float64) for sample in wanted]
        assert_matches(actual, wanted)
        if exact:
            np.testing.assert_equal([a.astype(np.float64) for a in actual], wanted)


@every_case
def test_operator(target, operator, samples, layout, keywords, expected, exact):
    compare(target.run(operator, samples, layout, **keywords), expected, exact)


@every_case
def test_reference(operator, samples, layout, keywords, expected, exact):
    results = getattr(reference, operator)(samples, layout=layout, **keywords)
    compare(results, expected, exact)


def test_flat_images_of_every_grey_level_give_zero(target):
    for levels in np.arange(256).reshape(4, 64):
        images = [np.full((227, 227, 3), level, np.uint8) for level in levels]
        assert not np.any(target.run("normalize", images, "HWC", axis_names="HW"))


def test_small_noise_on_a_large_offset(target):
    image = np.random.default_rng(0).normal(1e4, 0.1, (224, 224, 3)).astype(np.float32)
    wide = image.astype(np.float64)
    expected = (wide - wide.mean((0, 1))) / wide.std((0, 1))
    (result,) = target.run("normalize", [image], "HWC", axis_names="HW")
    assert np.abs(result - expected).max() <= 1e-5


def test_every_float16_survives_a_round_trip(target):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    for dtype in types.FLOAT16, types.FLOAT:
        (result,) = target.run("normalize", [halves], mean=0, stddev=1, dtype=dtype)
        np.testing.assert_array_equal(result, halves)
