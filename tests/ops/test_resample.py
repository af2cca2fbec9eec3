"""`resample`, judged by one plain call of Pillow's resize."""

import os

import numpy as np
import pytest
from nvidia.dali import types
from PIL import Image

from dali_norm import reference
from dali_norm.reference import PerSample
from harness import TYPES, OnHost, noise

FILTERS = ["nearest", "bilinear", "bicubic", "lanczos"]
MEAN, STDDEV = [123.7, 116.3, 103.5], [58.4, 57.1, 57.4]
# Batches of 25 images, for each filter.
DRAWN_BATCHES = int(os.environ.get("DALI_NORM_RESIZES", 200)) // 100


def by_pillow(x, size, interpolation="bilinear"):
    if x.ndim == 3:
        return np.dstack([by_pillow(x[..., c], size, interpolation) for c in range(x.shape[2])])
    sides = int(size[1]), int(size[0])
    return np.array(Image.fromarray(x).resize(sides, Image.Resampling[interpolation.upper()]))


def window_of(x, start, shape):
    rows, columns = (first + np.arange(n) for first, n in zip(start, shape, strict=True))
    window = x.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
    window[(rows < 0) | (rows >= x.shape[0])] = 0
    window[:, (columns < 0) | (columns >= x.shape[1])] = 0
    return window


def harsh(rng, shape, dtype=np.uint8):
    """Noise with black and white in it, so that filters overshoot."""
    top = np.iinfo(dtype).max
    return rng.integers(-top // 2, top + top // 2, shape).clip(0, top).astype(dtype)


def assert_same(actual, expected):
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_array_equal(got, wanted, f"sample {index}", strict=True)


def drawn_case(rng, channels):
    def sides():
        return np.exp(rng.uniform(0, np.log(rng.choice([30, 300, 900])), 2)).astype(int)

    region, corner = sides(), rng.integers(0, 9, 2)
    size = np.where(rng.random(2) < 0.1, region, sides())
    start = rng.integers(-size // 4, size) * (rng.random() < 0.5)
    return harsh(rng, (*(corner + region + rng.integers(0, 2, 2)), channels)), {
        "roi_start": corner,
        "roi_shape": region,
        "size": size,
        "window_start": start,
        "window_shape": rng.integers(1, size + 9) if start.any() else size,
        "mirror": rng.random() < 0.5,
    }


@pytest.mark.parametrize("interpolation", FILTERS)
def test_drawn_cases_equal_pillow(target, interpolation):
    for seed in range(DRAWN_BATCHES):
        rng = np.random.default_rng([seed, FILTERS.index(interpolation)])
        channels = rng.choice([1, 2, 3, 3, 3, 4, 5]) if seed else 3
        layout, output_layout = rng.choice(["HWC", "HWC", "CHW"]), rng.choice(["HWC", "CHW"])
        images, cases = zip(*(drawn_case(rng, channels) for _ in range(25)), strict=True)
        expected = []
        for x, case in zip(images, cases, strict=True):
            region = window_of(x, case["roi_start"], case["roi_shape"])
            resized = by_pillow(region, case["size"], interpolation)
            y = window_of(resized, case["window_start"], case["window_shape"])
            y = y[:, ::-1] if case["mirror"] else y
            expected.append(y.transpose(["HWC".index(axis) for axis in output_layout]))
        actual = target.run(
            "resample",
            [x.transpose(["HWC".index(axis) for axis in layout]) for x in images],
            str(layout),
            interpolation=interpolation,
            output_layout=str(output_layout),
            **{name: PerSample(case[name] for case in cases) for name in cases[0]},
        )
        assert_same(actual, expected)


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize(
    ("shape", "size"),
    [((1, 1), (300, 520)), ((4320, 7680), (1, 1)), ((4320, 7680), (224, 224)), ((9000, 3), (5, 9))],
)
def test_any_scale(backend_target, interpolation, shape, size):
    x = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    x[: shape[0] // 3] //= 4
    actual = backend_target.run("resample", [x], "HW", size=size, interpolation=interpolation)
    assert_same(actual, [by_pillow(x, size, interpolation)])


@pytest.mark.parametrize("interpolation", ["nearest", "bicubic"])
def test_only_the_window_is_computed(plugin_target, interpolation):
    x, height = harsh(np.random.default_rng(0), (60_000, 1)), 15_359_999
    (actual,) = plugin_target.run(
        "resample", [x], "HW", size=(height, 2**30), interpolation=interpolation,
        window_start=(height // 2, 2**29), window_shape=(4000, 9),
    )  # fmt: skip
    column = by_pillow(x, (height, 1), interpolation)[height // 2 :][:4000]
    np.testing.assert_array_equal(actual, column.repeat(9, axis=1))


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_deep_types_follow_pillows_modes(backend_target, interpolation, dtype):
    rng = np.random.default_rng(1)
    shapes = [(37, 50, 2), (90, 8, 2), (6, 12, 2), (21, 70, 2), (700, 700, 2)]
    # Clear of the ends: Pillow before 13 wraps an overshoot around.
    images = [(20_000 + harsh(rng, shape, np.uint16) // 3).astype(dtype) for shape in shapes]
    actual = backend_target.run(
        "resample", images, "HWC", size=(21, 9), interpolation=interpolation
    )
    for got, x in zip(actual, images, strict=True):
        expected = by_pillow(x, (21, 9), interpolation)
        np.testing.assert_allclose(got, expected, rtol=2e-7, equal_nan=False, strict=True)


def test_16_bits_saturate(backend_target):
    x = np.array([[0, 0, 65535, 65535]], np.uint16)
    (y,) = backend_target.run("resample", [x], "HW", size=(1, 8), interpolation="bicubic")
    assert y[0, :3].tolist() == [0] * 3 and y[0, 5:].tolist() == [65535] * 3


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_in_and_out(backend_target, dtype):
    images = noise([(3, 20, 31), (3, 64, 9)], dtype)
    keywords = {"size": (17, 24), "interpolation": "bicubic", "window_start": (-2, 3)}
    backend_target.check("resample", images, "CHW", **keywords)
    backend_target.check("resample", images, "CHW", mean=MEAN, stddev=STDDEV, **keywords)
    images = noise([(20, 31, 3)], "uint8")
    backend_target.check("resample", images, "HWC", mean=100, dtype=TYPES[dtype], **keywords)


def test_nearest_keeps_every_bit_of_an_id(backend_target):
    ids = np.array([[2**31 - 1, -(2**31) + 1], [2**24 + 1, -100]], np.int32)
    actual = backend_target.run("resample", [ids], size=(4, 6), interpolation="nearest")
    assert_same(actual, [ids.repeat(2, 0).repeat(3, 1)])


@pytest.mark.parametrize("dtype", [types.FLOAT, types.FLOAT16])
@pytest.mark.parametrize("output_layout", ["CHW", "HWC", "WCH"])
@pytest.mark.parametrize("width", [32, 29])
def test_normalizes_the_rounded_pixels(target, dtype, output_layout, width):
    images = noise([(50, 70, 3), (90, 20, 3)], "uint8")
    keywords = {"mean": MEAN, "stddev": STDDEV, "output_layout": output_layout}
    actual = target.check("resample", images, "HWC", size=(24, width), dtype=dtype, **keywords)
    resized = [by_pillow(x, (24, width)) for x in images]
    for got, y in zip(actual, reference.normalize(resized, layout="HWC", **keywords), strict=True):
        assert (np.abs(got - y) <= reference.allowed_error(y, got.dtype)).all()


@pytest.mark.parametrize("holder", [PerSample, OnHost])
@pytest.mark.parametrize("shape", [(), (3,), (1, 1, 3), (6, 8, 1), (6, 8, 3)])
def test_parameters_per_sample(backend_target, holder, shape):
    mean, stddev = noise([shape] * 2, seed=1), noise([shape] * 2, "uint8", seed=2)
    backend_target.check(
        "resample", noise([(9, 30, 3), (4, 5, 3)], "uint8"), "HWC", size=(6, 8), mirror=True,
        mean=holder(mean), stddev=holder(stddev), output_layout="CHW",
    )  # fmt: skip


def test_known_values(backend_target):
    x = np.array([[[10, 10], [30, 30]]], np.uint8)
    (y,) = backend_target.run(
        "resample", [x], "HWC", size=(1, 4), window_start=(0, 1), window_shape=(1, 4), mirror=True,
        mean=5, stddev=[5, 0],
    )  # fmt: skip
    # 10 15 25 30; the window is 15 25 30 0.
    assert y.tolist() == [[[-1, 0], [5, 0], [4, 0], [2, 0]]]


def test_nan_reaches_only_the_pixels_that_it_is_a_tap_of(backend_target):
    x = np.ones((12, 12), np.float32)
    x[0, 0] = x[11, 5] = np.nan
    (y,) = backend_target.run("resample", [x], "HW", size=(12, 6), window_start=(-1, -1))
    np.testing.assert_array_equal(y, np.pad(by_pillow(x, (12, 6)), [(1, 0), (1, 0)]))
    assert np.isnan(y).sum() == 3


@pytest.mark.parametrize(
    ("first_pass", "shape", "is_vertical"),
    [
        ("horizontal", (900, 8), False),
        ("horizontal_unless_tall", (800, 8), False),
        ("horizontal_unless_tall", (801, 8), True),
        ("cheaper", (31, 21), False),
        ("cheaper", (32, 21), True),
    ],
)
def test_first_pass(backend_target, first_pass, shape, is_vertical):
    x = harsh(np.random.default_rng(0), (*shape, 3))
    orders = [by_pillow(by_pillow(x, half), (11, 11)) for half in [(shape[0], 11), (11, shape[1])]]
    assert (orders[0] != orders[1]).any()
    actual = backend_target.run("resample", [x], "HWC", size=(11, 11), first_pass=first_pass)
    assert_same(actual, [orders[is_vertical]])


def test_an_empty_window(backend_target):
    shapes = PerSample([(0, 4), (2, 4)])
    images = noise([(5, 5, 3)] * 2, "uint8")
    actual = backend_target.check("resample", images, "HWC", size=(4, 4), window_shape=shapes)
    assert [y.shape for y in actual] == [(0, 4, 3), (2, 4, 3)]


@pytest.mark.parametrize(
    ("shape", "layout", "keywords", "message"),
    [
        ((4, 4, 4), "DHW", {}, "`x` has rank 3 and layout 'DHW'; expected HWC, CHW or HW"),
        ((0, 4), "HW", {}, r"`x` has shape \(0, 4\) in sample 0"),
        ((4, 4), "HW", {"size": (0, 2)}, r"`size` is \(0, 2\)"),
        ((4, 4), "HW", {"size": (2, 2, 2)}, r"`size` has shape \(3,\)"),
        ((4, 4), "HW", {"size": PerSample([(2.5, 2)])}, "`size` has 2.5"),
        ((4, 4), "HW", {"size": (2**25, 2)}, r"`window_shape` is \(33554432, 2\)"),
        ((4, 4), "HW", {"roi_start": (4, 0)}, "out of bounds"),
        ((4, 4), "HW", {"roi_start": (1, 0), "roi_shape": (4, 4)}, "out of bounds"),
        ((4, 4), "HW", {"roi_start": (-1, 0)}, r"`roi_start` is \(-1, 0\)"),
        ((4, 4), "HW", {"window_shape": (-1, 2)}, r"`window_shape` is \(-1, 2\)"),
        ((4, 4), "HW", {"interpolation": "cubic"}, "`interpolation` is 'cubic'"),
        ((4, 4), "HW", {"first_pass": "vertical"}, "`first_pass` is 'vertical'"),
        ((4, 4, 3), "HWC", {"mean": [1, 2]}, r"`mean` has shape \(2,\)"),
        ((4, 4, 3), "HWC", {"stddev": -1}, "`stddev` has -1"),
        ((4, 4, 3), "HWC", {"output_layout": "DHW"}, "`output_layout` is 'DHW'"),
    ],
)
def test_refusals(backend_target, shape, layout, keywords, message):
    # DALI wraps what a Python operator raises.
    kinds = ValueError if backend_target.backend == "plugin" else (ValueError, RuntimeError)
    with pytest.raises(kinds, match=message):
        backend_target.run(
            "resample", [np.ones(shape, np.uint8)], layout, **{"size": (2, 2)} | keywords
        )


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("dtype", ["uint16", "int8", "int16", "int32", "float16", "float32"])
def test_drawn_cases_of_other_types(plugin_target, interpolation, dtype):
    rng = np.random.default_rng([FILTERS.index(interpolation), np.dtype(dtype).num])
    for channels, keywords in (
        (1, {}),
        (12, {"fill": 7}),
        (3, {"mean": MEAN, "stddev": STDDEV, "fill": -100}),
    ):
        images, cases = zip(*(drawn_case(rng, channels) for _ in range(8)), strict=True)
        images = [
            (x.astype(int) * (100 if dtype[-2:] == "16" else 1) // 2).astype(dtype) for x in images
        ]
        plugin_target.check(
            "resample", images, "HWC", interpolation=interpolation, **keywords,
            output_layout=str(rng.choice(["HWC", "CHW"])),
            **{name: PerSample(case[name] for case in cases) for name in cases[0]},
        )  # fmt: skip


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("interpolation", ["bilinear", "lanczos"])
def test_large_reductions_of_bytes(plugin_target, channels, interpolation):
    rng = np.random.default_rng(channels)
    images = [harsh(rng, (*sides, channels)) for sides in [(1501, 2003), (70, 4001), (333, 701)]]
    actual = plugin_target.run(
        "resample", images, "HWC", size=(50, 61), interpolation=interpolation, roi_start=(1, 3),
        window_start=(-2, 5), window_shape=(40, 60), mirror=True,
    )  # fmt: skip
    resized = (by_pillow(x[1:, 3:], (50, 61), interpolation) for x in images)
    assert_same(actual, [window_of(y, (-2, 5), (40, 60))[:, ::-1] for y in resized])


@pytest.mark.parametrize(
    ("dtype", "fill", "kept"),
    [("int8", -100, -100), ("uint8", 300, 255), ("uint8", 2.5, 2), ("float32", 0.5, 0.5)],
)
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
def test_fill(target, dtype, fill, kept, interpolation):
    (y,) = target.run(
        "resample", [np.full((2, 2), 9, dtype)], "HW", size=(1, 3), window_start=(-1, 1),
        window_shape=(2, 3), fill=fill, interpolation=interpolation, mirror=True,
    )  # fmt: skip
    assert y.tolist() == [[kept] * 3, [kept, 9, 9]]
