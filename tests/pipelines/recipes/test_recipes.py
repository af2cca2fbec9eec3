import contextlib
import warnings

import dali_norm.pipelines as dp
import numpy as np
import pytest
from PIL import Image
from torchvision import transforms

from folders import PHOTOS, assert_refused, cli, encoded, noise, npy, photo, tiff, write

IMAGENET = {"mean": [0.485, 0.456, 0.406], "stddev": [0.229, 0.224, 0.225]}
ODD_SIZES = [(1, 1), (2, 41), (33, 9), (35, 36), (37, 34), (38, 39), (500, 301)]


@pytest.fixture(scope="module")
def odd_sizes(tmp_path_factory):
    rng = np.random.default_rng(0)
    files = {f"{h}x{w}.png": encoded(rng.integers(0, 256, (h, w, 3), "u1")) for h, w in ODD_SIZES}
    return write(tmp_path_factory.mktemp("sizes"), files)


@pytest.mark.parametrize(
    "recipe",
    [
        dp.train(32),
        dp.validation(32),
        dp.default((7, 90)),
        dp.Recipe(dp.Decode(), dp.CenterCrop(36)),
    ],
    ids=repr,
)
def test_noise_of_odd_sizes(odd_sizes, recipe, device):
    dp.check(odd_sizes, recipe, device=device).assert_ok()


def test_sizes_and_crops_are_torchvision_s(odd_sizes):
    for path, ours in dp.Recipe(dp.Decode(), dp.CenterCrop(36)).run(odd_sizes):
        np.testing.assert_array_equal(ours, transforms.CenterCrop(36)(Image.open(path)))
    for path, ours in dp.Recipe(dp.Decode(), dp.Resize(20)).run(odd_sizes):
        np.testing.assert_array_equal(ours, transforms.Resize(20)(Image.open(path)))


def test_validation_is_torchvision_s():
    steps = transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()
    theirs = transforms.Compose([*steps, transforms.Normalize(*IMAGENET.values())])
    for path, ours in dp.validation().run(PHOTOS, device="cpu"):
        expected = theirs(Image.open(path).convert("RGB")).numpy()
        np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize("backend", ["plugin", "numba"])
@pytest.mark.parametrize("is_tall", [True, False])
def test_a_very_thin_image_goes_through_validation(tmp_path, is_tall, backend):
    line = (np.arange(60_000) * 97 % 256).astype(np.uint8)[:, None]
    write(tmp_path, {"thin.png": encoded(line if is_tall else line.T)})
    ((_, ours),) = dp.validation().run(tmp_path, backend=backend)
    resized = np.array(Image.fromarray(line).resize((1, 15_360_000), Image.Resampling.BILINEAR))
    middle = resized[7_680_000 - 112 :][:224].repeat(224, axis=1) / 255
    expected = ((middle if is_tall else middle.T) - IMAGENET["mean"][0]) / IMAGENET["stddev"][0]
    assert ours.shape == (3, 224, 224)
    np.testing.assert_allclose(ours[0], expected, rtol=0, atol=1e-5, equal_nan=False)


def test_a_thin_image_is_not_resized_whole(tmp_path, device):
    write(tmp_path, {"thin.png": encoded(np.zeros((1, 60_000), np.uint8))})
    with pytest.raises(ValueError, match=r"over 100,000,000 pixels.*thin\.png"):
        list(dp.Recipe(dp.Decode(), dp.Resize(256)).run(tmp_path, device=device))


def test_training_flips_about_half(tmp_path, device):
    ramp = encoded(np.tile(np.arange(0, 250, 5, dtype=np.uint8), (50, 1)))
    write(tmp_path, {f"{n}.png": ramp for n in range(64)})
    outputs = [x for _, x in dp.train(8).run(tmp_path, device=device)]
    assert 16 < sum(x[0, 0, 0] > x[0, 0, -1] for x in outputs) < 48
    assert len({x.tobytes() for x in outputs}) > 50


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_presets_follow_the_data_s_scale(tmp_path, dtype):
    write(tmp_path, {"white.png": encoded(np.full((4, 4), np.iinfo(dtype).max, dtype))})
    ((_, output),) = dp.default(None, statistics="imagenet").run(tmp_path)
    expected = (1 - np.array(IMAGENET["mean"])) / IMAGENET["stddev"]
    np.testing.assert_allclose(output[:, 0, 0], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        (dp.min_max(None), [0, 0.5, 1, 0.75]),
        (dp.min_max(None, mask="nonzero", low=-1, high=3), [-1, -1, 3, 1]),
        (dp.Recipe(dp.Decode(), dp.Normalize(mask="nonzero")), [0, -(1.5**0.5), 1.5**0.5, 0]),
        (dp.Recipe(dp.Decode(), dp.Normalize(mask="nonzero", min_stddev=20)), [0, -0.5, 0.5, 0]),
    ],
    ids=["min_max", "masked min_max", "nonzero", "min_stddev"],
)
def test_ranges_masks_and_least_stddevs(tmp_path, recipe, expected, device):
    write(tmp_path, {"a.png": encoded(np.uint8([[0, 20, 40, 30]]))})
    dp.check(tmp_path, recipe, device=device).assert_ok()
    ((_, output),) = recipe.run(tmp_path, device=device)
    first_channel = output[0, 0] if output.shape[0] == 3 else output[0, :, 0]
    np.testing.assert_allclose(first_channel, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("keywords", "q", "axes"),
    [
        ({}, (1, 99), (0, 1)),
        ({"percentiles": (5, 80), "clip": False, "axes": [0, 1, 2]}, (5, 80), None),
    ],
)
def test_percentiles(tmp_path, keywords, q, axes, device):
    bands = noise(30, 41, 5, dtype="u2") >> np.arange(5, dtype="u2")
    write(tmp_path, {"a.tif": tiff(bands, photometric="minisblack", planarconfig="contig")})
    report = dp.check(tmp_path, dp.percentiles(**keywords), device=device)
    report.assert_ok()
    assert_refused(cli("check", tmp_path), "The percentiles pipeline reads bands")
    low, high = np.percentile(bands, q, axes)
    expected = ((bands - low) / (high - low)).transpose(2, 0, 1)
    expected = expected if keywords else expected.clip(0, 1)
    np.testing.assert_allclose(report.stages[-1].output, expected, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize("backend", ["plugin", "python"])
@pytest.mark.parametrize("before", [dp.Resize(8), dp.RandomFlip()], ids=lambda stage: stage.name)
@pytest.mark.parametrize(
    ("keywords", "is_refused"),
    [
        (IMAGENET, True),
        ({"mean": 0.5, "stddev": 0.25}, True),
        ({"mean": 128, "stddev": 0.5}, False),
        (IMAGENET | {"unit_scale_warning": False}, False),
    ],
)
def test_unit_scale_statistics_on_bytes(tmp_path, before, keywords, is_refused, backend, capfd):
    write(tmp_path, {"a.png": encoded(photo())})
    recipe = dp.Recipe(dp.Decode(), before, dp.Normalize(**keywords))
    refusal = pytest.raises(ValueError, match="the data is uint8 on the 0-255 scale")
    with warnings.catch_warnings(), refusal if is_refused else contextlib.nullcontext():
        warnings.simplefilter("error", UserWarning)
        dp.check(tmp_path, recipe, device="cpu", backend=backend).assert_ok()
    assert "0-1 scale" not in "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dp.check(PHOTOS, dp.Recipe(dp.Normalize())), "bytes of a file; expected Decode"),
        (lambda: dp.check(PHOTOS, dp.Recipe(dp.Resize(8))), "bytes of a file; expected Decode"),
        (lambda: dp.check(PHOTOS, dp.Recipe(dp.Decode(), dp.Decode())), "only one decoder"),
        (lambda: dp.check([PHOTOS]), "`data` is a list; expected one path"),
        (lambda: dp.augment(PHOTOS, ["out"]), "`out` is a list; expected one path"),
        (lambda: dp.Normalize(scale=None), "`scale` of stage normalize is None"),
        (lambda: dp.instance_norm(gamma=None), "`gamma` of stage instance_norm is None"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_preset_is_refused_on_data_without_a_scale():
    with pytest.raises(ValueError, match="no known value range"):
        dp.check(PHOTOS, dp.Recipe(dp.Decode(), dp.LRN(), dp.Normalize("imagenet")))


@pytest.mark.parametrize(
    ("shape", "dtypes"),
    [((5, 6, 7), ["i2", "i2"]), ((2, 5, 6, 7), ["f4", "f8"]), ((5, 6, 7), ["f2", ">f2"])],
)
@pytest.mark.parametrize("order", "CF")
def test_volumes(tmp_path, shape, dtypes, order, device):
    rng = np.random.default_rng(0)
    first, second = (rng.normal(900, 50, shape).astype(dtype) for dtype in dtypes)
    files = {
        "a.npy": npy(first), "b.NPY": npy(second[..., 1:].copy(order)),
        "half.npy": npy(first)[:200], "text.npy": b"text", "complex.npy": npy(first + 1j),
        "empty.npy": npy(first[:0]),
    }  # fmt: skip
    folder = dp.Folder(write(tmp_path, files), kind="arrays", strict=False)
    assert (len(folder), len(folder.skipped)) == (2, 4)
    dp.check(folder, "volumes", device=device).assert_ok()
    for _, volume in dp.volumes().run(folder, device=device):
        np.testing.assert_allclose(volume.mean(axis=(-3, -2, -1)), 0, atol=1e-5)
        np.testing.assert_allclose(volume.std(axis=(-3, -2, -1)), 1, atol=1e-5)


def test_volumes_on_the_command_line(tmp_path):
    folder = write(tmp_path / "in", {"a.npy": npy(np.arange(60.0).reshape(3, 4, 5))})
    for backend in "plugin", "numba", "python":
        options = "--pipeline", "volumes", "--backend", backend, "--plot", tmp_path / "plot.png"
        assert cli("check", folder, *options).exit_code == 0
    assert_refused(cli("check", folder), "volumes pipeline")
    write(folder, {"b.npy": npy(np.ones((2, 2)))})
    assert_refused(cli("check", folder, "--pipeline", "volumes"), "a.npy has 3", "b.npy has 2")


def test_a_preset_after_min_max(tmp_path, device):
    x, preset = noise(20, 30, 3) // 3 + 50, dp.PRESETS["imagenet"]
    recipe = dp.Recipe(dp.Decode(), dp.MinMax(), dp.Normalize("imagenet"))
    ((_, y),) = recipe.run(write(tmp_path, {"a.png": encoded(x)}), device=device)
    np.testing.assert_allclose(
        y, ((x - x.min()) / np.ptp(x) - preset.mean) / preset.stddev, atol=1e-5
    )
