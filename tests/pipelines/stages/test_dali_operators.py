"""DALI's own operators that samples pass through, at sizes past which it splits its work."""

import numpy as np
import pytest
from nvidia.dali import fn, math, types

from dali_norm import _dali
from folders import assert_same, encoded, noise, npy, photo
from harness import Target, arrays, source

SHAPES = {
    "HWC": (480, 640, 3),
    "CHW": (3, 480, 640),
    "HW": (1500, 1100),
    "CDHW": (4, 128, 128, 128),
}


def merged(x):
    flags = source([np.array(True), np.array(False)])
    return _dali.merge(*_dali.split(x, flags), flags)


def padded_window(x, layout):
    axes = [layout.index(axis) for axis in "HW"]
    pad = {"out_of_bounds_policy": "pad", "fill_values": 7}
    return fn.slice(x, start=[-3, 5], shape=[120, 200], axes=axes, **pad)


def true_window(x, layout):
    x = np.moveaxis(x, [layout.index(axis) for axis in "HW"], [0, 1])
    y = np.full((120, 200, *x.shape[2:]), 7, x.dtype)
    y[3:, : x.shape[1] - 5] = x[:117, 5:205]
    return np.moveaxis(y, [0, 1], [layout.index(axis) for axis in "HW"])


# Each as DALI does it and as NumPy does, given the layout.
ON_ANY_LAYOUT = {
    "cast": (lambda x, _: fn.cast(x, dtype=types.INT64), lambda x, _: np.rint(x).astype("i8")),
    "slice": (padded_window, true_window),
    "split and merge": (lambda x, _: merged(x), lambda x, _: x),
    "reshape": (lambda x, _: fn.reshape(x, shape=[-1, 4]), lambda x, _: x.reshape(-1, 4)),
    "reinterpret": (
        lambda x, _: fn.reinterpret(x, dtype=types.UINT8, shape=[-1]),
        lambda x, _: x.view("u1").ravel(),
    ),
    "expand_dims": (lambda x, _: fn.expand_dims(x, axes=[0]), lambda x, _: x[None]),
    "stack": (lambda x, _: fn.stack(x, x), lambda x, _: np.stack([x, x])),
    "arithmetic": (
        lambda x, _: math.floor(x + 0.5) + (x > 99) * 255.0,
        lambda x, _: np.floor(x.astype("f4") + 0.5) + (x > 99) * np.float32(255),
    ),
}


def outputs(operation, samples, layout, device):
    def graph():
        return operation(source(samples, layout, device))

    return arrays(Target("plugin", device).pipeline(graph, len(samples), num_threads=4).run()[0])


def assert_agree(ours, theirs, samples, layout, device):
    for y, x in zip(outputs(ours, samples, layout, device), samples, strict=True):
        assert_same(y, theirs(x))


def batch(layout, dtype):
    """The floats are odd quarters, so that no rounding is a tie."""
    samples = [noise(*SHAPES[layout], seed=seed) for seed in range(2)]
    return [x.astype(dtype) + 0.25 if dtype == "f4" else x.astype(dtype) for x in samples]


@pytest.mark.parametrize(("layout", "dtype"), [("HWC", "u1"), ("HW", "i4"), ("CDHW", "f4")])
@pytest.mark.parametrize("name", ON_ANY_LAYOUT)
def test_an_operator(name, layout, dtype, device):
    ours, theirs = ON_ANY_LAYOUT[name]
    samples = batch(layout, dtype)
    assert_agree(lambda x: ours(x, layout), lambda x: theirs(x, layout), samples, layout, device)


@pytest.mark.parametrize("dtype", ["u1", "u2", "i4", "f4"])
@pytest.mark.parametrize(
    ("layout", "keyword", "axis"), [("HWC", "horizontal", 1), ("CHW", "vertical", 1)]
)
def test_flip_on_the_cpu(layout, keyword, axis, dtype):
    flags = {"horizontal": 0, keyword: 1}
    samples = batch(layout, dtype)
    assert_agree(lambda x: fn.flip(x, **flags), lambda x: np.flip(x, axis), samples, layout, "cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("layout", SHAPES)
def test_a_negative_step_on_the_gpu(layout):
    for axis in range(len(layout)):
        index = (*[slice(None)] * axis, slice(None, None, -1))
        assert_agree(lambda x: x[index], lambda x: x[index], batch(layout, "f4"), layout, "gpu")  # noqa: B023


def test_coord_transform(device):
    assert_agree(
        lambda x: fn.coord_transform(x, M=[1.0, 2.0, 4.0]),
        lambda x: x @ np.float32([[1], [2], [4]]),
        batch("HWC", "u1"), "HWC", device,
    )  # fmt: skip


def test_the_readers_and_decoders(tmp_path):
    pixels, volume = np.array(photo(2048, 1024)), noise(*SHAPES["CDHW"], dtype="f4")
    for decoder, content, expected in (
        (fn.decoders.image, encoded(pixels, compress_level=1), pixels),
        (fn.decoders.numpy, npy(volume), volume),
    ):
        (tmp_path / "file").write_bytes(content)
        name = np.frombuffer(bytes(tmp_path / "file"), np.uint8)
        (values,) = outputs(lambda x: decoder(fn.io.file.read(x)), [name], None, "cpu")  # noqa: B023
        assert_same(values, expected)
