"""The choice of GPU path, which needs no GPU; and sizes on both sides of each of its thresholds."""

import itertools
import json
import os
import subprocess
from pathlib import Path

import pytest

from harness import Target, noise

SOURCES = Path(__file__).parents[2] / "plugin_src"
# Multiprocessors, shared memory of each, L2, largest cluster.
H100 = (132, 228 << 10, 50 << 20, 8)
A100 = (108, 164 << 10, 40 << 20, 1)
T4 = (40, 64 << 10, 4 << 20, 1)


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    program = tmp_path_factory.mktemp("plan") / "describe_plan"
    files = (
        Path(__file__).with_name("describe_plan.cc"),
        SOURCES / "gpu/slab/plan.cc",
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
        (H100, 1, 2160 * 3840, 3, "chained"),
        (H100, 1, 500 * 500, 3, "chained"),  # a cluster would use only eight multiprocessors
        (H100, 1, 4320 * 7680, 3, "two_pass"),  # far more than the chip holds
        (H100, 1, 500 * 500, 64, "two_pass"),  # too many partials for each block to merge
        (H100, 8, 64 * 64, 256, "two_pass"),
        (H100, 8, 64 * 64, 257, "general"),
        (A100, 256, 128 * 128, 3, "one_read"),
        (A100, 256, 224 * 224, 3, "chained"),
        (T4, 256, 64 * 64, 3, "one_read"),
        (T4, 256, 224 * 224, 3, "chained"),
        (T4, 8, 2160 * 3840, 3, "two_pass"),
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
        assert chosen["shared_bytes"] <= min(device[1], 128 << 10)
        assert not chosen["cluster"] or chosen["cluster"] * chosen["tile_pixels"] >= pixels


def test_the_forced_chain_has_more_tiles_than_can_be_resident(plan):
    """As tests/gpu/test_gpu_kernels.py relies on. A multiprocessor holds at most 2,048 threads."""
    chosen = plan((16 * H100[0], *H100[1:3], 0), 1, 1300 * 1301)
    assert chosen["path"] == "chained"
    assert 1300 * 1301 / chosen["tile_pixels"] > H100[0] * (2048 // chosen["threads"])


@pytest.mark.gpu
@pytest.mark.parametrize(
    "samples, dtype, size, largest",
    [
        (1, "uint8", 1, 1_000_000),
        (10, "uint8", 1, 1_000_000),
        (10, "float32", 4, 250_000),
        (1, "float32", 4, 5_000_000),
    ],
)
def test_both_sides_of_each_threshold(plan, samples, dtype, size, largest):
    def choice(pixels):
        chosen = plan(H100, samples, pixels, 3, size)
        return chosen["path"], chosen["cluster"]

    def thresholds(low, high):
        if choice(low) == choice(high):
            return []
        middle = (low + high) // 2
        return [high] if middle == low else thresholds(low, middle) + thresholds(middle, high)

    found = thresholds(2, largest)
    assert len(found) >= 4
    for pixels in (edge + side for edge in found for side in (-1, 0)):
        Target("plugin", "gpu").check("normalize", noise([(pixels, 3)] * samples, dtype), axes=0)
