"""Groups of up to 4,096 elements, which the GPU holds in registers."""

from itertools import product

import numpy as np
import pytest
from nvidia.dali import types

from harness import PerSample, noise

# From one slot of a thread, through one thread and one warp, up to a whole block.
SIZES = [1, 2, 3, 4, 5, 16, 17, 48, 255, 256, 512, 900, 3001, 4096]


def rows(size, dtype):
    return noise([(5 + 9000 // size, size), (3, size)], dtype)


def masks(samples, dtype):
    rng = np.random.default_rng(2)
    drawn = [(rng.uniform(1, 9, x.shape) * (rng.random(x.shape) < 0.6)) for x in samples]
    drawn[0][-1] = 0
    return PerSample([mask.astype(dtype) for mask in drawn])


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dtype", ["int8", "float32", "uint32"])
def test_every_size(team_target, size, dtype):
    samples = rows(size, dtype)
    supplied = PerSample([np.float32(x[:, :1]) for x in samples])
    for keywords in [
        {"ddof": 1, "dtype": types.FLOAT16},
        {"mask": masks(samples, "uint8"), "shift": 3, "mirror": True},
        {"mean": supplied},
        {"stddev": 50, "output_layout": "WH"},
    ]:
        team_target.check("normalize", samples, "HW", axes=1, **keywords)
    team_target.check("min_max", samples, "HW", axes=1, mask=masks(samples, "float32"))
    team_target.check("moments", samples, "HW", axes=1, ddof=1)
    for weights in masks(samples, "float16"), masks(samples, "int32"), masks(samples, "float64"):
        team_target.check("mean", samples, "HW", axes=1, weights=weights)
        team_target.check("moments", samples, "HW", axes=1, weights=weights, ddof=1)


@pytest.mark.parametrize("size", [3, 13, 200, 4000])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_groups_that_are_flat_or_one_step_from_it(team_target, size, dtype):
    levels = [0.1, -7.3e11, 3e38, 1e-42, 1e-20] if dtype == "float32" else [7, 2**31 - 3, -(10**9)]
    x = np.tile(np.array(levels, dtype)[:, None], (3, size))
    stepped = x[len(levels) :]
    above = np.nextafter(stepped, np.float32(np.inf)) if dtype == "float32" else stepped + 1
    stepped[: len(levels), 0] = above[: len(levels), 0]
    stepped[len(levels) :, 1:] = above[len(levels) :, 1:]
    (y,) = team_target.check("normalize", [x], axes=1)
    assert not y[: len(levels)].any()
    team_target.check("min_max", [x], axes=1)
    team_target.check("moments", [x], axes=1)
    team_target.check("moments", [x], axes=1, weights=masks([x], "float32"))


@pytest.mark.parametrize("size", [3, 13, 200])
def test_outliers_and_values_that_are_not_finite(team_target, size):
    (x,) = noise([(8, size)])
    x[:5, 0] = 1e12, -3e38, np.inf, -np.inf, np.nan
    for keywords in {}, {"mean": 1}, {"stddev": 2}, {"mask": PerSample([np.isfinite(x)])}:
        team_target.check("normalize", [x], axes=1, **keywords)
    team_target.check("min_max", [x], axes=1)
    team_target.check("moments", [x], axes=1)
    for operator in "mean", "moments":
        team_target.check(operator, [x], axes=1, weights=PerSample([np.isfinite(x)]))


@pytest.mark.parametrize("axis_names", ["C", "F", "FC", "WC"])
@pytest.mark.parametrize("output_layout", ["FHWC", "CFHW", "WHFC"])
def test_any_order_of_the_groups(team_target, axis_names, output_layout):
    for shapes in [(2, 67, 71, 2), (5, 3, 130, 2)], [(3, 8, 72, 2)] * 3:
        keywords = {"axis_names": axis_names, "output_layout": output_layout, "scale": [1, 2]}
        team_target.check("normalize", noise(shapes, "uint16"), "FHWC", **keywords)
        team_target.check("normalize", noise(shapes), "FHWC", mirror=True, **keywords)


@pytest.mark.parametrize(
    "dtype, shape",
    [
        *product(["uint8", "int8", "uint16", "int16"], [(8, 17, 331), (3, 130, 700), (65, 19, 37)]),
        ("uint16", (4096, 2053)),
    ],
    ids=str,
)
def test_columns_of_narrow_integers(team_target, dtype, shape):
    (x,) = noise([shape], dtype)
    x[..., 0], x[..., 1] = np.iinfo(dtype).min, np.iinfo(dtype).max
    team_target.check("mean", [x], axes=-2)
    team_target.check("moments", [x, x[..., :3, :]], axes=-2, ddof=1)


@pytest.mark.parametrize("size", [3, 17, 130, 256, 4096])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16"])
def test_rows_of_narrow_integers_at_their_limits(team_target, size, dtype):
    x = rows(size, dtype)[0]
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    x[0], x[1:4] = least, most
    x[2, -1], x[3, ::2] = most - 1, least
    team_target.check("mean", [x], axes=1)
    team_target.check("moments", [x], axes=1, ddof=1)


@pytest.mark.parametrize("shape", [(3, 2052), (17, 2300), (50, 2053), (4096, 2052)], ids=str)
@pytest.mark.parametrize("dtype", ["float16", "float32", "int32", "uint32"])
def test_columns_of_wide_types(team_target, dtype, shape):
    """The first row is the pivot, so it is the one that differs."""
    (x,) = noise([shape], dtype)
    most = np.iinfo(dtype).max if "int" in dtype else np.finfo(dtype).max * np.float16(0.9)
    x[:, :2], x[0, 1:3], x[0, 3] = most, 0, most
    x[:, 4], x[0, 4] = most, most - 1 if "int" in dtype else np.nextafter(most, x[0, 1])
    if "float" in dtype:
        x[0, 5:8] = x[-1, 8:11] = np.inf, -np.inf, np.nan
        x[:, 11] *= np.finfo(dtype).tiny
    team_target.check("mean", [x], axes=0)
    team_target.check("moments", [x, x[:2]], axes=0, ddof=1)


@pytest.mark.parametrize("samples", [2, 3, 21])
@pytest.mark.parametrize("shape", [(1, 44, 52), (1, 45, 51), (3, 45, 51)], ids=str)
def test_each_sample_gets_the_statistics_of_its_pool(team_target, samples, shape):
    batch = noise([shape] * samples, "uint8")
    team_target.check("moments", batch, "CHW", axis_names="C", batch=True)
    team_target.check("mean", batch, "CHW", axes=0, batch=True, weights=masks(batch, "float32"))
