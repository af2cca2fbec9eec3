"""`normalize` on every backend, against the reference."""

import itertools

import numpy as np
import pytest
from nvidia.dali import types

from harness import TYPES, OnHost, PerSample, noise

RAGGED = [(37, 53, 3), (1, 1, 3), (64, 48, 3), (0, 5, 3), (5, 301, 3), (130, 171, 3)]


def per_sample(shapes, low, high, seed, form=PerSample, dtype="float32"):
    rng = np.random.default_rng(seed)
    return form([rng.uniform(low, high, shape).astype(dtype) for shape in shapes])


FORMS = {
    "number": lambda low, high, seed: low + 0.25 * high,
    "list": lambda low, high, seed: [low, high, (low + high) / 3],
    "array": lambda low, high, seed: np.reshape([high, low, (low + high) / 3], (1, 1, 3)),
    "own scalars": lambda *a: per_sample([()] * len(RAGGED), *a, dtype="int64"),
    "own vectors": lambda *a: per_sample([(3,)] * len(RAGGED), *a),
    "own arrays on the host": lambda *a: per_sample(
        [(1, 1, 3)] * len(RAGGED), *a, OnHost, "float64"
    ),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("supplied", [(), ("mean",), ("stddev",), ("mean", "stddev")], ids=str)
def test_modes_and_parameter_forms(target, supplied, batch, form):
    ranges = {"mean": (50, 200), "stddev": (10, 70), "scale": (2, 9), "shift": (-9, -2)}
    parameters = {
        name: FORMS[form](*ranges[name], seed)
        for seed, name in enumerate((*supplied, "scale", "shift"))
    }
    images = noise(RAGGED, "uint8")
    target.check("normalize", images, "HWC", axis_names="HW", batch=batch, **parameters)


@pytest.mark.parametrize("output_type", TYPES)
@pytest.mark.parametrize("input_type", TYPES)
def test_every_pair_of_types(target, input_type, output_type):
    for output_layout in "HWC", "CHW":
        target.check(
            "normalize", noise(RAGGED, input_type), "HWC", axis_names="HW", scale=90, shift=20,
            dtype=TYPES[output_type], output_layout=output_layout,
        )  # fmt: skip


@pytest.mark.parametrize("shape", [(70,), (9, 40), (7, 33, 5), (3, 17, 6, 35)], ids=str)
@pytest.mark.parametrize("batch", [False, True])
def test_every_subset_of_axes(target, shape, batch):
    for mask in range(1, 2 ** len(shape)):
        other = tuple(n + 3 * (mask >> axis & 1) for axis, n in enumerate(shape))
        target.check("normalize", noise([shape, other, shape]), axis_mask=mask, batch=batch)


@pytest.mark.parametrize("axes", [(0, 2, 4), (1, 3, -1), (-6, 5), None], ids=str)
def test_rank_six(target, axes):
    samples = noise([(2, 3, 4, 5, 6, 7), (3, 1, 5, 2, 1, 4)], "int16")
    target.check("normalize", samples, "FDHWCX", axes=axes, mirror=True, output_layout="XDFCHW")


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 7, 8, 31, 32, 33, 64, 97, 255, 256, 257, 4097])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_channel_counts_and_layouts(target, channels, dtype):
    side = 3 if channels > 300 else 21
    for layout, output_layout in itertools.product(["HWC", "CHW"], repeat=2):
        sizes = [{"H": side + i, "W": 29 - 2 * i, "C": channels} for i in range(3)]
        samples = noise([[size[axis] for axis in layout] for size in sizes], dtype)
        target.check("normalize", samples, layout, axis_names="HW", output_layout=output_layout)


@pytest.mark.parametrize(
    "layout, output_layout", list(itertools.product(["HWC", "CHW"], ["HWC", "CHW", "WHC"]))
)
@pytest.mark.parametrize("axis_names", ["HW", "HWC", "C", "H"])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_crop_mirror_and_layout(target, layout, output_layout, axis_names, dtype):
    def ordered(rows):
        return [[row["HWC".index(axis)] for axis in layout] for row in rows]

    target.check(
        "normalize",
        noise(ordered([(40, 50, 3), (9, 400, 4), (120, 131, 3), (8, 8, 3), (30, 30, 3)]), dtype),
        layout,
        axis_names=axis_names,
        roi_start=PerSample(ordered([(3, 7, 0), (0, 1, 1), (5, 0, 0), (2, 8, 0), (1, 9, 0)])),
        roi_shape=PerSample(
            ordered([(31, 33, 3), (9, 399, 3), (99, 131, 3), (4, 0, 3), (20, 1, 3)])
        ),
        mirror=PerSample([True, False, True, True, True]),
        output_layout=output_layout,
        scale=[1, 2, 3],
        clip=(-2.5, None),
        dtype=types.FLOAT16,
    )


@pytest.mark.parametrize(
    "region",
    [
        {"roi_start": [2, 3, 0]},
        {"roi_shape": np.array([5, 6, 2])},
        {"roi_start": [1.0, 0.0, 1.0], "roi_shape": PerSample(np.float32([[4, 5, 1], [2, 9, 2]]))},
    ],
    ids=["start", "shape", "floats"],
)
def test_forms_of_region(target, region):
    target.check("normalize", noise([(8, 9, 3), (11, 10, 3)]), "HWC", axis_names="HW", **region)


def test_pooled_statistics_follow_the_unmirrored_columns(target):
    samples = noise([(600, 9, 3), (500, 9, 3), (2, 9, 3)])
    mirror = PerSample([1, 0, 1])
    target.check("normalize", samples, "HWC", axis_names="H", batch=True, mirror=mirror)


@pytest.mark.parametrize("name", ["mean", "stddev"])
@pytest.mark.parametrize("shape", [(3,), (1, 1, 3), (1, 20, 1), (10, 1, 3), (1, 1, 1)], ids=str)
def test_axes_follow_the_supplied_parameter(target, name, shape):
    value = np.random.default_rng(1).uniform(1, 9, shape)
    target.check("normalize", noise([(10, 20, 3)] * 2), "HWC", **{name: value})


def test_parameters_as_large_as_the_sample(target):
    shape = (20, 30, 3)
    mean = np.random.default_rng(1).uniform(0, 255, shape)
    stddev = per_sample([(20, 30, 1)] * 2, 1, 9, 2, OnHost)
    scale = per_sample([(1, 30, 3)] * 2, 1, 2, 3)
    target.check(
        "normalize", noise([shape] * 2, "uint8"), "HWC", mean=mean, stddev=stddev, scale=scale,
        mirror=True, output_layout="CHW",
    )  # fmt: skip


def test_parameters_are_copied_and_left_alone(target):
    mean, samples = np.float32([1, 2, 3]), noise([(4, 5, 3)])
    untouched = [sample.copy() for sample in samples]
    target.check("normalize", samples, "HWC", mean=mean, epsilon=0.5)
    assert mean.tolist() == [1, 2, 3]
    np.testing.assert_equal(samples, untouched)


@pytest.mark.parametrize("batch", [False, True])
def test_a_batch_of_empty_samples(target, batch):
    results = target.check(
        "normalize", noise([(0, 4, 3), (2, 0, 0)]), "HWC", axes=(0, 1), batch=batch
    )
    assert [result.shape for result in results] == [(0, 4, 3), (2, 0, 0)]


def test_samples_with_different_channel_counts(target):
    samples = noise([(50, 60, channels) for channels in (3, 1, 4, 64)], "uint8")
    target.check("normalize", samples, "HWC", axis_names="HW", output_layout="CHW")


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32"])
@pytest.mark.parametrize("batch", [False, True])
def test_one_large_sample_among_small_ones(target, dtype, batch):
    samples = noise([(9, 11, 3)] * 20 + [(701, 997, 3)] + [(3, 2, 3)] * 20, dtype)
    target.check("normalize", samples, "HWC", axis_names="HW", batch=batch, ddof=1)


@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_uniform_batches_of_unaligned_samples(target, dtype):
    samples = noise([(227, 227, 3)] * 5, dtype)
    for keywords in {}, {"output_layout": "CHW", "dtype": types.FLOAT16}, {"batch": True}:
        target.check("normalize", samples, "HWC", axis_names="HW", **keywords)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
@pytest.mark.parametrize("place", [0, -1])
def test_an_outlier_does_not_swamp_the_rest(target, dtype, place):
    sample = np.random.default_rng(0).integers(0, 3, 300_000).astype(dtype)
    sample[place] = 60_000
    target.check("normalize", [sample])
    target.check("normalize", [sample], stddev=1e-3)


@pytest.mark.parametrize("keywords", [{}, {"batch": True}, {"axes": (0, 2)}], ids=str)
def test_results_repeat_bit_for_bit(target, keywords):
    samples = noise([(300, 301, 3), (40, 301, 3), (150, 301, 3)])
    keywords = {"axes": (0, 1)} | keywords
    first, *others = (
        target.run("normalize", samples, num_threads=n, **keywords) for n in (1, 2, 7)
    )
    for other in others:
        assert [y.tobytes() for y in other] == [y.tobytes() for y in first]


@pytest.mark.parametrize("channels", [1, 2, 3, 5, 16, 64, 100, 256])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_per_pixel_statistics(target, channels, dtype):
    samples = noise([(31, 37, channels), (3, 500, channels)], dtype)
    samples[0][2] = 7
    if dtype == "float32":
        samples[0][3] *= 1e25
        samples[0][4] *= 1e-30
        samples[0][5, :2, 0] = np.nan, np.inf
    for keywords in {}, {"output_layout": "CHW", "ddof": 1}, {"mirror": True, "min_stddev": 9}:
        scale = np.linspace(1, 2, channels)
        target.check("normalize", samples, "HWC", axis_names="C", scale=scale, **keywords)


@pytest.mark.parametrize("dtype, output_type", [("uint8", "float16"), ("float32", "uint8")])
@pytest.mark.parametrize("axes", [(0, 1, 2), (0,), (2,), (1, 2)])
def test_reversing_the_axes(target, dtype, output_type, axes):
    keywords = {"axes": axes, "output_layout": "WHD", "dtype": TYPES[output_type], "scale": 30}
    for shapes in [(131, 3, 72), (8, 2, 517), (301, 1, 9)], [(68, 2, 132)] * 3:
        target.check("normalize", noise(shapes, dtype), "DHW", shift=128, **keywords)
        target.check("normalize", noise(shapes, dtype), "DHW", mirror=True, **keywords)


@pytest.mark.parametrize("dtype", ["int8", "uint16"])
@pytest.mark.parametrize("channels", [2, 3, 13])
def test_interleaving_planes(target, dtype, channels):
    samples = noise([(channels, 101, 97), (channels, 1, 3), (channels, 64, 66)], dtype)
    target.check("normalize", samples, "CHW", axis_names="HW", output_layout="HWC")


@pytest.mark.parametrize("dtype, channels", [("float16", 64), ("float32", 48), ("uint8", 128)])
def test_large_samples_with_many_channels(target, dtype, channels):
    samples, scale = noise([(120, 101, channels)] * 6, dtype), np.linspace(1, 2, channels)
    for output_type in types.FLOAT16, types.FLOAT:
        target.check("normalize", samples * 3, "HWC", axes=(0, 1), scale=scale, dtype=output_type)
