"""Hypothesis strategies for valid calls. Hypothesis draws the structure, and NumPy fills it."""

import math
import os
from dataclasses import dataclass

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from harness import TYPES, OnHost, PerSample, noise

LAYOUTS = ["W", "C", "HW", "WC", "CW", "HWC", "HWC", "CHW", "DHW", "HCW", "DHWC", "CDHW", "FHWC"]
LAYOUTS += ["FCHW", "FDHWC", "FCDHW", "NFDHWC", "NFCDHW"]
MOST_ELEMENTS = 400_000
SMALL_EXTENTS = st.sampled_from([2, 3, 1, 3, 4, 5, 7, 8, 9, 16, 17])
LARGE_EXTENTS = st.sampled_from([32, 64, 127, 224, 256, 257, 1024, 4099, 2**16, 100_003])
TYPE_NAMES = st.sampled_from(["float32", "uint8", "float32", "float16", *TYPES])
OPERAND_TYPES = st.sampled_from(["float32", "float32", *TYPES])
MAGNITUDES = st.sampled_from([1] * 8 + [1e-30, 1e-10, 1e10, 1e25])
EPSILONS = st.sampled_from([0, 1e-5, 0.5, 1e-30, 100])
BOUNDS = st.sampled_from([(-1, 1), (0, None), (None, 0.5), (2, 2), (-300.5, 70000)])
PERCENTILES = st.sampled_from([1, 99, 50, 0, 100, 0.5, 99.8, 25, 100 / 3]) | st.floats(0, 100)


def examples(default):
    """Settings for `default` cases, or as many as DALI_NORM_EXAMPLES says: always the same ones."""
    return settings(
        max_examples=int(os.environ.get("DALI_NORM_EXAMPLES", default)),
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def one_in(n):
    return st.sampled_from([False] * (n - 1) + [True])


@dataclass
class Case:
    """One call, and the batches to feed it: each is its samples and its keywords."""

    operator: str
    layout: str
    batches: list

    def __repr__(self):
        batches = [
            (samples, {k: v.values if isinstance(v, PerSample) else v for k, v in keywords.items()})
            for samples, keywords in self.batches
        ]
        shapes = [[sample.shape for sample in samples] for samples, _ in self.batches]
        with np.printoptions(threshold=24, floatmode="unique"):
            return f"Case({self.operator!r}, {self.layout!r}, {shapes=}, {batches=})"


def _values(rng, shape, dtype, kind):
    (values,) = noise([shape], dtype, rng.integers(2**32))
    is_float = values.dtype.kind == "f"
    if kind == "flat":
        values[...] = values.flat[0] if values.size else 0
    elif kind == "zeros":
        values[rng.random(shape) < rng.choice([0.3, 0.9, 1])] = 0
    elif kind == "ties" and values.size:
        values[...] = rng.choice(np.append(values.flat[:2], np.array([0, -0.0], dtype)), shape)
    elif kind == "offset" and is_float:
        offset = rng.choice([1e4, -1e6, 3e7]) if dtype == "float32" else 1000
        values[...] = rng.normal(offset, rng.choice([0.1, 3]), shape)
    elif kind == "offset":
        values[...] = np.iinfo(dtype).max - rng.integers(0, 4, shape)
    elif kind == "outlier" and values.size:
        values[...] = rng.integers(0, 3, shape)
        largest = (np.finfo if is_float else np.iinfo)(dtype).max
        values.flat[rng.choice([0, rng.integers(values.size)])] = min(float(largest), 1e9)
    elif kind == "magnitude" and is_float:
        values *= rng.choice(
            [1e-42, 1e-25, 1e-12, 1e20, 1e36] if dtype == "float32" else [1e-6, 99]
        )
    elif kind == "not finite" and is_float and values.size:
        values.flat[rng.integers(0, values.size, 2)] = rng.choice([np.nan, np.inf, -np.inf], 2)
    return values


VALUE_KINDS = st.sampled_from(
    [*["noise"] * 3, "flat", "zeros", "ties", "offset", "outlier", "magnitude", "not finite"]
)


class _Builder:
    """Draws a call's keywords first, and then batches that fit them."""

    def __init__(self, draw, operator, layouts=LAYOUTS, needs_layout=False):
        self.draw, self.operator = draw, operator
        self.rng = np.random.default_rng(draw(st.integers(0, 2**16)))
        self.dtype = draw(TYPE_NAMES)
        self.layout = draw(st.sampled_from(layouts))
        self.rank = len(self.layout)
        self.channels = self.layout.index("C") if "C" in self.layout else None
        if not needs_layout and draw(one_in(5)):
            self.layout, self.channels = "", self.rank - 1
        self.every = list(range(self.rank))
        self.usual_shape = self._usual_shape()
        self.fixed = set()  # axes whose extent a constant or pooling holds equal in all samples
        self.keywords = {}
        self.per_sample = {}  # name: (wrapper, function of the whole shape, start and crop)
        self.start = [0] * self.rank  # None draws one for each sample
        self.has_margin = False

    def _usual_shape(self):
        shape = [self.draw(SMALL_EXTENTS) for _ in self.every]
        if self.draw(one_in(3)):
            for axis in self.subset([a for a in self.every if a != self.channels] or self.every):
                shape[axis] = self.draw(LARGE_EXTENTS)
        if self.channels is not None and self.draw(one_in(10)):
            shape[self.channels] = self.draw(st.sampled_from([33, 64, 96, 515]))
        while math.prod(shape) > (MOST_ELEMENTS if max(shape) > 17 else 5000):
            shape[shape.index(max(shape))] //= 2
        return shape

    def subset(self, axes, least=1):
        if not axes:
            return []
        return self.draw(st.lists(st.sampled_from(axes), min_size=least, unique=True))

    def maybe(self, odds=2, **strategies):
        for name, strategy in strategies.items():
            if self.draw(one_in(odds)):
                self.keywords[name] = self.draw(strategy)

    def axes(self, forms=("axes", "axis_names", "axis_mask", None)):
        """Returns the chosen axes, or None where they are left to the operator."""
        form = self.draw(st.sampled_from([f for f in forms if self.layout or f != "axis_names"]))
        if form is None:
            return None
        spatial = [axis for axis in self.every if axis != self.channels]
        axes = spatial if spatial and self.draw(one_in(3)) else self.subset(self.every)
        if form == "axes":
            self.keywords[form] = [axis - self.rank * self.draw(st.booleans()) for axis in axes]
        elif form == "axis_names":
            self.keywords[form] = "".join(self.layout[axis] for axis in axes)
        else:
            self.keywords[form] = sum(1 << axis for axis in axes)
        return axes

    def others(self, axes):
        return [axis for axis in self.every if axis not in axes]

    def pooling(self, reduced):
        if self.draw(one_in(4)):
            self.keywords["batch"] = True
            self.fixed.update(self.others(reduced))

    def output(self, permuted=True):
        self.maybe(dtype=TYPE_NAMES.map(TYPES.get))
        if permuted and self.layout:
            planar = "C" * self.layout.count("C") + self.layout.replace("C", "")
            self.maybe(output_layout=st.just(planar) | st.permutations(self.layout).map("".join))

    def _parameter_values(self, name, shape, dtype):
        if np.dtype(dtype).kind != "f":
            return self.rng.integers(1, 100, shape).astype(dtype)
        values = self.rng.uniform(0.5, 4, shape) * self.rng.choice([1, 30])
        if name in ("stddev", "variance"):
            return np.array(values * (self.rng.random(shape) > 0.1), dtype)
        if name == "mean" and dtype == "float32":
            values = values + self.rng.choice([0, 0, 1e4, -1e6, 2.0**31])
            return np.array(values, dtype)
        return np.array(values * self.rng.choice([1, -1], shape), dtype)

    def parameter(self, name, free, full=None):
        """It may vary along the `free` axes, and must along the `full` ones."""
        forms = ["array"] if full else ["number", "one element", "array"]
        if not full and self.channels is not None:
            allowed = self.channels in free or name in ("scale", "shift", "gamma", "beta")
            forms += ["channels"] * 2 * allowed
        form = self.draw(st.sampled_from(forms))
        varying = full or {"array": self.subset(free, 0), "channels": [self.channels]}.get(form, [])

        magnitude = self.draw(MAGNITUDES)

        def make(extents, dtype):
            shape = {
                "number": (),
                "one element": (1,),
                "channels": tuple(extents[axis] for axis in varying),
                "array": tuple(n if axis in varying else 1 for axis, n in enumerate(extents)),
            }[form]
            values = self._parameter_values(name, shape, dtype)
            return np.array(values * magnitude, dtype) if dtype == "float32" else values

        wrapper = self.draw(st.sampled_from([None, None, PerSample, OnHost]))
        if wrapper:
            dtype = self.draw(OPERAND_TYPES)
            self.per_sample[name] = wrapper, lambda whole, start, crop: make(crop, dtype)
        else:
            self.fixed.update(varying)
            value = make(self.usual_shape, "float32")
            self.keywords[name] = value if self.draw(st.booleans()) else value.tolist()

    def parameters(self, names, free):
        for name in names:
            if self.draw(st.booleans()):
                self.parameter(name, free)

    def elementwise(self, name):
        dtype = self.draw(st.sampled_from(["bool", "float32", *TYPES]))
        broadcast = self.subset(self.every) if self.draw(one_in(3)) else []
        drops_channels = self.channels is not None and self.rank > 1 and self.draw(one_in(3))

        magnitude = self.draw(MAGNITUDES) if dtype == "float32" else 1

        def make(whole, start, crop):
            shape = [1 if axis in broadcast else n for axis, n in enumerate(whole)]
            if drops_channels:
                del shape[self.channels]
            selected = self.rng.random(shape) < self.rng.choice([0.7, 0.7, 0.7, 0.05, 0, 1])
            least = 0.01 if np.dtype(dtype).kind == "f" else 1
            return (selected * self.rng.uniform(least, 9, shape) * magnitude).astype(dtype)

        self.per_sample[name] = self.draw(st.sampled_from([PerSample, OnHost])), make

    def mask(self):
        form = self.draw(st.sampled_from([None, None, None, "nonzero", "node"]))
        if form == "nonzero":
            self.keywords["mask"] = form
        elif form:
            self.elementwise("mask")

    def region(self):
        start, shape = (self.draw(st.sampled_from([None, "constant", "node"])) for _ in range(2))
        dtype = self.draw(st.sampled_from(["int32", "int64", "float32"]))
        if start == "constant":
            self.start = self.keywords["roi_start"] = self._margins()
        elif start:
            self.start = None
            self.per_sample["roi_start"] = PerSample, lambda _, start, crop: np.array(start, dtype)
        if shape == "constant":
            self.keywords["roi_shape"] = self.usual_shape
            self.fixed.update(self.every)
        elif shape:
            self.per_sample["roi_shape"] = PerSample, lambda _, start, crop: np.array(crop, dtype)
        self.has_margin = shape is not None

    def _margins(self):
        return [
            int(self.rng.integers(3)) * int(axis != self.channels or self.rng.random() < 0.2)
            for axis in self.every
        ]

    def mirror(self):
        if "W" in self.layout and self.draw(one_in(3)):
            dtype = self.draw(st.sampled_from([None, "bool", "int32"]))
            if dtype:
                self.per_sample["mirror"] = (
                    PerSample,
                    lambda *_: np.array(self.rng.integers(2), dtype),
                )
            else:
                self.keywords["mirror"] = True

    def _crop_shape(self):
        form = self.draw(st.sampled_from(["usual", "ragged", "ragged", "ragged", "ones", "empty"]))
        shape = list(self.usual_shape)
        free = self.others(self.fixed)
        for axis in free:
            if form == "ones":
                shape[axis] = 1
            elif form == "ragged" and (axis != self.channels or self.rng.random() < 0.2):
                shape[axis] = int(self.rng.integers(1, shape[axis] + 2))
        if form == "empty" and free:
            shape[self.rng.choice(free)] = 0
        return shape

    def _batch(self):
        samples, operands = [], {name: [] for name in self.per_sample}
        for _ in range(self.draw(st.integers(1, 4))):
            crop, start = self._crop_shape(), self.start or self._margins()
            whole = tuple(np.add(start, crop) + np.multiply(self._margins(), self.has_margin))
            samples.append(_values(self.rng, whole, self.dtype, self.draw(VALUE_KINDS)))
            for name, (_, make) in self.per_sample.items():
                operands[name].append(make(whole, start, crop))
        wrapped = {name: self.per_sample[name][0](values) for name, values in operands.items()}
        return samples, self.keywords | wrapped

    def case(self):
        batches = [self._batch() for _ in range(self.draw(st.integers(1, 3)))]
        return Case(self.operator, self.layout, batches)


@st.composite
def normalize_cases(draw):
    call = _Builder(draw, "normalize")
    supplied = draw(st.sampled_from([[], [], ["mean"], ["stddev"], ["mean", "stddev"]]))
    reduced, inferred = call.axes(), []
    if reduced is None:
        reduced = call.subset(call.every) if supplied else call.every
        inferred = call.others(reduced)
    free = call.every if len(supplied) == 2 else call.others(reduced)
    for name in supplied:
        call.parameter(name, free, inferred)
    call.parameters(["scale", "shift"], free)
    call.pooling(reduced)
    if draw(one_in(3)):
        call.region()
    call.mirror()
    call.mask()
    call.output()
    call.maybe(4, epsilon=EPSILONS, min_stddev=EPSILONS, ddof=st.integers(0, 3), clip=BOUNDS)
    return call.case()


@st.composite
def min_max_cases(draw, by_percentiles=False):
    call = _Builder(draw, "min_max")
    call.pooling(call.axes() or call.every)
    call.mask()
    call.output()
    if by_percentiles:
        call.keywords["percentiles"] = sorted(draw(st.tuples(PERCENTILES, PERCENTILES)))
        call.maybe(clip=st.just(False))
    call.maybe(low=st.sampled_from([-1, 1, 16, 255]), high=st.sampled_from([255, 0, -2.5, 65535]))
    return call.case()


def _norm_case(call, free):
    call.parameters(["gamma", "beta"], free)
    call.output()
    call.maybe(epsilon=EPSILONS, activation=st.sampled_from(["relu", "relu6"]) | BOUNDS)
    return call.case()


@st.composite
def instance_norm_cases(draw):
    call = _Builder(draw, "instance_norm", [n for n in LAYOUTS if n != "C"], needs_layout=True)
    return _norm_case(call, [axis for axis, name in enumerate(call.layout) if name not in "DHW"])


@st.composite
def batch_norm_cases(draw):
    call = _Builder(draw, "batch_norm", needs_layout=True)
    if draw(st.booleans()):
        call.parameter("mean", call.every)
        call.parameter("variance", call.every)
        return _norm_case(call, call.every)
    channels = [] if call.channels is None else [call.channels]
    call.fixed.update(channels)
    return _norm_case(call, channels)


@st.composite
def lrn_cases(draw):
    call = _Builder(draw, "lrn")
    # The reference slides its window in Python, one position at a time.
    call.usual_shape = [min(extent, 4099) for extent in call.usual_shape]
    call.axes(["axes", "axis_names"] + [None] * (call.channels is not None))
    call.keywords["alpha"] = draw(st.sampled_from([2, 0.5, 30, 1e-4, 0]))
    call.keywords["size"] = draw(st.integers(1, 17) | st.sampled_from([2, 3, 5, 40, 301, 10**6]))
    call.maybe(
        beta=st.sampled_from([0.5, 1, 2, 0.3, 0, -0.5]),
        k=st.sampled_from([2, 0, 1e-6]),
        scaled=st.just(False),
        even_window=st.just("torch"),
    )
    call.output(permuted=False)
    return call.case()


def _statistics_case(draw, operator, **options):
    call = _Builder(draw, operator)
    call.pooling(call.axes() or call.every)
    if draw(st.booleans()):
        call.elementwise("weights")
    call.maybe(**options)
    return call.case()


@st.composite
def mean_cases(draw):
    return _statistics_case(draw, "mean", keep_dims=st.just(True))


@st.composite
def moments_cases(draw):
    return _statistics_case(draw, "moments", ddof=st.integers(1, 3))


@st.composite
def percentile_cases(draw):
    call = _Builder(draw, "percentile")
    call.pooling(call.axes() or call.every)
    call.mask()
    call.keywords["q"] = draw(PERCENTILES | st.lists(PERCENTILES, min_size=1, max_size=8))
    call.maybe(3, method=st.just("inverted_cdf"))
    return call.case()


CASES = {
    "normalize": normalize_cases(),
    "min_max": min_max_cases(),
    "min_max_by_percentiles": min_max_cases(by_percentiles=True),
    "percentile": percentile_cases(),
    "instance_norm": instance_norm_cases(),
    "batch_norm": batch_norm_cases(),
    "lrn": lrn_cases(),
    "mean": mean_cases(),
    "moments": moments_cases(),
}
