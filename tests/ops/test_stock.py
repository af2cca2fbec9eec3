"""`dn.normalize` is a drop-in for `fn.normalize`, but for the differences tested here."""

import numpy as np
import pytest
from nvidia.dali import fn, types

from harness import PerSample, assert_matches, assert_within, noise
from judges import run_stock

# No extent is 1: stock's GPU kernel crashes the process where every reduced axis has that.
SHAPES = [(9, 14, 3), (21, 6, 3), (2, 33, 3)]
MEANS = np.float32([[[100, 120, 140]]])
STDDEVS = np.float32([[[50, 60, 70]]])
CALLS = {
    "defaults": {},
    "axes": {"axes": [0, 1]},
    "axes apart": {"axes": [0, 2]},
    "one axis": {"axes": [1]},
    "axis_names": {"axis_names": "HW"},
    "scale and shift": {"axis_names": "HW", "scale": 64, "shift": 128},
    "negative scale": {"scale": -2},
    "epsilon": {"axis_names": "HW", "epsilon": 300},
    "ddof": {"axis_names": "W", "ddof": 1},
    "batch": {"batch": True},
    "batch per channel": {"axis_names": "HW", "batch": True, "ddof": 1},
    "mean": {"axis_names": "HW", "mean": 100},
    "stddev": {"axis_names": "HW", "stddev": 40},
    "both": {"mean": 100, "stddev": 40},
    "epsilon with stddev": {"mean": 100, "stddev": 4, "epsilon": 9},
    "batch with mean": {"axis_names": "HW", "batch": True, "mean": 100},
    "arrays": {"mean": MEANS, "stddev": STDDEVS},
    "axes from mean": {"mean": MEANS},
    "axes from stddev": {"stddev": STDDEVS},
    "per sample": {
        "mean": PerSample([MEANS, MEANS / 2, -MEANS]),
        "stddev": PerSample([STDDEVS, STDDEVS * 2, STDDEVS / 2]),
    },
    "per sample scalars": {"mean": PerSample(np.float32([10, 90, 200]).reshape(3, 1, 1, 1))},
}


def stock(samples, layout=None, device="cpu", **keywords):
    return run_stock(fn.normalize, samples, layout, device, **keywords)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
@pytest.mark.parametrize("name", CALLS)
def test_the_same_call_gives_the_same_answer(backend_target, name, dtype):
    samples, keywords = [x.astype(dtype) for x in noise(SHAPES, "uint8")], CALLS[name]
    theirs = stock(samples, "HWC", backend_target.device, **keywords)
    ours = backend_target.run("normalize", samples, "HWC", **keywords)
    assert [y.dtype for y in ours] == [y.dtype for y in theirs]
    assert_matches(ours, theirs, keywords.get("scale", 1), keywords.get("shift", 0))


@pytest.mark.parametrize("dtype", [types.UINT8, types.INT8])
def test_integers_round_and_saturate_alike(backend_target, dtype):
    # Thirds are never near a tie.
    samples = [np.arange(-900, 900, dtype=np.float32)]
    keywords = {"mean": 0, "stddev": 3, "dtype": dtype}
    theirs = stock(samples, device=backend_target.device, **keywords)
    ours = backend_target.run("normalize", samples, **keywords)
    assert ours[0].dtype == theirs[0].dtype
    assert_within(ours, theirs, [0])


# Stock's side of each difference is that of its CPU operator.
PAIR = [np.float32([1, 3])]


def test_ties_go_to_even_where_stock_rounds_away_from_zero(backend_target):
    halves = [np.float32([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5])]
    keywords = {"mean": 0, "stddev": 1, "dtype": types.INT8}
    assert stock(halves, **keywords)[0].tolist() == [-3, -2, -1, 1, 2, 3]
    assert backend_target.run("normalize", halves, **keywords)[0].tolist() == [-2, -2, 0, 0, 2, 2]


def test_a_zero_stddev_gives_shift_where_stock_gives_infinity(backend_target):
    keywords = {"mean": 0, "stddev": 0, "shift": 5}
    assert stock(PAIR, **keywords)[0].tolist() == [np.inf, np.inf]
    assert backend_target.run("normalize", PAIR, **keywords)[0].tolist() == [5, 5]


def test_a_negative_constant_stddev_is_refused(backend_target):
    assert stock(PAIR, mean=0, stddev=-2)[0].tolist() == [-0.5, -1.5]
    with pytest.raises(ValueError, match="stddev"):
        backend_target.run("normalize", PAIR, mean=0, stddev=-2)


def test_a_negative_per_sample_stddev_counts_as_its_magnitude(backend_target):
    keywords = {"mean": 0, "stddev": PerSample(np.float32([[-2]]))}
    assert stock(PAIR, **keywords)[0].tolist() == [-0.5, -1.5]
    assert_matches(backend_target.run("normalize", PAIR, **keywords), [[0.5, 1.5]])


def test_empty_axes_are_refused(backend_target):
    assert stock(PAIR, "W", axis_names="")[0].tolist() == [0, 0]
    with pytest.raises(ValueError, match="axis_names"):
        backend_target.run("normalize", PAIR, "W", axis_names="")
    with pytest.raises(ValueError, match="axes"):
        backend_target.run("normalize", PAIR, axes=[])


def test_a_negative_epsilon_is_refused(backend_target):
    assert_matches(stock(PAIR, epsilon=-0.75), [[-2, 2]])
    with pytest.raises(ValueError, match="epsilon"):
        backend_target.run("normalize", PAIR, epsilon=-0.75)


def test_repeated_axes_are_refused_where_stock_miscounts(backend_target):
    samples = [np.float32([[1, 3, 9], [4, 4, 8]])]
    assert np.abs(stock(samples, axes=[1, 1])[0] - stock(samples, axes=[1])[0]).max() > 0.1
    with pytest.raises((ValueError, RuntimeError), match="twice"):
        backend_target.run("normalize", samples, axes=[1, 1])
