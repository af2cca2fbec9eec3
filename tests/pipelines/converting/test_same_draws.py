"""What the converted stages draw is distributed as what the libraries draw."""

import collections

import dali_norm.pipelines as dp
import numpy as np
import pytest
import torch
import torchvision.transforms as v1
from dali_norm.pipelines.stages.pixel_operations import OPERATIONS
from dali_norm.pipelines.stages.policy import Policy
from nvidia.dali import Pipeline, fn, types
from PIL import Image
from timm.data import Mixup, create_transform
from timm.data.random_erasing import RandomErasing
from torchvision.transforms import InterpolationMode, v2

from folders import encoded, noise, write
from harness import arrays
from judges import assert_same_distribution
from stage_runs import BYTES, COUNT, run

FLOATS = dp.DataSpec(types.FLOAT, "CHW")
PIXELS = noise(30, 100, 3)
IMAGE = Image.fromarray(PIXELS)


def stage_of(*transforms):
    return dp.convert(*transforms).stages[-1]


def drawn_by(stage, count=COUNT):
    with Pipeline(count, 1, None, seed=1) as pipeline:
        drawn = stage.draw(fn.external_source(lambda: [PIXELS] * count, layout="HWC"), BYTES)
        pipeline.set_outputs(*drawn.values())
    return dict(zip(drawn, (np.array(arrays(batch)) for batch in pipeline.run()), strict=True))


def assert_same_lists(drawn, theirs):
    """`theirs` has for each image a list of our names, each with its amount."""
    ours = [
        [(OPERATIONS[n % 100], amount) for n, amount in zip(*own, strict=True) if n and n != 19]
        for own in zip(drawn["operations"].tolist(), drawn["amounts"].tolist(), strict=True)
    ]
    assert_same_distribution(*([len(own) for own in side] for side in (ours, theirs)))
    for place in 0, -1:
        numbers = (
            [OPERATIONS.index(own[place][0]) for own in side if own] for side in (ours, theirs)
        )
        assert_same_distribution(*numbers)
    amounts = [collections.defaultdict(list) for _ in range(2)]
    for found, side in zip(amounts, (ours, theirs), strict=True):
        for name, amount in (entry for own in side for entry in own):
            found[name].append(round(amount + 1e-7, 4))
    assert amounts[0].keys() == amounts[1].keys()
    for name, own in amounts[0].items():
        assert_same_distribution(own, amounts[1][name])


TIMMS_NAMES = {
    "color": "saturation", "desaturate": "saturation", "gaussian_blur_rand": "blur_x",
    "translate_x_rel": "shift_x_share", "translate_y_rel": "shift_y_share",
    "translate_x_abs": "shift_x", "translate_y_abs": "shift_y", "gaussian_blur": "blur_x",
}  # fmt: skip


@pytest.mark.parametrize(
    "name",
    ["rand-m9-mstd0.5-inc1", "rand-m14-n3-mmax15-mstd101-p0.8", "rand-m6-t3aw-mstd2", "original",
     "originalr-mstd0.5", "v0", "v0r", "3a"],
)  # fmt: skip
def test_a_policy_of_timm(name, monkeypatch):
    policy = create_transform(is_training=True, auto_augment=name).transforms[2]
    drawn, theirs = drawn_by(stage_of(policy), 6000), []
    monkeypatch.setattr(Image.Image, "filter", lambda _, blur: blur.radius)

    def recorded(function):
        def record(image, amount=0, **_):
            own = function.__name__
            amount = function(image, amount) if "blur" in own else amount
            amount = 1 - amount if own == "desaturate" else amount
            theirs[-1].append((TIMMS_NAMES.get(own, own), amount))
            return image

        return record

    for op in getattr(policy, "ops", None) or [op for own in policy.policy for op in own]:
        op.aug_fn = recorded(op.aug_fn)
    for _ in range(6000):
        theirs.append([]), policy(IMAGE)
    assert_same_lists(drawn, theirs)


def test_timm_s_random_filters():
    transform = create_transform(is_training=True, auto_augment="rand-m9", interpolation="random")
    crops, _, policy, _ = dp.convert(transform).stages[2:]
    assert [own.interpolation for own in crops.stages] == ["bilinear", "bicubic"]
    assert abs(drawn_by(crops)["choice"].mean() - 0.5) < 0.04
    styles = drawn_by(policy)["operations"] // 100
    assert {*styles.flat} == {0, 2, 3} and abs(styles[styles > 0].mean() - 2.5) < 0.06


@pytest.mark.parametrize(
    "policy",
    [
        *(v2.AutoAugment(own) for own in v2.AutoAugmentPolicy),
        v2.RandAugment(3, 5, num_magnitude_bins=8),
        v2.TrivialAugmentWide(5, InterpolationMode.BILINEAR),
    ],
    ids=lambda policy: type(policy).__name__,
)
def test_a_policy_of_torchvision(policy, monkeypatch):
    stage, theirs = stage_of(policy), []
    drawn, names = drawn_by(stage), {name.replace("_", ""): name for name in OPERATIONS}
    for number, side in (3, 100), (4, 30):
        is_share = drawn["operations"] % 100 == number + 21
        drawn["amounts"][is_share] *= side
        drawn["operations"][is_share] = number
        is_along = drawn["operations"] % 100 == number
        drawn["amounts"][is_along] = np.trunc(drawn["amounts"][is_along])

    def record(self, image, name, amount, **_):
        own = names.get(name.lower(), "saturation")
        amount += own in ("brightness", "saturation", "contrast", "sharpness")
        amount = int(amount) if "translate" in own else amount * (255 if own == "solarize" else 1)
        theirs[-1] += [(own, float(np.float32(amount)))] * (own != "identity")
        return image

    monkeypatch.setattr(type(policy), "_apply_image_or_video_transform", record)
    for _ in range(COUNT):
        theirs.append([]), policy(IMAGE)
    assert_same_lists(drawn, theirs)


def test_v1_s_auto_augment_is_v2_s():
    assert dp.convert(v1.AutoAugment()) == dp.convert(v2.AutoAugment())


@pytest.mark.parametrize(
    "transform",
    [v2.RandomResize(9, 14), v2.RandomShortestSize([9, 20, 40], 99), v2.ScaleJitter((90, 20))],
    ids=lambda transform: type(transform).__name__,
)
def test_random_sizes(transform):
    sizes, theirs = drawn_by(stage_of(transform))["size"], [transform(IMAGE) for _ in range(COUNT)]
    assert_same_distribution(sizes[:, 0], [own.height for own in theirs])
    assert_same_distribution(sizes[:, 1], [own.width for own in theirs])


def test_a_perspective_s_corners():
    transform = v2.RandomPerspective(0.4, 0.7)
    ours = drawn_by(stage_of(transform))["coefficients"]
    is_on = (ours != np.eye(3).ravel()[:8]).any(1)
    assert abs(is_on.mean() - 0.7) < 0.03
    theirs = np.array([transform.make_params([IMAGE])["coefficients"] for _ in range(COUNT)])
    for column in range(8):
        assert_same_distribution(ours[is_on, column].round(4), theirs[:, column].round(4))


@pytest.mark.parametrize(
    "transform",
    [
        *(kind(p=0.3) for kind in (v2.RandomInvert, v2.RandomEqualize, v2.RandomAutocontrast)),
        v2.RandomGrayscale(0.3), v2.RandomPosterize(2, 0.3), v2.RandomSolarize(9, 0.3),
        v2.RandomAdjustSharpness(3, 0.3), v2.RandomVerticalFlip(0.3), v2.RandomHorizontalFlip(0.3),
        v2.RandomApply([v2.ColorJitter((2, 3))], 0.3),
        v2.RandomChoice([v2.Identity(), v2.RandomInvert(1)], p=[7, 3]),
    ],
    ids=lambda transform: type(transform).__name__,
)  # fmt: skip
def test_a_probability(transform):
    x = noise(24, 24, 3) // 2
    assert abs((run(stage_of(transform), x)[0] != x).any((1, 2, 3)).mean() - 0.3) < 0.03


@pytest.mark.parametrize(
    "transform",
    [
        v2.RandomRotation((-10, 70), fill=9),
        v2.RandomAffine((0, 40), (0.3, 0.1), (0.8, 1.5), (-5, 20, 0, 30), center=(9, 20)),
        v2.RandomCrop((40, 30), (1, 5, 9, 2), pad_if_needed=True, padding_mode="symmetric"),
        v1.RandomCrop((34, 30), (1, 5, 9, 2), pad_if_needed=True, fill=200),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_where_the_pixels_go(transform):
    x = np.dstack([*np.indices((32, 40)) * 5 + 20, np.full((32, 40), 255)]).astype(np.uint8)
    ours = run(stage_of(transform), x)[0]
    theirs = np.array([transform(Image.fromarray(x)) for _ in range(COUNT)])
    for row, column, channel in np.ndindex(2, 2, 3):
        place = slice(None), 8 + 15 * row, 8 + 15 * column, channel
        assert_same_distribution(ours[place], theirs[place])


@pytest.mark.parametrize("mode", ["const", "rand", "pixel"])
def test_timm_s_erasing(mode):
    transform = RandomErasing(0.7, min_aspect=0.2, mode=mode, max_count=3, device="cpu")
    x = np.full((3, 20, 30), 9, np.float32)
    ours = run(stage_of(v1.ToTensor(), transform), x, spec=FLOATS)[0]
    theirs = np.array([transform(torch.tensor(x)) for _ in range(COUNT)])
    for measure in (
        lambda y: (y != 9).sum(),
        lambda y: (y != 9).any((0, 1)).sum(),
        lambda y: len(np.unique(y)),
        lambda y: y.min(),
    ):
        assert_same_distribution(*([measure(y) for y in own] for own in (ours, theirs)))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_noise(dtype):
    steps = v2.ToImage(), v2.ToDtype(dtype, scale=True), v2.GaussianNoise(0.02, 0.01)
    stage = next(x for x in dp.convert(*steps).stages if isinstance(x, dp.GaussianNoise))
    x = steps[1](torch.full((3, 60, 60), 249, dtype=torch.uint8))
    spec = FLOATS if dtype.is_floating_point else dp.DataSpec(layout="CHW")
    assert_same_distribution(run(stage, x.numpy(), 1, spec=spec)[0].ravel(), steps[2](x).ravel())


@pytest.mark.parametrize(
    "mixup",
    [Mixup(0.8, 1.0, prob=0.7, switch_prob=0.3, num_classes=9), Mixup(0, 2, num_classes=4)],
    ids=["both", "cutmix"],
)
def test_timm_s_mixup(mixup, tmp_path, device):
    images = [np.full((9, 12, 3), 60 * n, np.uint8) for n in range(4)]
    data = dp.Folder(write(tmp_path, {f"{n}/x.png": encoded(x) for n, x in enumerate(images)}))
    recipe, count = dp.convert(v1.ToTensor(), mixup), 600
    dp.check(data.subset([0, 1, 2, 3] * 9), recipe, device=device, batch_size=5).assert_ok()
    many = data.subset([0, 1, 2, 3] * count)
    ours = [
        batch.to("cpu")
        for batch in dp.Loader(many, recipe, batch_size=4, shuffle=False, device=device)
    ]
    stacked = torch.stack(list(map(v1.ToTensor(), images)))
    theirs = [mixup(stacked.clone(), torch.arange(4)) for _ in range(count)]
    for measure in (
        lambda x, y: y[0, 0],
        lambda x, y: y[1, 2],
        lambda x, y: y[0].min(),
        lambda x, y: x[0].std(),
        lambda x, y: x[0].any(1).sum(),
    ):
        found = (
            [round(float(measure(*batch)) + 1e-6, 4) for batch in own] for own in (ours, theirs)
        )
        assert_same_distribution(*found)
    for x, y in ours:  # a label says how much of each image there is
        classes = y.shape[1]
        shares = (y[:, :4] - 0.1 / classes) / 0.9
        assert torch.allclose(x.mean((1, 2, 3)), shares @ stacked.mean((1, 2, 3)), atol=1e-5)


def test_without_the_plugin_the_same_is_drawn(monkeypatch):
    transforms = [
        create_transform(is_training=True, auto_augment=name, interpolation="random").transforms[2]
        for name in ("rand-m9-mstd0.5-inc1", "rand-m6-t3aw-mstd101", "v0")
    ]
    for stage in *map(stage_of, transforms), dp.RandomPerspective(1, 0.8):
        compiled = drawn_by(stage, 300)
        with monkeypatch.context() as patch:
            module = "policy" if isinstance(stage, Policy) else "perspective"
            patch.setattr(f"dali_norm.pipelines.stages.{module}.has_plugin", lambda: False)
            for name, values in drawn_by(stage, 300).items():
                np.testing.assert_allclose(values, compiled[name], 1e-6, 1e-9, equal_nan=False)
