"""Every GPU kernel, and each of its uses of shared memory, on inputs small enough for racecheck."""

import pytest
from nvidia.dali import types

from harness import GPU_PATHS, Target, noise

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


@pytest.mark.parametrize("dtype, mirror", [("uint8", False), ("float16", False), ("uint8", True)])
def test_a_chain_of_more_blocks_than_fit(dtype, mirror):
    target, samples = Target("plugin", "gpu", "chained"), noise([(1300, 1301, 3)], dtype)
    (first,) = target.check("normalize", samples, "HWC", mirror=mirror, **PER_CHANNEL)
    (second,) = target.run("normalize", samples, "HWC", mirror=mirror, **PER_CHANNEL)
    assert first.tobytes() == second.tobytes()


@pytest.mark.parametrize("path", ["", "general"])
def test_pooling(path):
    target = Target("plugin", "gpu", path)
    target.check("moments", noise(SHAPES), "HWC", batch=True, **PER_CHANNEL)
    target.check("batch_norm", noise([(2, 3, 5)] * 9), "HWC")


@pytest.mark.parametrize("channels", [1, 3, 40])
def test_per_pixel(channels):
    samples = noise([(19, 31, channels)])
    for output_layout in "HWC", "CHW":
        Target("plugin", "gpu").check(
            "normalize", samples, "HWC", axes=2, output_layout=output_layout
        )


@pytest.mark.parametrize("axis_names", ["C", "H", "HW", "HC"])
def test_lrn(axis_names):
    Target("plugin", "gpu").check(
        "lrn", noise([(37, 99, 3)]), "HWC", alpha=1, axis_names=axis_names
    )
