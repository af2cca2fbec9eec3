"""Bad calls, and the words that every backend must use about them."""

import numpy as np
import pytest
from nvidia.dali import fn, types

import dali_norm as dn
from harness import PerSample, Target, noise, source

SHAPES = [(4, 5, 3), (6, 7, 3)]


def bad(
    words,
    operator="normalize",
    *,
    error=ValueError,
    shapes=SHAPES,
    layout="HWC",
    of="float32",
    **keywords,
):
    return pytest.param(operator, noise(shapes, of), layout, keywords, error, words, id=words[0])


AT_DEFINITION = [
    bad(["`axes` and `axis_names`"], axes=0, axis_names="H"),
    bad(["`axes` selects no axis"], axes=[]),
    bad(["`axis_names` selects no axis"], axis_names=""),
    bad(["`axis_mask` selects no axis"], axis_mask=0),
    bad(["`axis_mask` is -1"], axis_mask=-1),
    bad(["`axes` is 0.5"], error=TypeError, axes=[0.5]),
    bad(["`stddev` has -2"], stddev=[1, -2, 3]),
    bad(["`stddev` has nan"], stddev=np.nan),
    bad(["`mean` has nan"], mean=[1, np.nan, 3]),
    bad(["`epsilon` is -1"], epsilon=-1),
    bad(["`epsilon` is nan"], epsilon=np.nan),
    bad(["`mean` is 'imagenet'"], error=TypeError, mean="imagenet"),
    bad(["`mean` is not a regular array"], error=TypeError, mean=[[1], [2, 3]]),
    bad(["`scale` has shape (0,)"], scale=[]),
    bad(["`ddof` is 0.5"], error=TypeError, ddof=0.5),
    bad(["`dtype` has type float64", "float16"], error=TypeError, dtype=types.FLOAT64),
    bad(["`dtype` is 'half'"], error=TypeError, dtype="half"),
    bad(["`roi_start` has 0.5", "whole"], roi_start=[0.5, 0, 0]),
    bad(["`clip` is (2, 1)"], clip=(2, 1)),
    bad(["`clip` is 3"], error=TypeError, clip=3),
    bad(["`mirror` is 'yes'"], error=TypeError, mirror="yes"),
    bad(["'std'"], error=TypeError, std=1),
    bad(["`mask` is 'foreground'", "'nonzero'"], mask="foreground"),
    bad(["`mask` is a ndarray"], "min_max", error=TypeError, mask=np.ones(3)),
    bad(["`min_stddev` is -1"], min_stddev=-1),
    bad(["`high` is inf"], "min_max", high=np.inf),
    bad(["`low` is -3e+38"], "min_max", low=-3e38, high=3e38),
    bad(["`percentiles` is 99", "(lower, upper)"], "min_max", error=TypeError, percentiles=99),
    bad(["`percentiles` is (99.0, 1.0)"], "min_max", percentiles=(99, 1)),
    bad(["`percentiles` has -1", "0 to 100"], "min_max", percentiles=(-1, 99)),
    bad(["`clip` is (0, 1)", "True or False"], "min_max", error=TypeError, clip=(0, 1)),
    bad(["`q` has 100.5", "0 to 100"], "percentile", q=100.5),
    bad(["`q` is nan"], "percentile", q=[1, np.nan]),
    bad(["`q` is 'median'"], "percentile", error=TypeError, q="median"),
    bad(["`q` has 0 numbers"], "percentile", q=[]),
    bad(["`q` has 9 numbers", "1 to 8"], "percentile", q=range(9)),
    bad(["`method` is 'nearest'", "inverted_cdf"], "percentile", q=50, method="nearest"),
    bad(["`activation` is 'gelu'", "relu6"], "instance_norm", activation="gelu"),
    bad(["`mean` and `variance`"], "batch_norm", mean=1),
    bad(["`variance` has -1"], "batch_norm", mean=0, variance=-1),
    bad(["`size` is 0"], "lrn", size=0),
    bad(["`k` is -1"], "lrn", k=-1),
    bad(["`alpha` is -1"], "lrn", alpha=-1),
    bad(["`even_window` is 'left'"], "lrn", even_window="left"),
    bad(["`weights` is a list"], "mean", error=TypeError, weights=[1, 2, 3]),
]
ON_THE_DATA = [
    bad(["`axes` selects axis 3", "rank 3"], axes=3),
    bad(["`axes` selects axis -4", "rank 3"], "mean", axes=-4),
    bad(["`axes` selects axis 2 twice"], axes=[2, -1]),
    bad(["`axis_mask` selects axis 3"], axis_mask=9),
    bad(["`axis_names` has 'D'", "'HWC'"], axis_names="DH"),
    bad(["`axis_names` has 'H'", "''"], "lrn", layout=None, axis_names="H"),
    bad(["`mean` has shape (2,)", "sample 0", "(4, 5, 3)"], mean=[1, 2]),
    bad(["`mean` has shape (5, 3)", "sample 0"], mean=np.ones((5, 3))),
    bad(["`stddev` has shape (4, 1, 3)", "sample 1", "(6, 7, 3)"], stddev=np.ones((4, 1, 3))),
    bad(["`shift` has shape (4,)", "sample 1"], shift=PerSample([np.ones(3), np.ones(4)])),
    bad(["`mean` has shape (3,)", "'HWX'"], layout="HWX", mean=[1, 2, 3]),
    bad(["`mean` has shape (3,)", "constant along axis 2"], axis_names="HWC", mean=[1, 2, 3]),
    bad(["`mean` has shape (4, 5, 3)", "constant"], shapes=SHAPES[:1], mean=np.ones((4, 5, 3))),
    bad(["`scale` has shape (1, 1, 3)", "constant"], scale=np.ones((1, 1, 3))),
    bad(["`batch`", "sample 1", "axis 1"], axes=0, batch=True),
    bad(["`batch`", "sample 1", "axis 0"], "moments", axes=1, batch=True),
    bad(
        ["`roi_start` (0, 3, 0)", "sample 0", "(4, 5, 3)"], roi_start=[0, 3, 0], roi_shape=[4, 3, 3]
    ),
    bad(["`roi_start` (-1, 0, 0)", "sample 1"], roi_start=PerSample([[0, 0, 0], [-1, 0, 0]])),
    bad(["`roi_shape` (1, -1, 1)"], roi_shape=[1, -1, 1]),
    bad(["`roi_shape` (1099511627776, 1, 1)"], roi_shape=[2**40, 1, 1]),
    bad(["`roi_shape` has shape (2,)", "3 axes"], roi_shape=[2, 2]),
    bad(["`roi_start` has 1.5", "sample 1"], roi_start=PerSample([[0.0, 0, 0], [1.5, 0, 0]])),
    bad(["`mirror` flips W", "''"], layout=None, mirror=True),
    bad(["`mirror` has shape (2,)", "sample 1"], mirror=PerSample([[1], [1, 0]])),
    bad(["`output_layout` is 'CH'", "'HWC'"], output_layout="CH"),
    bad(["`output_layout` is 'CHW'", "''"], layout=None, output_layout="CHW"),
    bad(["`mask` has shape (4, 5)", "sample 1"], mask=PerSample([np.ones((4, 5))] * 2)),
    bad(
        ["`mask` has shape (6, 7)", "sample 0"],
        "percentile",
        q=1,
        mask=PerSample([np.ones((6, 7))] * 2),
    ),
    bad(["`batch`", "sample 1", "axis 0"], "percentile", q=1, axes=1, batch=True),
    bad(["`x` has rank 7"], shapes=[(1,) * 7], layout=None),
    bad(["`x` has rank 0"], shapes=[()], layout=None),
    bad(["`x` has no layout"], "instance_norm", layout=None),
    bad(["`x` has no layout"], "batch_norm", layout=None),
    bad(["`x` has layout 'ABC'", "D, H or W"], "instance_norm", layout="ABC"),
    bad(["`gamma` has shape (2,)"], "instance_norm", gamma=[1, 2]),
    bad(["`variance` has shape (2,)"], "batch_norm", mean=0, variance=[1, 2]),
    bad(["`x` has layout 'DHW'", "with C"], "lrn", layout="DHW"),
    bad(
        ["`weights` has shape (4, 5)", "sample 1"], "mean", weights=PerSample([np.ones((4, 5))] * 2)
    ),
]
UNSUPPORTED_TYPES = [
    bad(["`x` has type float64", "float32"], error=TypeError, of="float64"),
    bad(["`x` has type int64"], "lrn", error=TypeError, of="int64"),
]
FIELDS = "operator, samples, layout, keywords, error, words"


def assert_says(raised, words):
    message = str(raised.value)
    assert all(word in message for word in words), message


@pytest.mark.parametrize(FIELDS, AT_DEFINITION)
def test_refused_before_the_pipeline_is_built(
    backend_target, operator, samples, layout, keywords, error, words
):
    with pytest.raises(error) as raised:
        getattr(dn, operator)(source(samples, layout), backend=backend_target.backend, **keywords)
    assert_says(raised, words)


@pytest.mark.parametrize(FIELDS, ON_THE_DATA + UNSUPPORTED_TYPES)
def test_refused_when_run(backend_target, operator, samples, layout, keywords, error, words):
    # DALI turns what a Python operator raises into RuntimeError.
    with pytest.raises(
        error if backend_target.backend == "plugin" else (error, RuntimeError)
    ) as raised:
        backend_target.run(operator, samples, layout, **keywords)
    assert_says(raised, words)


@pytest.mark.parametrize(FIELDS, AT_DEFINITION + ON_THE_DATA)
def test_refused_by_the_reference(operator, samples, layout, keywords, error, words):
    with pytest.raises(error) as raised:
        getattr(dn.reference, operator)(samples, layout=layout, **keywords)
    assert_says(raised, words)


@pytest.mark.parametrize("backend", ["numba", "python"])
def test_cpu_backends_refuse_the_gpu(backend):
    with pytest.raises(ValueError, match="`x` is on the GPU"):
        dn.normalize(source(noise(SHAPES), device="gpu"), backend=backend)
    with pytest.raises(ValueError, match="`device` is 'gpu'"):
        dn.normalize(source(noise(SHAPES)), backend=backend, device="gpu")


@pytest.mark.parametrize(
    "name, data_on", [("mean", "cpu"), ("roi_start", "gpu"), ("mirror", "gpu")]
)
def test_arguments_on_the_wrong_device(name, data_on):
    with pytest.raises(ValueError, match=f"`{name}` is on the GPU"):
        dn.normalize(source(noise(SHAPES), device=data_on), **{name: source([1, 1], device="gpu")})


def test_unknown_backend():
    with pytest.raises(ValueError, match="`backend` is 'cuda'"):
        dn.normalize(source(noise(SHAPES)), backend="cuda")


@pytest.mark.parametrize("dtype, layout", [("float32", "HWC"), ("uint8", "CHW"), ("uint8", None)])
def test_numba_refuses_input_that_was_not_declared(dtype, layout):
    def graph():
        return dn.normalize(source(noise(SHAPES, dtype), layout), backend="numba")

    with pytest.raises(
        RuntimeError, match=f"type {dtype} and layout '{layout or ''}'; expected uint8 and 'HWC'"
    ):
        Target("numba").pipeline(graph, len(SHAPES)).run()


@pytest.mark.parametrize(
    "operator, extra_inputs, keywords, words",
    [
        ("normalize", 1, {}, "`inputs` has 0 names"),
        ("normalize", 0, {"inputs": ["mean"]}, "`inputs` has 1 names"),
        ("normalize", 2, {"inputs": ["mean", "mean"]}, "`inputs` has 'mean'"),
        ("instance_norm", 1, {"inputs": ["mean"]}, "`inputs` has 'mean'"),
        ("normalize", 1, {"inputs": ["mean"], "mean": 1.0}, "both a constant and an input"),
        ("normalize", 0, {"mean": [1.0, 2.0], "mean_shape": [1, 1, 3]}, "`mean_shape` is"),
        ("normalize", 0, {"mean": [1.0], "mean_shape": [-1, -1, 1]}, "`mean_shape` is"),
        ("normalize", 0, {"stddev": -1.0}, "`stddev` has -1"),
        ("normalize", 0, {"epsilon": -1.0}, "`epsilon` is -1"),
        ("normalize", 0, {"clip": [1.0]}, "`clip` has 1 values"),
        ("normalize", 0, {"clip": [2.0, 1.0]}, "`clip` is"),
        ("normalize", 0, {"axes": [0], "axis_mask": 1}, "both given"),
        ("normalize", 0, {"axis_mask": -1}, "`axis_mask` is -1"),
        ("normalize", 0, {"axis_mask": 1 << 40}, "selects axis 40"),
        ("normalize", 1, {"inputs": ["mask"], "nonzero": True}, "both given"),
        ("normalize", 0, {"min_stddev": -1.0}, "`min_stddev` is -1"),
        ("min_max", 0, {"low": float("nan")}, "`low` is nan"),
        ("min_max", 0, {"percentiles": ["99", "1"]}, "`percentiles` is not an ascending pair"),
        ("min_max", 0, {"percentiles": ["1"]}, "`percentiles` is not an ascending pair"),
        ("percentile", 0, {}, "`q` has 0 numbers"),
        ("percentile", 0, {"q": ["50%"]}, "`q` has '50%'"),
        ("percentile", 0, {"q": ["101"]}, "`q` has '101'"),
        ("percentile", 0, {"q": ["1"], "method": "lower"}, "`method` is 'lower'"),
        ("batch_norm", 0, {"mean": 1.0}, "both or neither"),
        ("lrn", 0, {"size": 0}, "`size` is 0"),
        ("lrn", 0, {"k": -1.0}, "`k` is -1"),
        ("lrn", 0, {"beta": float("nan")}, "`beta` is nan"),
        ("lrn", 0, {"even_window": "left"}, "`even_window` is 'left'"),
    ],
)
def test_the_plugin_checks_raw_arguments(plugin_target, operator, extra_inputs, keywords, words):
    def graph():
        x = source(noise(SHAPES), "HWC", plugin_target.device)
        extra = [source(np.float32([1, 2]))] * extra_inputs
        return getattr(fn.plugin.norm, operator)(x, *extra, **keywords)

    with pytest.raises(ValueError, match=words):
        plugin_target.pipeline(graph, len(SHAPES)).run()


@pytest.mark.parametrize(("operator", "name"), [("normalize", "mean"), ("instance_norm", "gamma")])
def test_a_value_for_each_frame_is_not_taken_for_one_for_each_channel(
    backend_target, operator, name
):
    def graph():
        video = source(noise([(3, 4, 5, 3)], "uint8"), "FHWC", backend_target.device)
        by_frame = fn.per_frame(source([np.float32([1, 2, 3])]))
        backend = backend_target.backend_for("uint8", "FHWC")
        return getattr(dn, operator)(video, backend=backend, **{name: by_frame})

    with pytest.raises((ValueError, RuntimeError), match=f"`{name}` comes from fn.per_frame"):
        backend_target.pipeline(graph, 1).run()
