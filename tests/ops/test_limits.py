"""Sizes that overflow narrow indices and launch grids, long runs, and a shared GPU."""

import itertools
import resource
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from nvidia.dali import fn, types

import dali_norm as dn
from dali_norm.backends import BACKENDS
from folders import python
from harness import PerSample, Target, arrays, noise, source

MEGABYTE = 2**20
GPU = Target("plugin", "gpu")


def run_past_32_bits(target, operator, **keywords):
    """Runs on 2**31 + 2 bytes, half 0 and half 2, with as few copies as it can."""
    if target.backend == "python":
        pytest.skip("the reference would hold several float64 copies of 16 GB each")
    sample = np.repeat(np.uint8([0, 2]), 2**30 + 1)

    def graph():
        x = fn.external_source(lambda: [sample], no_copy=True)
        x = x.gpu() if target.device == "gpu" else x
        return getattr(dn, operator)(x, backend=target.backend_for("uint8", None), **keywords)

    return [batch.as_cpu() for batch in target.pipeline(graph, 1).run()]


@pytest.mark.huge
@pytest.mark.parametrize(
    ("dtype", "bits"), [(types.FLOAT16, "uint16"), (types.INT8, "int8")], ids=["tuned", "general"]
)
def test_normalizing_more_than_2_to_the_31_elements(backend_target, dtype, bits):
    (batch,) = run_past_32_bits(backend_target, "normalize", dtype=dtype)
    y = np.asarray(batch[0])
    assert y.shape == (2**31 + 2,)
    for half, expected in zip(y.reshape(2, -1), [-1, 1], strict=True):
        assert half[0] == expected
        assert half.view(bits).min() == half.view(bits).max()


@pytest.mark.huge
def test_statistics_of_more_than_2_to_the_31_elements(backend_target):
    for operator in "mean", "moments":
        for batch in run_past_32_bits(backend_target, operator):
            assert np.asarray(batch[0]).item() == pytest.approx(1, rel=2**-22)


@pytest.mark.parametrize("operator", ["normalize", "min_max", "moments", "lrn"])
@pytest.mark.parametrize(("shape", "axis"), [((65_537, 5), 1), ((5, 65_537), 0)], ids=str)
def test_65537_groups_in_a_sample(target, operator, shape, axis):
    keywords = {"alpha": 2} if operator == "lrn" else {}
    target.check(operator, noise([shape]), axes=[axis], **keywords)


@pytest.mark.parametrize("operator", ["instance_norm", "batch_norm"])
@pytest.mark.parametrize(("shape", "layout"), [((65_537, 2, 3), "CHW"), ((2, 3, 65_537), "HWC")])
def test_65537_channels(target, operator, shape, layout):
    gamma = np.linspace(1, 2, 65_537)
    target.check(operator, noise([shape], "uint8"), layout, gamma=gamma)


@pytest.mark.parametrize(
    ("operator", "keywords"),
    [
        ("normalize", {"axis_names": "HW", "output_layout": "CHW"}),
        ("normalize", {"axis_names": "HW", "batch": True}),
        ("normalize", {"mean": PerSample(np.arange(4096, dtype=np.float32)), "stddev": 3}),
        ("min_max", {"mask": "nonzero"}),
        ("moments", {"axis_names": "HW", "batch": True}),
        ("lrn", {"alpha": 2}),
    ],
    ids=["normalize", "pooled", "own means", "min_max", "pooled moments", "lrn"],
)
def test_a_batch_of_4096(target, operator, keywords):
    shapes = [(1 + index % 5, 1 + index % 7, 3) for index in range(4096)]
    target.check(operator, noise(shapes, "uint8"), "HWC", **keywords)


def every_kernel(x, backend="plugin"):
    return (
        dn.normalize(x, axis_names="HW", output_layout="CHW", dtype=types.FLOAT16, backend=backend),
        dn.normalize(x, axis_names="HC", dtype=types.INT8, scale=30, backend=backend),
        dn.min_max(x, mask="nonzero", backend=backend),
        dn.batch_norm(x, backend=backend),
        dn.lrn(x, alpha=2, backend=backend),
        *dn.moments(x, axis_names="HW", backend=backend),
    )


def changing_shapes(target, operators=every_kernel):
    rng = np.random.default_rng(0)
    image = rng.integers(0, 256, (40, 40, 3), dtype=np.uint8)
    # The largest batch comes first, so that DALI's own buffers have no reason to grow later.
    drawn = (rng.integers(1, 41, (rng.integers(1, 5), 2)) for _ in itertools.count())
    shapes = itertools.chain([[(40, 40)] * 4] * 4, drawn)

    def graph():
        x = fn.external_source(
            lambda: [image[:h, :w].copy() for h, w in next(shapes)], layout="HWC"
        )
        x = x.gpu() if target.device == "gpu" else x
        return operators(x, target.backend_for("uint8", "HWC"))

    return target.pipeline(graph, 4)


def growth(pipeline, bytes_in_use, iterations):
    def in_use_after(count):
        for _ in range(count):
            outputs = pipeline.run()
        assert np.isfinite(arrays(outputs[0])[0]).all()
        return bytes_in_use()

    warm = in_use_after(iterations // 5)
    return in_use_after(iterations) - warm


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@pytest.mark.parametrize("backend", BACKENDS)
def test_host_memory_stays_flat(backend):
    iterations = 10_000 if backend == "plugin" else 400
    assert growth(changing_shapes(Target(backend)), resident_bytes, iterations) < 4 * MEGABYTE


def as_many_stock_operators(x, backend):
    return tuple(fn.normalize(x, shift=float(shift)) for shift in range(7))


@pytest.mark.gpu
def test_host_memory_grows_no_more_than_under_stock_on_the_gpu():
    """DALI itself keeps CUDA events and more from each run and output, whatever the operators are.

    A second pipeline reuses what the first has left, so each gets a process of its own.
    """
    program = """if True:
        import sys
        sys.path += ["tests/ops", "tests/support"]
        from test_limits import *
        print(growth(changing_shapes(GPU, globals()[sys.argv[1]]), resident_bytes, 10_000))
    """
    ours, stock = (
        int(python("-c", program, operators.__name__))
        for operators in (every_kernel, as_many_stock_operators)
    )
    assert ours - stock < 4 * MEGABYTE


@pytest.mark.gpu
@pytest.mark.alone
def test_gpu_memory_stays_flat():

    def device_bytes():
        free, total = torch.cuda.mem_get_info()
        return total - free

    device_bytes()  # starts PyTorch's use of CUDA, which takes memory of its own
    assert growth(changing_shapes(GPU), device_bytes, 10_000) <= 0


@pytest.mark.gpu
@pytest.mark.parametrize(
    "shapes",
    [
        [(224, 224, 3)] * 32,
        # Too large for a cluster, so blocks wait for each other.
        [(700 + 60 * index, 1500 - 53 * index, 3) for index in range(11)],
        [(2160, 3840, 3)],  # they would fill an idle GPU
    ],
    ids=["uniform", "large ragged", "one huge"],
)
def test_a_busy_gpu_changes_no_bit(shapes):
    samples = noise(shapes, "uint8")
    pipelines = [
        GPU.pipeline(lambda: every_kernel(source(samples, "HWC", "gpu")), len(samples), threads)
        for threads in (2, 1, 3)
    ]

    def bits(pipeline):
        return [y.tobytes() for batch in pipeline.run() for y in arrays(batch)]

    alone = bits(pipelines.pop(0))
    busy, done = threading.Event(), threading.Event()

    def train():
        with torch.cuda.stream(torch.cuda.Stream()):
            weights = torch.randn(4096, 4096, device="cuda")
            while not done.is_set():
                for _ in range(20):
                    weights = torch.tanh(weights @ weights)
                busy.set()
                torch.cuda.current_stream().synchronize()

    def repeats(pipeline):
        return [bits(pipeline) == alone for _ in range(10)]

    with ThreadPoolExecutor(3) as pool:
        training = pool.submit(train)
        training.add_done_callback(lambda _: busy.set())
        try:
            busy.wait()
            same = list(pool.map(repeats, pipelines))
        finally:
            done.set()
        training.result()
    assert same == [[True] * 10] * 2
