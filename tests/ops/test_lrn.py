"""`lrn` on every backend, against the reference. Alpha is large, so that the window matters."""

import numpy as np
import pytest

from harness import TYPES, noise

# Around the vector widths, the GPU's strips (16 rows) and blocks (256 columns).
WIDTHS = [
    1,
    2,
    3,
    4,
    5,
    7,
    8,
    9,
    15,
    16,
    17,
    31,
    32,
    33,
    63,
    64,
    65,
    84,
    85,
    86,
    127,
    129,
    255,
    256,
    257,
]


def unit_noise(shapes):
    return [
        np.random.default_rng(i).normal(0, 1, s).astype("float32") for i, s in enumerate(shapes)
    ]


@pytest.mark.parametrize("size", [*range(1, 18), 40, 129, 600])
@pytest.mark.parametrize("layout", ["HWC", "CHW"])
@pytest.mark.parametrize("axis_names", ["C", "W", "HW"])
def test_every_size_at_every_width(backend_target, size, layout, axis_names):
    if axis_names == "C":
        sizes = [{"C": n, "H": 2 + i % 5, "W": 7 + i} for i, n in enumerate(WIDTHS)]
    else:
        sizes = [{"C": 3, "H": (2, 15, 16, 17, 33)[i % 5], "W": n} for i, n in enumerate(WIDTHS)]
    samples = unit_noise([[extents[axis] for axis in layout] for extents in sizes])
    for even_window in ("onnx", "torch")[: 2 - size % 2]:
        backend_target.check(
            "lrn",
            samples,
            layout,
            size=size,
            alpha=5,
            axis_names=axis_names,
            even_window=even_window,
        )


@pytest.mark.parametrize("axis_names", ["C", "H", "W", "HW", "WC", "HC", "HWC"])
@pytest.mark.parametrize("shape", [(5, 1400, 3), (3, 70, 67), (2, 3, 4100), (40, 37, 20)], ids=str)
def test_long_rows_and_many_channels(backend_target, shape, axis_names):
    backend_target.check("lrn", unit_noise([shape]), "HWC", size=6, alpha=9, axis_names=axis_names)


@pytest.mark.parametrize("layout, axis_names", [("FHWC", None), ("FCHW", "HW"), ("CDHW", "DHW")])
def test_sequences_and_volumes(backend_target, layout, axis_names):
    samples = unit_noise([(3, 7, 19, 6), (0, 2, 3, 4), (2, 9, 5, 23)])
    backend_target.check("lrn", samples, layout, size=3, alpha=4, axis_names=axis_names)


@pytest.mark.parametrize("output_type", TYPES)
@pytest.mark.parametrize("input_type", TYPES)
def test_every_pair_of_types(backend_target, input_type, output_type):
    samples = noise([(9, 11, 7), (20, 5, 3)], input_type)
    backend_target.check("lrn", samples, "HWC", alpha=1e-3, beta=0.5, dtype=TYPES[output_type])


@pytest.mark.parametrize("beta", [0, 0.1, 0.5, 0.75, 1, 1.9, 3, -0.5])
@pytest.mark.parametrize("magnitude", [1e-30, 1e-8, 1, 1e8, 1e30])
@pytest.mark.parametrize("k", [0, 2])
def test_exponents_and_magnitudes(backend_target, beta, magnitude, k):
    (sample,) = unit_noise([(6, 9, 11)])
    sample[sample < 0.3] = 0
    backend_target.check("lrn", [sample * np.float32(magnitude)], size=3, alpha=2, beta=beta, k=k)


def test_non_finite_values_spoil_only_their_windows(backend_target):
    (sample,) = unit_noise([(20, 30, 3)])
    sample[4, 29, 1], sample[15, 0, 2] = np.nan, np.inf
    (result,) = backend_target.check("lrn", [sample], "HWC", size=3, alpha=2, axis_names="HW")
    assert np.isnan(result).sum() == 3 * 2 + 1
