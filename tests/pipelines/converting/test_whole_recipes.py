"""Well-known recipes convert unchanged, and `check` holds them against the library."""

import json
import pickle
import random

import dali_norm.pipelines as dp
import numpy as np
import pytest
import torch
import torchvision.transforms as v1
from dali_norm.pipelines.recipes.plan import plan_for
from timm.data import create_transform
from torchvision.models import ResNet50_Weights
from torchvision.transforms import v2

import their_recipes as theirs
from folders import PHOTOS, cli


def assert_agrees(data, pipeline, way, **options):
    report = dp.check(data, pipeline, **options)
    report.assert_ok()
    assert not report.unchecked and report.stages[-1].compared == way
    assert f"The transform agrees {way}." in str(report)


FIXED = {
    "v1": lambda: theirs.evaluation_preset(v1),
    "v2": theirs.evaluation_preset,
    "v1 on tensors": lambda: theirs.evaluation_preset(v1, True),
    "v2 on tensors": lambda: theirs.evaluation_preset(v2, True, theirs.BICUBIC),
    "weights": ResNet50_Weights.DEFAULT.transforms,
    "timm": create_transform,
    "timm border": lambda: create_transform(
        (3, 200, 260), crop_mode="border", crop_border_pixels=5
    ),
    "timm oblong": lambda: create_transform((3, 260, 200), use_prefetcher=True),
    "halves": lambda: v2.Compose(
        [v2.ToImage(), v2.ToDtype(torch.half, True), v2.Normalize([0.5], [0.2])]
    ),
}
RANDOM = {
    "v1": lambda: theirs.training_preset(v1, size=32),
    "ra": lambda: theirs.training_preset(v1, "ra", size=32),
    "ta_wide": lambda: theirs.training_preset(v2, "ta_wide", size=32),
    "imagenet on tensors": lambda: theirs.training_preset(v2, "imagenet", True, 32),
    "timm": lambda: create_transform(32, is_training=True),
    "3a": lambda: create_transform(32, is_training=True, auto_augment="3a", interpolation="random"),
    "cifar": theirs.cifar,
    "simclr": lambda: theirs.simclr(32),
}


@pytest.mark.parametrize("name", FIXED)
def test_an_evaluation_recipe(name, device):
    data = dp.Files([PHOTOS / "chelsea.png", PHOTOS / "rocket.jpg"])
    assert_agrees(data, FIXED[name](), "by value", device=device)


@pytest.mark.parametrize("name", RANDOM)
def test_a_training_recipe(thumbnails, name, device):
    assert_agrees(thumbnails, RANDOM[name](), "by distribution", device=device)


def test_deit_at_its_own_size(device):
    data = dp.Files([PHOTOS / "chelsea.png", PHOTOS / "rocket.jpg"], labels=[0, 1])
    recipe = dp.convert(theirs.deit(), theirs.deit_mixup())
    assert_agrees(data, recipe, "by distribution", device=device)
    (batch,) = dp.Loader(data, recipe, device=device)
    assert batch.images.shape == (2, 3, 224, 224) and batch.labels.shape == (2, 1000)


def test_dino_is_multi_crop(thumbnails, device):
    views = theirs.dino(24, 12, 2)
    assert_agrees(thumbnails, dp.convert(views=views), "by distribution", device=device)
    ready = dp.multi_crop(24, local_size=12, local_views=2)
    ready.origin = dp.convert(views=views).origin
    assert_agrees(thumbnails, ready, "by distribution", device=device)


def test_torchvision_s_strong_recipe_is_train_strong():
    mixers = v2.RandomChoice([v2.MixUp(alpha=0.2), v2.CutMix(alpha=1.0)])
    converted = dp.convert(theirs.training_preset(v2, "ta_wide"), mixers).stages
    assert converted[4].interpolation == "bilinear"
    converted[4].fill = None
    assert converted == dp.train_strong().stages


def test_it_fuses_as_stages_written_by_hand(thumbnails):
    assert dp.convert(theirs.evaluation_preset()) == dp.validation(decode=dp.Decode(bits=8))
    late = v1.Compose([v1.Resize(40), v1.ToTensor(), v1.CenterCrop(32), v1.Normalize(0.5, 0.5)])
    for transform in (
        theirs.training_preset(),
        theirs.training_preset(v1, None, True),
        late,
        theirs.cifar(),
    ):
        groups = plan_for(thumbnails, dp.convert(transform).stages, "cpu", "plugin").groups
        assert [group.operator for group in groups] == [None, None, "resample"]


@pytest.mark.parametrize(
    ("step", "name", "value"),
    [(0, "scale", (0.5, 1)), (1, "p", 0.1), (2, "p", 0.3), (3, "p", 0.6), (4, "p", 0)],
)
def test_check_finds_a_wrong_range_or_probability(thumbnails, step, name, value):
    transform = theirs.cifar() if step == 1 else theirs.simclr(32)
    if step == 4:
        transform = v1.Compose([*[v2.Identity()] * 4, transform.transforms[4]])
    recipe = dp.convert(transform)
    setattr(transform.transforms[step], name, value)
    report = dp.check(thumbnails, recipe)
    assert report.first_failure.name == "transform"
    assert "from the transform's; expected at most 0.13" in str(report)


def test_check_finds_a_wrong_value(thumbnails):
    transform = theirs.evaluation_preset()
    recipe = dp.convert(transform)
    transform.transforms[-2].mean[1] += 1e-4
    assert dp.check(thumbnails, recipe).first_failure.name == "transform"


@pytest.mark.parametrize("first", [v2.Identity(), v2.RandomHorizontalFlip()])
def test_check_says_when_the_transform_itself_fails(thumbnails, first):
    report = dp.check(thumbnails, v2.Compose([first, v2.ToImage(), v1.ToTensor()]))
    assert not report.ok and "Stage transform could not be checked" in str(report)
    assert "pic should be PIL Image" in str(report)


def test_check_leaves_the_user_s_generators_alone(thumbnails):
    def states():
        return pickle.dumps(
            [random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()]
        )

    before = states()
    assert dp.check(thumbnails, v2.RandomHorizontalFlip()) and states() == before


def test_from_the_command_line(thumbnails, tmp_path, monkeypatch):
    (tmp_path / "my_transforms.py").write_text(
        "from their_recipes import cifar\ntransform = cifar()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    options = "--pipeline", "my_transforms:transform", "--json", "--plot", tmp_path / "plot.png"
    result = cli("check", thumbnails.path, *options)
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["stages"][-1]["compared"] == "by distribution"
    result = cli(
        "augment", thumbnails.path, "--out", tmp_path / "out", "--pipeline", "my_transforms:cifar"
    )
    assert result.exit_code == 0, result.output
    assert np.load(tmp_path / "out/0/0.png.npy").shape == (3, 32, 32)
