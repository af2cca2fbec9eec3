"""The choice of GPU path, which needs no GPU; and sizes on both sides of each of its thresholds."""

import itertools
import json
import os
import subprocess
from pathlib import Path

import pytest

from harness import Target, noise

SOURCES = Path(__file__).parents[1] / "plugin_src"
# Multiprocessors, shared memory of each, L2, largest cluster.
H100 = (132, 228 << 10, 50 << 20, 8)
A100 = (108, 164 << 10, 40 << 20, 1)
T4 = (40, 64 << 10, 4 << 20, 1)


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    program = tmp_path_factory.mktemp("plan") / "describe_plan"
    files = (
        Path(__file__).with_name("describe_plan.cc"),
        SOURCES / "gpu/plan.cc",
        SOURCES / "core/slabs.cc",
    )
    subprocess.run(
        [os.environ.get("CXX", "c++"), "-std=c++20", "-I", SOURCES, *files, "-o", program],
        check=True,
    )

    def describe(device, samples, pixels, channels=3, size=1):
        numbers = map(str, (samples, pixels, channels, size, *device))
        return json.loads(subprocess.check_output([program, *numbers]))

    return describe


@pytest.mark.parametrize(
    "device, samples, pixels, channels, path",
    [
        (H100, 256, 224 * 224, 3, "one_read"),
        (H100, 64, 1000 * 1000, 3, "chained"),
        (H100, 1, 2160 * 3840, 3, "two_pass"),
        (H100, 1, 500 * 500, 3, "two_pass"),  # it would fit, but on only eight multiprocessors
        (H100, 8, 64 * 64, 256, "two_pass"),
        (H100, 8, 64 * 64, 257, "general"),
        (A100, 256, 128 * 128, 3, "one_read"),
        (A100, 256, 224 * 224, 3, "chained"),
        (T4, 256, 64 * 64, 3, "one_read"),
        (T4, 256, 224 * 224, 3, "chained"),
    ],
)
def test_the_path_suits_the_device(plan, device, samples, pixels, channels, path):
    assert plan(device, samples, pixels, channels)["path"] == path


@pytest.mark.parametrize("device", [H100, A100, T4], ids=["H100", "A100", "T4"])
def test_every_plan_is_within_the_device(plan, device):
    for samples, pixels, channels, size in itertools.product(
        (1, 300), (2, 999, 50_000, 270_000, 9_000_000), (1, 3, 17, 255, 256), (1, 4)
    ):
        chosen = plan(device, samples, pixels, channels, size)
        assert chosen["cluster"] <= device[3]
        assert channels <= chosen["threads"] <= 512 and chosen["threads"] % 32 == 0
        assert min(chosen["tile_pixels"], pixels) * channels * size <= chosen["tile_bytes"]
        # A block's other shared memory is largest with many channels: 29 KB.
        assert chosen["tile_bytes"] + (30 << 10) <= device[1]
        assert not chosen["cluster"] or chosen["cluster"] * chosen["tile_pixels"] >= pixels


def test_a_chain_applies_each_slab_once_after_reducing_it(plan):
    chain = [tuple(link) for link in plan(H100, 64, 1000 * 1000)["chain"]]
    assert sorted(chain) == [(sample, applies) for sample in range(64) for applies in (0, 1)]
    assert all(0 < chain.index((sample, 1)) - chain.index((sample, 0)) < 8 for sample in range(64))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "samples, dtype, size", [(1, "uint8", 1), (10, "uint8", 1), (10, "float32", 4)]
)
def test_both_sides_of_each_threshold(plan, samples, dtype, size):
    def choice(pixels):
        chosen = plan(H100, samples, pixels, 3, size)
        return chosen["path"], chosen["cluster"]

    def thresholds(low, high):
        if choice(low) == choice(high):
            return []
        middle = (low + high) // 2
        return [high] if middle == low else thresholds(low, middle) + thresholds(middle, high)

    found = thresholds(2, 1_000_000 // size)
    assert len(found) >= 4
    for pixels in (edge + side for edge in found for side in (-1, 0)):
        Target("plugin", "gpu").check("normalize", noise([(pixels, 3)] * samples, dtype), axes=0)
