"""The choice of GPU path, which needs no GPU; and sizes on both sides of each of its thresholds."""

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
DEVICES = {
    "T4": T4,
    "A100": A100,
    "RTX 3090": (82, 100 << 10, 6 << 20, 1),
    "Orin": (16, 164 << 10, 4 << 20, 1),
    "L4": (58, 100 << 10, 48 << 20, 1),
    "H100": H100,
    "a seventh of an H100": (16, 228 << 10, 6 << 20, 8),
    "B200": (148, 228 << 10, 126 << 20, 8),
    "RTX 5090": (170, 100 << 10, 96 << 20, 8),
    "GB10": (48, 100 << 10, 24 << 20, 8),
    "more shared memory than any": (148, 400 << 10, 126 << 20, 8),
}


def compiled(name, folder, *planners):
    sources = [Path(__file__).with_name(f"{name}.cc")]
    sources += [SOURCES / "core/slabs.cc", SOURCES / "gpu/box/view.cc"]
    sources += [SOURCES / "gpu" / planner / "plan.cc" for planner in planners]
    compiler = [os.environ.get("CXX", "c++"), "-std=c++20", "-O1", "-I", SOURCES]
    subprocess.run([*compiler, *sources, "-o", folder / name], check=True)
    return folder / name


@pytest.fixture(scope="module")
def check_plans(tmp_path_factory):
    return compiled(
        "check_plans", tmp_path_factory.mktemp("plans"), "slab", "team", "box", "select"
    )


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    program = compiled("describe_plan", tmp_path_factory.mktemp("plan"), "slab")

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
        (H100, 8, 64 * 64, 129, "boxes"),
        (H100, 4096, 32 * 32, 3, "boxes"),  # a block would spend its time starting
        (T4, 32, 56 * 56, 240, "boxes"),
        (A100, 256, 128 * 128, 3, "one_read"),
        (A100, 256, 224 * 224, 3, "chained"),
        (T4, 256, 64 * 64, 3, "one_read"),
        (T4, 256, 224 * 224, 3, "chained"),
        (T4, 8, 2160 * 3840, 3, "two_pass"),
    ],
)
def test_the_path_suits_the_device(plan, device, samples, pixels, channels, path):
    assert plan(device, samples, pixels, channels)["path"] == path


@pytest.mark.parametrize("device", DEVICES)
def test_every_plan_is_within_the_device(check_plans, device):
    done = subprocess.run([check_plans, *map(str, DEVICES[device])], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert min(map(int, done.stdout.split())) > 5000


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
