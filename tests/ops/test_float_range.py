"""Calls in which the scale over the stddev is far outside float32's range."""

import numpy as np
import pytest

from dali_norm import reference
from harness import TYPES, PerSample, arrays, assert_matches, noise

SHAPES = [(70, 50, 3), (9, 7, 3)]
LEAST = 2.0**-149


def samples_of_size(size):
    return [np.float32(x * np.float64(size)) for x in noise(SHAPES)]


@pytest.mark.parametrize("size", [LEAST, 1e-42, 1e-30, 1e20, 1e36])
@pytest.mark.parametrize("scale", [3e-37, 1e-30, 1e30, 5e37])
def test_a_scale_far_from_the_size_of_the_data(target, size, scale):
    samples = samples_of_size(size)
    keywords = {"axis_names": "HW", "scale": scale}
    target.check("normalize", samples, "HWC", **keywords)
    target.check("normalize", samples, "HWC", mean=0, stddev=50 * size, scale=scale)
    target.check("normalize", samples, "HWC", stddev=50 * size, **keywords)
    target.check("normalize", samples, "HWC", axis_names="C", scale=scale)
    target.check("min_max", samples, "HWC", axis_names="HW", high=scale)
    stddev = PerSample([np.full_like(x, 50 * size) for x in samples])
    target.check("normalize", samples, "HWC", mean=0, stddev=stddev, scale=scale)


@pytest.mark.parametrize("axis_names", ["HW", "H", "W"])
def test_channels_of_very_different_sizes(target, axis_names):
    """The scale is data here, so the host cannot tell that one channel is extreme."""
    samples = samples_of_size([LEAST, 1, 1e30])
    scale = PerSample([np.float32([-5e37, 2, 1e-30])] * len(samples))
    mask = PerSample([x[..., 1] > x[..., 1].mean() for x in samples])
    for keywords in {}, {"output_layout": "CHW"}, {"mask": "nonzero"}, {"mask": mask}:
        (batch,) = target.outputs(
            "normalize", samples, "HWC", axis_names=axis_names, scale=scale, **keywords
        )
        expected = reference.normalize(
            samples, layout="HWC", axis_names=axis_names, scale=scale, **keywords
        )
        shape = (3, 1, 1) if "output_layout" in keywords else (3,)
        assert_matches(arrays(batch), expected, scale=np.float64(scale.values[0]).reshape(shape))


@pytest.mark.parametrize("center", [0, 2.0**-140, 2.0**-100, 2.0**-65, 2.0**-64, 1, 2.0**27, 1e31])
def test_the_floats_next_to_the_mean_at_any_gain(target, center):
    """Each channel has its own gain. Where a result overflows, it is the right infinity."""
    stddev = np.float32(2.0 ** -np.array([149, 140, 128, 110, 94, 93, 70, 40, 1, -16, -17, -30]))
    steps = np.arange(-512, 512).reshape(32, 32, 1) * np.ones(stddev.size)
    sample = np.float32(center + steps * np.spacing(np.float32(center)))
    sample[0, :6] = np.float32([[-3e38], [-1], [-1e-30], [1e-30], [1], [3e38]])
    target.check("normalize", [sample], "HWC", mean=center, stddev=stddev, scale=2.0**127)


@pytest.mark.filterwarnings("ignore:.*0-1 scale")
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("mean", [3 * LEAST, 2.0**-65])
def test_zeros_of_any_type_beside_a_tiny_mean(target, dtype, mean):
    samples = noise(SHAPES, dtype)
    for sample in samples:
        sample[::2], sample[1, 1] = 0, 2.0**-24
    target.check("normalize", samples, "HWC", mean=mean, stddev=2 * LEAST, scale=1e38)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_results_that_all_overflow_keep_their_signs(target, dtype):
    samples = noise(SHAPES, dtype)
    keywords = {"axis_names": "HW", "stddev": 1e-30, "scale": 1e30}
    target.check("normalize", samples, "HWC", **keywords)
    target.check("normalize", samples, "HWC", dtype=TYPES["int8"], **keywords)
