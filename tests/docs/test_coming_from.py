"""Runs the calls in docs/coming-from.md, as the page spells them, against each library."""

import functools
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from nvidia.dali import fn
from torchvision import transforms

import dali_norm as dn
from harness import PerSample, arrays, assert_matches, noise, source
from judges import run_onnx, run_stock

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "coming-from.md").read_text()
CALLS = {
    name.replace("`", ""): call
    for name, call in re.findall(r"^\| (.+?) \| `(dn\.\w+\(x.*?\))` \|", PAGE, re.MULTILINE)
}
TESTED = set()

IMAGES = noise([(11, 14, 3), (17, 9, 3)], "uint8")
MAPS = np.random.default_rng(0).normal(1, 3, (2, 7, 4, 5)).astype(np.float32)
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
LRN_NUMBERS = {"alpha": 3.0, "beta": 0.6}


def rows(*names):
    TESTED.update(names)
    return pytest.mark.parametrize("row", names)


@pytest.fixture
def ours(backend_target, row):
    """Evaluates the row's call, with `names` for the old call's arguments."""

    def run(samples, layout, **names):
        backend = backend_target.backend_for(samples[0].dtype, layout)
        operators = {
            name: functools.partial(getattr(dn, name), backend=backend)
            for name in ("normalize", "min_max", "lrn")
        }

        def graph():
            scope = {name: backend_target.node(name, value) for name, value in names.items()}
            scope["x"] = source(samples, layout, backend_target.device)
            return eval(CALLS[row], {"dn": SimpleNamespace(**operators), "np": np, **scope})

        return arrays(backend_target.pipeline(graph, len(samples)).run()[0])

    return run


def wide(samples):
    return [x.astype(np.float64) for x in samples]


def test_every_row_has_a_test():
    assert set(CALLS) == TESTED


def test_the_example_runs(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    (example,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    exec(example, {"__name__": __name__})
    assert capsys.readouterr().out.startswith("CHW [(3, ")


@rows("DALI fn.normalize")
@pytest.mark.parametrize("batch", [False, True])
def test_dali_normalize(ours, batch):
    keywords = {"axes": [0, 1], "scale": 2, "shift": 1, "epsilon": 50, "ddof": 1, "batch": batch}
    theirs = run_stock(fn.normalize, IMAGES, "HWC", **keywords)
    assert_matches(ours(IMAGES, "HWC", **keywords), theirs, scale=2, shift=1)


@rows("DALI fn.crop_mirror_normalize")
def test_dali_crop_mirror_normalize(ours):
    images = noise([(17, 14, 3)] * 2, "uint8")
    keywords = {"mean": [90.0, 120, 140], "std": [50.0, 60, 70], "scale": 2, "shift": 1}
    keywords["mirror"] = PerSample(np.int32([1, 0]))
    crop = {"crop": [8, 5], "crop_pos_y": 0.3, "crop_pos_x": 0.8}
    region = {"top": round(0.3 * (17 - 8)), "left": round(0.8 * (14 - 5)), "height": 8, "width": 5}
    theirs = run_stock(fn.crop_mirror_normalize, images, "HWC", **crop, **keywords)
    assert_matches(ours(images, "HWC", channels=3, **region, **keywords), theirs, scale=2, shift=1)


@rows("RPP normalize")
@pytest.mark.parametrize("mode", range(4))
@pytest.mark.parametrize("axis_mask", [1, 3, 6])
def test_rpp(ours, mode, axis_mask):
    axes = tuple(axis for axis in range(3) if axis_mask >> axis & 1)
    crops = [x[2:9, 1:6] for x in wide(IMAGES)]
    shape = crops[0].sum(axes, keepdims=True).shape
    means, stddevs = np.random.default_rng(0).uniform(20, 99, (2, 2, *shape)).astype(np.float32)
    theirs = []
    for x, mean, stddev in zip(crops, means, stddevs, strict=True):
        centered = x - (x.mean(axes, keepdims=True) if mode & 1 else mean)
        spread = np.sqrt((centered**2).mean(axes, keepdims=True)) if mode & 2 else stddev
        theirs.append(centered * 2 / spread + 1)
    supplied = {
        "mean": None if mode & 1 else PerSample(means),
        "stddev": None if mode & 2 else PerSample(stddevs),
    }
    region = {"begin": [2, 1, 0], "length": [7, 5, 3]}
    result = ours(IMAGES, "HWC", axis_mask=axis_mask, scale=2, shift=1, **region, **supplied)
    assert_matches(result, theirs, scale=2, shift=1)


@rows("torchvision Normalize")
def test_torchvision_normalize(ours):
    tensors = [transforms.ToTensor()(image) for image in IMAGES]
    planes = [tensor.numpy() for tensor in tensors]
    theirs = [transforms.Normalize(**IMAGENET)(tensor).numpy() for tensor in tensors]
    assert_matches(ours(planes, "CHW", **IMAGENET), theirs)
    with pytest.raises(ValueError, match="zero"):
        transforms.Normalize(mean=[0], std=[0])(tensors[0])
    assert not ours(planes, "CHW", mean=[0], std=[0])[0].any()


@rows("torchvision ToTensor, Normalize")
def test_torchvision_from_bytes(ours):
    steps = transforms.Compose([transforms.ToTensor(), transforms.Normalize(**IMAGENET)])
    assert_matches(ours(IMAGES, "HWC", **IMAGENET), [steps(image).numpy() for image in IMAGES])


@rows("TensorFlow per_image_standardization")
def test_tensorflow_standardization(ours):
    flat = np.full((11, 14, 3), 7, np.uint8)
    nearly_flat = flat.copy()
    nearly_flat[3, 4, 1] = 8
    images = [x / np.float32(4) for x in (*IMAGES, flat, nearly_flat)]
    theirs = [(x - x.mean()) / max(x.std(), x.size**-0.5) for x in wide(images)]
    assert_matches(ours(images, "HWC", height=11, width=14, channels=3), theirs)


@rows('Albumentations "image"', 'Albumentations "image_per_channel"')
def test_albumentations_standardization(ours, row):
    axes = (0, 1) if "per_channel" in row else None
    spike = np.zeros((40, 50, 3), np.uint8)
    spike[5, 6] = 255
    images = [*IMAGES, spike, np.full((4, 5, 3), 9, np.uint8)]
    theirs = [((x - x.mean(axes)) / (x.std(axes) + 1e-4)).clip(-20, 20) for x in wide(images)]
    results = ours(images, "HWC")
    assert results[2].max() == theirs[2].max() == 20
    # The stated difference, which the clamp hides.
    shrunk = [
        np.where(np.abs(y) == 20, y, y * (1 - 1e-4 / (x.std(axes) + 1e-4)))
        for x, y in zip(images, results, strict=True)
    ]
    assert_matches(shrunk, theirs)


@rows('Albumentations "min_max"')
def test_albumentations_min_max(ours):
    theirs = [np.interp(x, [x.min(), x.max()], [0, 1]) for x in IMAGES]
    assert_matches(ours(IMAGES, "HWC"), theirs)


@rows('Albumentations "min_max_per_channel"')
def test_albumentations_min_max_per_channel(ours):
    images = [x / np.float32(255) for x in IMAGES]
    spans = [np.ptp(x, axis=(0, 1)) for x in wide(images)]
    theirs = [(x - x.min((0, 1))) / (s + 1e-4) for x, s in zip(wide(images), spans, strict=True)]
    shrunk = [y * s / (s + 1e-4) for y, s in zip(ours(images, "HWC"), spans, strict=True)]
    assert_matches(shrunk, theirs)


def scans():
    """CDHW volumes on a background of zeros. One channel is empty, and one is flat."""
    volumes = noise([(3, 4, 6, 5), (3, 7, 5, 8)])
    for volume in volumes:
        volume[:, :, :2] = 0
    volumes[0][0], volumes[1][2, :, 2:] = 0, 5
    return volumes


def monai_formula(x, nonzero, subtrahend=None, divisor=None):
    selected = (x != 0) | (not nonzero)
    if not selected.any():
        return x
    subtrahend = x[selected].mean() if subtrahend is None else subtrahend
    divisor = x[selected].std() if divisor is None else divisor
    return np.where(selected, (x - subtrahend) / (divisor or 1), x)


@rows("MONAI NormalizeIntensity")
@pytest.mark.parametrize("nonzero", [False, True])
@pytest.mark.parametrize("channel_wise", [False, True])
def test_monai(ours, nonzero, channel_wise):
    theirs = [
        np.stack([monai_formula(c, nonzero) for c in x]) if channel_wise
        else monai_formula(x, nonzero)
        for x in wide(scans())
    ]  # fmt: skip
    assert_matches(ours(scans(), "CDHW", nonzero=nonzero, channel_wise=channel_wise), theirs)


@rows("MONAI NormalizeIntensity with subtrahend, divisor")
@pytest.mark.parametrize("nonzero", [False, True])
def test_monai_with_its_statistics_given(ours, nonzero):
    given = {"subtrahend": [3, -4, 20], "divisor": [2, 9, 0.5]}
    theirs = [
        np.stack([monai_formula(c, nonzero, *p) for c, *p in zip(x, *given.values(), strict=True)])
        for x in wide(scans())
    ]
    assert_matches(ours(scans(), "CDHW", nonzero=nonzero, **given), theirs)


@rows("nnU-Net ZScoreNormalization, masked")
def test_nnunet(ours):
    volumes, rng = scans(), np.random.default_rng(0)
    segs = [rng.integers(-1, 3, (1, *x.shape[1:]), dtype=np.int8) for x in volumes]
    theirs = wide(volumes)
    for volume, (seg,) in zip(theirs, segs, strict=True):
        for channel in volume:
            inside = channel[seg >= 0]
            channel[seg >= 0] = (inside - inside.mean()) / max(inside.std(), 1e-8)
            channel[seg < 0] = 0  # the stated difference
    assert_matches(ours(volumes, "CDHW", seg=PerSample(segs)), theirs)


def hounsfield():
    """CDHW volumes from air to bone, with a few voxels of metal."""
    rng = np.random.default_rng(0)
    volumes = [rng.integers(-1000, 1500, (2, 9, 20, n), np.int16) for n in (21, 30)]
    for volume in volumes:
        volume[1] //= 3
        volume[:, 0, 0, :2] = 30000
    return volumes


def monai_range_formula(x, a_min, a_max, b_min, b_max, clip):
    y = (x - a_min) / (a_max - a_min) * (b_max - b_min) + b_min
    return np.clip(y, b_min, b_max) if clip else y


@rows("MONAI ScaleIntensityRangePercentiles")
@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.parametrize("channel_wise", [False, True])
def test_monai_percentiles(ours, clip, channel_wise):
    target = {"b_min": -1, "b_max": 3, "clip": clip}

    def scaled(x):
        return monai_range_formula(x, *np.percentile(x, [0.5, 99.5]), **target)

    volumes = hounsfield()
    theirs = [np.stack([*map(scaled, x)]) if channel_wise else scaled(x) for x in wide(volumes)]
    results = ours(volumes, "CDHW", lower=0.5, upper=99.5, channel_wise=channel_wise, **target)
    assert_matches(results, theirs)


@rows("MONAI ScaleIntensityRange")
@pytest.mark.parametrize("clip", [False, True])
def test_monai_window(ours, clip):
    window = {"a_min": -175, "a_max": 250, "b_min": -1, "b_max": 3, "clip": clip}
    theirs = [monai_range_formula(x, **window) for x in wide(hounsfield())]
    assert_matches(ours(hounsfield(), "CDHW", **window), theirs)


@rows("Cellpose normalize99, on each channel")
def test_cellpose(ours):
    images = noise([(30, 41, 2), (25, 25, 2)], "uint16")
    images[1][..., 0] = 7
    theirs = wide(images)
    for channel in (x[..., c] for x in theirs for c in range(2)):
        lower, upper = np.percentile(channel, [1, 99])
        channel[:] = (channel - lower) / (upper - lower) if upper - lower > 1e-3 else 0
    assert_matches(ours(images, "HWC", lower=1, upper=99), theirs)


@rows("csbdeep normalize")
@pytest.mark.parametrize("axis, clip", [(None, False), ((0, 1), False), ((0, 1), True)])
def test_csbdeep(ours, axis, clip):
    images, theirs = noise([(30, 41, 2), (25, 25, 2)], "uint16"), []
    for x in wide(images):
        lower, upper = np.percentile(x, [3, 99.8], axis, keepdims=True)
        y = (x - lower) / (upper - lower + 1e-20)
        theirs.append(np.clip(y, 0, 1) if clip else y)
    assert_matches(ours(images, "HWC", pmin=3, pmax=99.8, axis=axis, clip=clip), theirs)


@rows("nnU-Net CTNormalization")
def test_nnunet_ct(ours):
    properties = {"mean": 99.4, "std": 39.4, "percentile_00_5": -17, "percentile_99_5": 201}
    theirs = [(np.clip(x, -17, 201) - 99.4) / 39.4 for x in wide(hounsfield())]
    assert_matches(ours(hounsfield(), "CDHW", **properties), theirs)


def lrn_formula(x, axes, back, ahead, k, coefficient):
    y = np.empty(x.shape)
    for at in np.ndindex(x.shape):
        window = tuple(
            slice(max(i - back, 0), i + ahead + 1) if axis in axes else i
            for axis, i in enumerate(at)
        )
        squares = np.sum(np.float64(x[window]) ** 2)
        y[at] = x[at] / (k + coefficient * squares) ** LRN_NUMBERS["beta"]
    return y


@rows("ONNX LRN")
def test_onnx_lrn(ours):
    keywords = {"size": 5, "bias": 2.0, **LRN_NUMBERS}
    assert_matches(ours(MAPS, "CHW", **keywords), run_onnx("LRN", MAPS, **keywords))


@rows("PyTorch local_response_norm")
@pytest.mark.parametrize("size", [4, 5])
def test_pytorch_lrn(ours, size):
    keywords = {"size": size, "k": 2, **LRN_NUMBERS}
    theirs = torch.nn.functional.local_response_norm(torch.from_numpy(MAPS), **keywords)
    assert_matches(ours(MAPS, "CHW", **keywords), theirs.numpy())


@rows("TensorFlow local_response_normalization")
def test_tensorflow_lrn(ours):
    maps = MAPS.transpose(0, 2, 3, 1)
    theirs = [lrn_formula(x, [2], 2, 2, 1.5, LRN_NUMBERS["alpha"]) for x in maps]
    assert_matches(ours(maps, "HWC", depth_radius=2, bias=1.5, **LRN_NUMBERS), theirs)


@rows("cuDNN cudnnLRNCrossChannelForward")
@pytest.mark.parametrize("n", [4, 5])
def test_cudnn_lrn(ours, n):
    back = (n - 1) // 2
    theirs = [lrn_formula(x, [0], back, n - back - 1, 2, LRN_NUMBERS["alpha"] / n) for x in MAPS]
    assert_matches(ours(MAPS, "CHW", n=n, k=2, **LRN_NUMBERS), theirs)


@rows("Caffe ACROSS_CHANNELS", "Caffe WITHIN_CHANNEL")
def test_caffe_lrn(ours, row):
    axes, k, count = ([0], 2, 3) if "ACROSS" in row else ([1, 2], 1, 9)
    theirs = [lrn_formula(x, axes, 1, 1, k, LRN_NUMBERS["alpha"] / count) for x in MAPS]
    assert_matches(ours(MAPS, "CHW", local_size=3, k=2, **LRN_NUMBERS), theirs)


@rows("Arm CROSS_MAP", "Arm IN_MAP_1D", "Arm IN_MAP_2D")
@pytest.mark.parametrize("is_scaled", [True, False])
def test_arm_lrn(ours, row, is_scaled):
    axes = {"Arm CROSS_MAP": [0], "Arm IN_MAP_1D": [2], "Arm IN_MAP_2D": [1, 2]}[row]
    coefficient = LRN_NUMBERS["alpha"] / (3 ** len(axes) if is_scaled else 1)
    theirs = [lrn_formula(x, axes, 1, 1, 2, coefficient) for x in MAPS]
    result = ours(MAPS, "CHW", norm_size=3, kappa=2, is_scaled=is_scaled, **LRN_NUMBERS)
    assert_matches(result, theirs)
