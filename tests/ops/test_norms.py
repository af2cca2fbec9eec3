"""`instance_norm` and `batch_norm` on every backend, against the reference."""

import itertools

import numpy as np
import pytest
from nvidia.dali import types

from harness import TYPES, PerSample, noise

OPERATORS = ["instance_norm", "batch_norm"]


def shapes(layout, channels, *sizes):
    return [[{"C": channels, **size}[axis] for axis in layout] for size in sizes]


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize(
    "layout", ["HWC", "CHW", "FHWC", "FCHW", "CFHW", "DHWC", "CDHW", "WC", "HW"]
)
def test_images_sequences_and_volumes(target, operator, layout):
    sizes = {"F": 2, "D": 4, "H": 23, "W": 31}, {"F": 3, "D": 6, "H": 29, "W": 19}
    gamma = np.linspace(1, 3, 5) if "C" in layout else 2
    target.check(operator, noise(shapes(layout, 5, *sizes)), layout, gamma=gamma, beta=-1)


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("dtype", TYPES)
def test_every_type(target, operator, dtype):
    samples = noise([(17, 23, 3), (0, 4, 3), (31, 9, 3)], dtype)
    target.check(
        operator, samples, "HWC", gamma=30, beta=60, dtype=TYPES[dtype], output_layout="CHW"
    )


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_float16_is_summed_wide(target, layout):
    (shape,) = shapes(layout, 3, {"H": 512, "W": 512})
    images = [
        np.random.default_rng(seed).uniform(300, 900, shape).astype("float16") for seed in (0, 1)
    ]
    target.check("instance_norm", images, layout, dtype=types.FLOAT16)


def test_per_sample_gamma_and_beta(target):
    gamma, beta = PerSample([[1.0, 2.0], [3.0, 4.0]]), PerSample([5.0, 6.0])
    target.check("instance_norm", noise([(9, 8, 2), (5, 6, 2)]), "HWC", gamma=gamma, beta=beta)


@pytest.mark.parametrize("channels", [*range(1, 18), 129, 255, 1001])
@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_batch_norm_needs_no_padding(target, channels, layout):
    rng = np.random.default_rng(channels)
    # With an odd channel count, these 16 samples start at every offset from a 16-byte boundary.
    size = {"H": 23, "W": 25} if channels < 18 else {"H": 3, "W": 5}
    samples = noise(shapes(layout, channels, *[size] * 16), "uint8")
    statistics = {
        "mean": rng.uniform(90, 160, channels),
        "variance": rng.uniform(50, 900, channels),
    }
    gammas = {}, {"gamma": rng.uniform(1, 4, channels)}
    betas = {}, {"beta": rng.uniform(1, 2, channels)}
    activations = None, "relu", "relu6", (-0.5, 1.5)
    for index, (gamma, beta, activation) in enumerate(
        itertools.product(gammas, betas, activations)
    ):
        supplied = statistics if (index + index // 4) % 2 else {}
        target.check(
            "batch_norm", samples, layout, activation=activation, **supplied, **gamma, **beta
        )
