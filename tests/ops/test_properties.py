"""Drawn calls, on every backend. DALI_NORM_EXAMPLES sets how many each test draws."""

import re
from dataclasses import astuple, dataclass, field

import numpy as np
import pytest
from dali_norm.pipelines.terminal import cause_of
from hypothesis import given
from hypothesis import strategies as st
from nvidia.dali import fn, types

import dali_norm as dn
from harness import HOST_ARGUMENTS, TYPES, OnHost, PerSample, Target, arrays, source
from strategies import CASES, examples, one_in

MAX_BATCH_SIZE = 4


@dataclass(frozen=True)
class OnePipeline(Target):
    """Builds its pipeline for the first batch, and feeds the later ones to the same."""

    built: list = field(default_factory=list)

    def _fed(self, name, on_host, layout=None):
        node = fn.external_source(name=name, layout=layout)
        return node.gpu() if self.device == "gpu" and not on_host else node

    def outputs(self, operator, samples, layout=None, **keywords):
        operands = {k: v for k, v in keywords.items() if isinstance(v, PerSample)}

        def graph():
            nodes = {
                name: self._fed(name, name in HOST_ARGUMENTS or isinstance(value, OnHost))
                for name, value in operands.items()
            }
            backend = self.backend_for(samples[0].dtype, layout)
            x = self._fed("x", False, layout)
            return getattr(dn, operator)(x, backend=backend, **keywords | nodes)

        if not self.built:
            self.built.append(self.pipeline(graph, MAX_BATCH_SIZE))
        return self.built[0].run(x=samples, **{k: v.values for k, v in operands.items()})


@pytest.mark.parametrize("operator", CASES)
def test_drawn_calls_match_the_reference(target, operator):
    @examples(30)
    @given(CASES[operator])
    def matches(case):
        pipeline = OnePipeline(*astuple(target))
        for samples, keywords in case.batches:
            pipeline.check(case.operator, samples, case.layout or None, **keywords)

    matches()


INTEGERS = st.integers(-1, 4) | st.sampled_from([-7, 6, 64, 2**16, 2**31 - 1, -(2**31)])
FLOATS = st.sampled_from([1.0, 0.5, 0.0, 3.0, -1.0, 1e-42, 3e38, np.inf, -np.inf, np.nan])
NAMES = st.sampled_from(
    ["HW", "C", "W", "CHW", "WH", "HWC", "", "HH", "X", "é", "ABCDEFGHIJKLMNOP"]
)
INTEGER_LISTS, FLOAT_LISTS = (st.lists(values, max_size=7) for values in (INTEGERS, FLOATS))
PERCENTILES = st.lists(
    st.sampled_from(["1", "99.8", "50", "0", "100", "1e-320", "-1", "101", "nan", "", "5 "]),
    max_size=9,
)
AXES = {"axes": INTEGER_LISTS, "axis_names": NAMES}
REDUCTION = AXES | {"axis_mask": INTEGERS, "batch": st.booleans()}
DTYPE = {"dtype": st.sampled_from([*TYPES.values(), types.BOOL, types.FLOAT64, types.STRING])}
OUTPUT = DTYPE | {"output_layout": NAMES}
NORMALIZED = OUTPUT | {"epsilon": FLOATS, "clip": FLOAT_LISTS}


def parameters(*names):
    return dict.fromkeys(names, FLOAT_LISTS) | {f"{name}_shape": INTEGER_LISTS for name in names}


# For each schema: the names that `inputs` may hold, and its other arguments.
SCHEMAS = {
    "normalize": (
        ["mean", "stddev", "scale", "shift", "mask", *HOST_ARGUMENTS],
        REDUCTION | NORMALIZED | parameters("mean", "stddev", "scale", "shift")
        | {"ddof": INTEGERS, "nonzero": st.booleans(), "min_stddev": FLOATS}
        | {"roi_start": INTEGER_LISTS, "roi_shape": INTEGER_LISTS, "mirror": st.booleans()},
    ),
    "min_max": (
        ["mask"],
        REDUCTION | OUTPUT | {"low": FLOATS, "high": FLOATS, "nonzero": st.booleans()}
        | {"percentiles": PERCENTILES, "clip_tails": st.booleans()},
    ),
    "percentile": (
        ["mask"],
        REDUCTION | {"q": PERCENTILES, "nonzero": st.booleans()}
        | {"method": st.sampled_from(["linear", "inverted_cdf", "", "nearest"])},
    ),
    "instance_norm": (["gamma", "beta"], NORMALIZED | parameters("gamma", "beta")),
    "batch_norm": (
        ["mean", "variance", "gamma", "beta"],
        NORMALIZED | parameters("mean", "variance", "gamma", "beta"),
    ),
    "lrn": (
        [],
        AXES | DTYPE | dict.fromkeys(["alpha", "beta", "k"], FLOATS)
        | {"size": INTEGERS, "scaled": st.booleans()}
        | {"even_window": st.sampled_from(["onnx", "torch", "", "caffe"])},
    ),
    "mean": (["weights"], REDUCTION | {"keep_dims": st.booleans()}),
    "moments": (["weights"], REDUCTION | {"ddof": INTEGERS}),
}  # fmt: skip


@st.composite
def raw_batches(draw, rank, like=None):
    """Two samples of any type, with any values; `like` offers shapes that may get further."""
    dtype = draw(st.sampled_from(["float32", "float32", *TYPES, "bool", "int64", "float64"]))
    shapes = [draw(st.tuples(*[st.sampled_from([3, 2, 1, 4, 0])] * rank)) for _ in range(2)]
    if like:
        shapes = draw(st.sampled_from([[x.shape for x in like], [(like[0].ndim,)] * 2, shapes]))
    pool = np.array(draw(st.lists(INTEGERS | FLOATS, min_size=1, max_size=4)), dtype=np.float64)
    with np.errstate(all="ignore"):
        return [np.resize(pool, shape).astype(dtype) for shape in shapes]


@st.composite
def raw_calls(draw, operator):
    input_names, arguments = SCHEMAS[operator]
    layout = draw(st.sampled_from(["HWC", "CHW", "HW", "W", "", "", "CCW", "FDHWC", "ABCDHWZ"]))
    x = draw(raw_batches(len(layout) or draw(st.integers(0, 7))))
    # Few arguments at a time, or the first refusal would hide all the later checks.
    chosen = draw(st.lists(st.sampled_from(sorted(arguments)), max_size=4, unique=True))
    keywords = {name: draw(arguments[name]) for name in chosen}
    if operator == "percentile" and not draw(one_in(8)):
        keywords.setdefault("q", ["1", "99"])
    inputs = []
    if input_names:
        names = st.sampled_from([*input_names, *input_names, "", "x"])
        if listed := draw(st.lists(names, max_size=min(len(input_names), 3))):
            keywords["inputs"] = listed
        count = draw(st.integers(0, 3)) if draw(one_in(8)) else len(listed)
        for _ in range(count):
            inputs.append((draw(raw_batches(draw(st.integers(0, 4)), x)), draw(st.booleans())))
    return x, layout, inputs, keywords


@pytest.mark.parametrize("operator", SCHEMAS)
def test_raw_arguments_are_refused_or_run(plugin_target, operator):
    """A crash takes the test run down with it; a sanitizer build also sees stray accesses."""
    device, accepted = plugin_target.device, []

    @examples(150)
    @given(raw_calls(operator))
    def survives(call):
        x, layout, inputs, keywords = call

        def graph():
            nodes = [source(batch, device="cpu" if host else device) for batch, host in inputs]
            schema = getattr(fn.plugin.norm, operator)
            outputs = schema(source(x, layout or None, device), *nodes, device=device, **keywords)
            return tuple(outputs) if isinstance(outputs, list) else outputs

        try:
            results = [arrays(batch) for batch in plugin_target.pipeline(graph, len(x)).run()]
        except (ValueError, TypeError) as error:
            assert re.search(r"`\w+`|expects from \d+ to \d+ inputs", cause_of(error))
        else:
            for result in results:
                assert [y.ndim <= x[0].ndim for y in result] == [True] * len(x)
            accepted.append(keywords)

    survives()
    assert accepted
    plugin_target.check("normalize", [np.float32([1, 3, 8])])
