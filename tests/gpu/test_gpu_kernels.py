"""Every GPU kernel, and each of its uses of shared memory, on inputs small enough for racecheck."""

from functools import partial

import pytest
from nvidia.dali import types

from harness import GPU_PATHS, PerSample, Target, noise

pytestmark = pytest.mark.gpu
SHAPES = [(81, 83, 3), (70, 99, 3)]
PER_CHANNEL = {"axis_names": "HW"}


@pytest.mark.parametrize("path", GPU_PATHS)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_reduce_and_apply(path, dtype):
    target, samples = Target("plugin", "gpu", path), noise(SHAPES, dtype)
    target.check("normalize", samples, "HWC", **PER_CHANNEL)
    target.check("normalize", samples, "HWC", mask="nonzero", mirror=True, output_layout="CHW")
    target.check("min_max", samples, "HWC", dtype=types.FLOAT16, **PER_CHANNEL)


@pytest.mark.parametrize("path", ["", "no_clusters", "chained", "two_pass"])
@pytest.mark.parametrize("channels, mask_channels", [(1, 1), (3, 1), (3, 3), (7, 1)])
def test_masked_images(path, channels, mask_channels):
    target, sides = Target("plugin", "gpu", path), [(181, 83), (70, 199), (1, 3)]
    samples = noise([(*own, channels) for own in sides], "uint8")
    masks = [x // 100 for x in noise([(*own, mask_channels) for own in sides], "uint8", seed=1)]
    masks[1][:60] = 0  # whole tiles with nothing in them
    check = partial(target.check, layout="HWC", mask=PerSample(masks))
    check("normalize", samples, shift=[*range(channels)], **PER_CHANNEL)
    check("normalize", samples, output_layout="CHW", dtype=types.FLOAT16, clip=(0.5, 1))
    check("normalize", samples, batch=True, dtype=types.INT8, scale=32, **PER_CHANNEL)
    check("min_max", samples, **PER_CHANNEL)
    check("min_max", samples, percentiles=(5, 95), **PER_CHANNEL)


@pytest.mark.parametrize("dtype, mirror", [("uint8", False), ("float16", False), ("uint8", True)])
def test_a_chain_of_more_blocks_than_fit(dtype, mirror):
    target, samples = Target("plugin", "gpu", "chained"), noise([(1300, 1301, 3)], dtype)
    (first,) = target.check("normalize", samples, "HWC", mirror=mirror, **PER_CHANNEL)
    (second,) = target.run("normalize", samples, "HWC", mirror=mirror, **PER_CHANNEL)
    assert first.tobytes() == second.tobytes()


@pytest.mark.parametrize("path", ["", "boxes", "general"])
def test_pooling(path):
    target = Target("plugin", "gpu", path)
    target.check("moments", noise(SHAPES), "HWC", batch=True, **PER_CHANNEL)
    target.check("batch_norm", noise([(2, 3, 5)] * 9), "HWC")


@pytest.mark.parametrize("channels", [1, 3, 13, 40, 1000])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_teams(channels, dtype):
    target, samples = Target("plugin", "gpu", "teams"), noise([(7, 11, channels)], dtype)
    target.check("normalize", samples, "HWC", axes=2)
    target.check("min_max", samples, "HWC", axes=2, mask="nonzero")


@pytest.mark.parametrize("path", ["boxes", "small_boxes"])
@pytest.mark.parametrize("axes", [0, 1, (0, 1)])
def test_transposed_boxes(path, axes):
    samples = noise([(131, 72), (9, 203)], "uint16")
    Target("plugin", "gpu", path).check("normalize", samples, "HW", axes=axes, output_layout="WH")


@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_narrow_planes(dtype):
    samples = noise([(3, 81, 83), (3, 70, 99)], dtype)
    Target("plugin", "gpu").check("normalize", samples, "CHW", output_layout="HWC", **PER_CHANNEL)


@pytest.mark.parametrize("path", ["boxes", "small_boxes"])
@pytest.mark.parametrize("axis_names", ["H", "W", "C", "HC", "HW"])
@pytest.mark.parametrize("dtype, mask_type", [("int8", "uint8"), ("int32", "float32")])
@pytest.mark.parametrize(
    "shapes", [[(181, 83, 3), (70, 199, 3)], [(92, 60, 8), (36, 132, 8)]], ids=["odd", "vectors"]
)
def test_boxes(path, axis_names, dtype, mask_type, shapes):
    target, samples = Target("plugin", "gpu", path), noise(shapes, dtype)
    mask = PerSample([(x[..., 0] % 3).astype(mask_type) for x in samples])
    axes = {"axis_names": axis_names}
    target.check("normalize", samples, "HWC", **axes)
    target.check(
        "normalize", samples, "HWC", mask=mask, scale=[*range(1, 1 + shapes[0][2])], **axes
    )
    target.check(
        "min_max", samples, "HWC", output_layout="WCH", dtype=types.INT16, high=999, **axes
    )
    target.check("moments", samples, "HWC", weights=mask, **axes)
    target.check("percentile", samples, "HWC", q=99, mask=mask, **axes)


def test_statistics_for_each_element():
    mean, stddev = (PerSample([abs(x) for x in noise(SHAPES, seed=seed)]) for seed in (1, 2))
    Target("plugin", "gpu").check("normalize", noise(SHAPES), "HWC", mean=mean, stddev=stddev)


@pytest.mark.parametrize("axis_names", ["C", "H", "HW", "HC", "HWC"])
@pytest.mark.parametrize("size", [5, 9, 12, 31])
def test_lrn(axis_names, size):
    Target("plugin", "gpu").check(
        "lrn", noise([(37, 99, 3)]), "HWC", alpha=1, size=size, axis_names=axis_names
    )


@pytest.mark.parametrize("size", [2, 5, 9, 100])
@pytest.mark.parametrize("layout, channels", [("tC", 1), ("tC", 6), ("tC", 40), ("Ct", 3)])
def test_lrn_along_long_signals(layout, channels, size):
    lengths = [257, 1000, 4031, 4032, 4033, 9001]
    shapes = [(length, channels) if layout == "tC" else (channels, length) for length in lengths]
    Target("plugin", "gpu").check("lrn", noise(shapes), layout, alpha=1, size=size, axis_names="t")


def test_lrn_across_a_few_large_planes():
    Target("plugin", "gpu").check("lrn", noise([(3, 61, 67), (7, 45, 99)]), "CHW", alpha=1)
