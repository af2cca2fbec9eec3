"""Resizes and random crops, judged by torchvision."""

import dali_norm.pipelines as dp
import numpy as np
import pytest
import torch
from dali_norm.pipelines.recipes.plan import plan_for
from dali_norm.pipelines.recipes.run import Run, to_arrays
from dali_norm.pipelines.stages import boxes
from nvidia.dali import Pipeline, types
from PIL import Image
from torchvision import transforms

from folders import assert_same, encoded, noise, write
from judges import assert_same_distribution
from scans import arrays, assert_checks, samples

FILTERS = ["nearest", "bilinear", "bicubic", "lanczos"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    sizes = [(1, 1), (90, 31), (40, 77), (300, 2), (21, 21), (64, 65)]
    files = {f"{h}x{w}.png": encoded(noise(h, w, 3)) for h, w in sizes}
    return dp.Folder(write(tmp_path_factory.mktemp("sizes"), files))


@pytest.mark.parametrize("size", [21, (30, 11)])
@pytest.mark.parametrize("interpolation", FILTERS)
def test_resize(folder, size, interpolation, device):
    mode = transforms.InterpolationMode(interpolation)
    recipe = dp.Recipe(dp.Decode(), dp.Resize(size, interpolation=mode))
    for path, ours in recipe.run(folder, device=device):
        assert_same(ours, np.array(transforms.Resize(size, mode)(Image.open(path))))


@pytest.mark.parametrize("interpolation", FILTERS)
def test_a_random_resized_crop_given_its_box(folder, interpolation, device):
    recipe = dp.Recipe(dp.Decode(), dp.RandomResizedCrop((12, 17), interpolation=interpolation))
    ((paths, (_, batches)),) = Run(
        plan_for(folder, recipe.stages, device, "plugin"), folder,
        lambda graph: [*graph.steps[-1].drawn.values(), graph.outputs["image"]], batch_size=6,
    )  # fmt: skip
    mode = transforms.InterpolationMode(interpolation)
    for path, start, shape, ours in zip(paths, *map(to_arrays, batches), strict=True):
        theirs = transforms.functional.resized_crop(
            Image.open(path), *start, *shape, (12, 17), mode
        )
        assert_same(ours, np.array(theirs))


def our_boxes(sides, scale, ratio, count):
    with Pipeline(count, 1, None, seed=1) as pipeline:
        whole = types.Constant(np.int32(sides), dtype=types.INT64)
        pipeline.set_outputs(*boxes.random_box(whole, scale, ratio).values())
    return np.hstack([batch.as_array() for batch in pipeline.run()])


@pytest.mark.parametrize(
    ("sides", "scale", "ratio"),
    [
        ((375, 500), (0.08, 1), (3 / 4, 4 / 3)),
        ((720, 1280), (0.3, 1), (16 / 9, 16 / 9)),
        ((40, 400), (0.08, 1), (3 / 4, 4 / 3)),
        ((400, 41), (0.5, 1), (3 / 4, 4 / 3)),
        ((3, 4), (0, 1), (0.2, 5)),
    ],
)
def test_boxes_have_torchvision_s_distribution(sides, scale, ratio, monkeypatch):
    count, image = 3000, torch.empty(sides)
    torch.manual_seed(0)
    theirs = np.array(
        [transforms.RandomResizedCrop.get_params(image, scale, ratio) for _ in range(count)]
    )
    ours = our_boxes(sides, scale, ratio, count)
    monkeypatch.setattr(boxes, "has_plugin", lambda: False)
    assert_same(our_boxes(sides, scale, ratio, count), ours)
    for a, b in zip(
        *([*x.T, x[:, 2] * x[:, 3], x[:, 2] / x[:, 3]] for x in (ours, theirs)), strict=True
    ):
        assert_same_distribution(a, b)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dp.Resize(8, interpolation="cubic"), "`interpolation` is 'cubic'"),
        (lambda: dp.train(scale=(1, 0.5)), "`scale` is"),
        (lambda: dp.train(ratio=(0, 2)), "`ratio` is"),
        (lambda: dp.train(ratio=1.5), "`ratio` is"),
        (lambda: dp.CenterCrop(8, rounding="up"), "`rounding` is 'up'"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("kind", [dp.Resize, dp.RandomResizedCrop])
def test_nearest_uint16_has_its_mask_s_pixels(tmp_path, kind, device):
    ids = noise(300, 400, dtype="u2")
    data = arrays(tmp_path, [ids], [ids], 8)
    stages = (
        dp.DecodeArray(),
        kind((70, 140), interpolation="nearest"),
        dp.Normalize(mean=0, stddev=1),
    )
    for y, mask in samples(data, *stages, device=device):
        np.testing.assert_array_equal(y, mask)
    assert_checks(data, *stages, device=device)
