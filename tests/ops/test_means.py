"""`mean` and `moments` on every backend, against the reference."""

import numpy as np
import pytest

import dali_norm as dn
from harness import TYPES, OnHost, PerSample, arrays, assert_matches, noise, source

RAGGED = [(37, 53, 3), (1, 1, 3), (0, 5, 3), (130, 171, 3)]


def weights(shapes, dtype="float32", form=PerSample):
    rng = np.random.default_rng(1)
    return form([(rng.uniform(0, 9, s) * (rng.random(s) < 0.7)).astype(dtype) for s in shapes])


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("batch", [False, True])
def test_every_type(target, dtype, batch):
    for shapes in RAGGED, RAGGED[::3]:
        target.check("mean", noise(shapes, dtype), "HWC", axis_names="HW", batch=batch)
        target.check("moments", noise(shapes, dtype), "HWC", axis_names="HW", batch=batch, ddof=1)


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_every_subset_of_axes(target, batch, weighted):
    shape = (3, 17, 6, 35)
    for mask in range(1, 16):
        shapes = [shape, tuple(n + 3 * (mask >> axis & 1) for axis, n in enumerate(shape)), shape]
        keywords = {"weights": weights(shapes)} if weighted else {}
        target.check("moments", noise(shapes), "FHWC", axis_mask=mask, batch=batch, **keywords)


@pytest.mark.parametrize("dtype", [*TYPES, "bool"])
@pytest.mark.parametrize("layout", ["HWC", "CHW", None])
def test_weights_of_another_shape_and_type(target, dtype, layout):
    shapes = [(3, 41, 29), (3, 8, 70)] if layout == "CHW" else [(41, 29, 3), (8, 70, 3)]
    axes = (1, 2) if layout == "CHW" else (0, 1)
    for cut in (
        lambda s: [s[axis] for axis in axes],
        lambda s: (s[0], 1, 1),
        lambda s: (1, s[1], s[2]),
    ):
        own = weights(map(cut, shapes), dtype, OnHost if layout is None else PerSample)
        target.check("moments", noise(shapes, "int16"), layout, axes=axes, weights=own)


def test_a_nearly_weightless_outlier(target):
    sample, own = noise([(5000,)])[0], np.ones(5000, "float32")
    sample[0], own[0] = 1e15, 1e-35
    target.check("moments", [sample], weights=PerSample([own]))


def test_a_long_sum_of_ones(target):
    (result,) = target.run("mean", [np.ones((2**25, 2), np.float32)], axes=0)
    assert result.tolist() == [1, 1]


def test_a_long_weighted_sum_does_not_drift(backend_target):
    sample = np.linspace(1000, 1001, 2**25, dtype=np.float32).reshape(-1, 1024)
    backend_target.check("mean", [sample], weights=weights([(1, 1024)], "uint8"))


@pytest.mark.parametrize(
    "operator, keywords, layout, shape",
    [
        ("mean", {"axis_names": "HW"}, "FC", (2, 3)),
        ("mean", {"axes": [-1, 0]}, "HW", (4, 5)),
        ("mean", {"axis_mask": 2}, "FWC", (2, 5, 3)),
        ("mean", {"axis_mask": 15}, "", ()),
        ("mean", {}, "", ()),
        ("mean", {"axes": 1, "keep_dims": True}, "FHWC", (2, 1, 5, 3)),
        ("moments", {"axis_names": "HW"}, "FHWC", (2, 1, 1, 3)),
    ],
)
def test_output_layout(backend_target, operator, keywords, layout, shape):
    for output in backend_target.outputs(operator, noise([(2, 4, 5, 3)]), "FHWC", **keywords):
        assert (output.layout(), output.shape()) == (layout, [shape])


def test_no_groups_gives_an_empty_result(backend_target):
    results = backend_target.check("mean", noise([(4, 0), (0, 2), (3, 2)]), axes=0)
    assert [result.shape for result in results] == [(0,), (2,), (2,)]


def test_moments_feed_normalize_and_undo_it(backend_target):
    images = noise([(37, 53, 3), (64, 48, 3)], "uint8")

    def graph():
        x = source(images, "HWC", backend_target.device)
        backend = backend_target.backend_for("uint8", "HWC")
        mean, stddev = dn.moments(x, axis_names="HW", backend=backend)
        assert mean.device == stddev.device == backend_target.device
        y = dn.normalize(x, mean=mean, stddev=stddev, backend=backend)
        return y, y * stddev + mean

    normalized, restored = map(arrays, backend_target.pipeline(graph, len(images)).run())
    assert_matches(normalized, dn.reference.normalize(images, axes=(0, 1)))
    assert_matches(restored, images, scale=10)
