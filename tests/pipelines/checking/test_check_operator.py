import functools
import json

import dali_norm.pipelines as dp
import numpy as np
import pytest
from dali_norm.pipelines.checking.hard_samples import hard_samples
from dali_norm.pipelines.checking.operator_checker import _calls_a_function
from nvidia.dali import fn, types

import dali_norm as dn
from folders import noise


def standardized(x):
    return (x - x.mean(dtype=float)) / x.std(dtype=float) if np.ptp(x) else np.zeros(x.shape)


def test_stock_normalize_gets_flat_images_wrong(device):
    report = dp.check_operator(fn.normalize, standardized, dtype=np.float32, device=device)
    assert report.first_failure.wrong_files[0].startswith("flat")
    with pytest.raises(AssertionError, match=r"normalize is wrong on.* flat \d"):
        report.assert_ok()
    dp.check_operator(dn.normalize, standardized, dtype=np.float32, device=device).assert_ok()


def test_a_stock_operator_runs_on_the_device(device):
    report = dp.check_operator(fn.flip, lambda x: x[:, ::-1], device=device)
    assert str(report) == f"All stages match the reference on 10 samples (DALI, {device})."
    json.dumps(report.to_json(), allow_nan=False)


def test_a_function_is_found_anywhere_in_the_graph():
    def calls(operator):
        return _calls_a_function(operator, [noise(4, 5, 3)], "HWC")

    assert calls(by_python(np.copy)) and not calls(lambda x: fn.flip(x.gpu()) * x.shape()[0])


@pytest.mark.gpu
def test_the_gpu_is_the_default_but_for_a_function():
    assert dp.check_operator(fn.copy, np.copy).device == "gpu"
    assert dp.check_operator(by_python(np.copy), np.copy).device == "cpu"


def by_python(function):
    return lambda x: fn.copy(fn.python_function(x, function=function))


def test_a_python_operator_and_its_fault():
    def centred(x):
        return x - x.mean(dtype=float)

    dp.check_operator(by_python(centred), centred).assert_ok()
    one_pass = by_python(lambda x: np.array((x**2).mean() - x.mean() ** 2))
    report = dp.check_operator(one_pass, lambda x: x.var(dtype=float), dtype=np.float32)
    assert "large offset 48x64x3" in report.first_failure.wrong_files


def test_a_numba_operator():
    from nvidia.dali.plugin.numba.fn.experimental import numba_function

    def invert(output, x):
        output[:] = 255 - x

    def operator(x):
        form = {"in_types": [types.UINT8], "out_types": [types.UINT8], "ins_ndim": [3]}
        return numba_function(x, run_fn=invert, outs_ndim=[3], **form)

    dp.check_operator(operator, lambda x: 255 - x).assert_ok()


def test_own_samples_and_tolerances():
    def report(**options):
        samples = {"small": noise(4, 5, dtype="i4") // 2**24, "large": noise(2, 9, dtype="i4") // 2}
        return dp.check_operator(lambda x: x + 1, lambda x: x, samples, layout="HW", **options)

    assert report().first_failure.wrong_files == ("small", "large")
    assert report(tolerance=1).ok
    relative = report(tolerance=lambda y: 1e-5 * np.abs(y))
    assert relative.first_failure.wrong_files == ("small",)


@pytest.mark.parametrize(
    ("operator", "reference", "text"),
    [
        (lambda x: x * np.float32("nan"), lambda x: x, "is nan"),
        (fn.copy, lambda x: x * np.nan, "expected nan"),
        (lambda x: x[:, 1:], lambda x: x, "the shape is"),
        (fn.copy, lambda x: None, "`reference` returned NoneType"),
        (fn.copy, lambda x: x + 0 * x[1], "fails on one row 1x29x3: IndexError"),
        (fn.copy, lambda x: np.add(x, 1, out=x), "is wrong on"),
    ],
)
def test_nothing_slips_through(operator, reference, text):
    report = dp.check_operator(operator, reference, dtype=np.float32)
    assert not report and text in str(report)


@pytest.mark.parametrize("layout", ["HWC", "CDHW", "FT", "W"])
@pytest.mark.parametrize("dtype", ["u1", "i2", "i8", "f2", "f4"])
def test_the_hard_samples(layout, dtype):
    samples = hard_samples(layout, np.dtype(dtype))
    flat, _, _, offset, *others = samples.values()
    assert all((x.dtype, x.ndim) == (dtype, len(layout)) for x in samples.values())
    assert flat.min() == flat.max() != 0 and 0 < 50 * np.ptp(offset) < offset.min()
    assert min(x.size for x in others) == (3 if "C" in layout else 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"operator": 3}, "`operator` is a int"),
        ({"operator": lambda x: (x, x)}, "returned tuple"),
        ({"samples": []}, "`samples` is empty"),
        ({"samples": noise(4, 5, 3)}, "expected a list of arrays"),
        ({"samples": [noise(4, 5, 3), np.ones((4, 5, 3))]}, "sample 1 of type float64"),
        ({"dtype": types.FLOAT}, "one of NumPy's"),
        ({"tolerance": np.nan}, "`tolerance` is nan"),
        ({"layout": ""}, "`layout` is empty"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dp.check_operator(**{"operator": fn.copy, "reference": np.copy} | arguments)


def test_a_forgotten_mask_and_a_missing_lower_clip_are_found():
    def of_tissue(x):
        y = np.zeros(x.shape)
        y[x != 0] = standardized(x[x != 0]) if x.any() else 0
        return y

    for dtype in np.uint8, np.int16, np.float32:
        assert not dp.check_operator(dn.normalize, of_tissue, dtype=dtype)
        assert dp.check_operator(lambda x: dn.normalize(x, mask="nonzero"), of_tissue, dtype=dtype)
    for low in None, -1000:
        window = functools.partial(dn.normalize, mean=0, stddev=1, clip=(low, 400))
        report = dp.check_operator(window, lambda x: x.clip(-1000, 400), dtype=np.float32)
        assert report.ok == (low is not None)
