"""torchvision judges the augmenting stages' references, and how their draws are distributed."""

import collections
import functools

import dali_norm.pipelines as dp
import numpy as np
import pytest
import torch
from dali_norm.pipelines.stages.pixel_operations import _WARPS, OPERATIONS, retouched
from dali_norm.pipelines.stages.policies import _outcomes
from nvidia.dali import types
from PIL import Image
from torchvision.transforms import v2

from folders import assert_same, encoded, noise, photo, write
from judges import assert_same_distribution
from stage_runs import COUNT, run

SLANTS = ["shear_x", "shear_y", "rotate"]
THEIRS = OPERATIONS[: OPERATIONS.index("hue") + 1]
IMAGES = [
    np.array(photo(224, 224)), np.array(photo(33, 64)), noise(37, 50, 3), noise(21, 20, 1),
    noise(2, 9, 3), noise(40, 40, 3) // 32 + 90, np.full((20, 20, 3), (0, 9, 255), np.uint8),
]  # fmt: skip


@pytest.fixture(autouse=True)
def seeded_and_on_one_thread():
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    torch.set_num_threads(1)  # on images this small, more of them only wait
    yield
    torch.set_num_threads(threads)


def on_tensor(transform, x):
    return transform(torch.tensor(x).permute(2, 0, 1).contiguous()).permute(1, 2, 0).numpy()


def their_name(operation):
    return "Color" if operation == "saturation" else operation.title().replace("_", "")


def their_magnitude(operation, amount):
    is_factor = operation in ("brightness", "saturation", "contrast", "sharpness")
    return amount / 255 if operation == "solarize" else amount - is_factor


def by_torchvision(x, operation, amount):
    if operation == "hue":
        return on_tensor(lambda image: v2.functional.adjust_hue(image, amount), x)
    policy = v2.TrivialAugmentWide()
    arguments = their_name(operation), their_magnitude(operation, amount), "nearest", policy._fill
    return on_tensor(lambda image: policy._apply_image_or_video_transform(image, *arguments), x)


@functools.cache
def amounts_of():
    found = collections.defaultdict(set, hue=np.linspace(-0.5, 0.5, 23).tolist())
    wide = _outcomes(range(0, 31, 2), 31, shear=0.99, shift=32, angle=135, gain=0.99, bits=6)
    mild = _outcomes([4, 9, 20, 30], 31, shear=0.3, shift=100, angle=30, gain=0.9, bits=4)
    for operation, amount in *zip(*wide, strict=True), *zip(*mild, strict=True):
        found[operation].add(float(np.float32(amount)))
    return found


def differences(operation):
    """Each amount with each image, and how many levels each pixel is from torchvision's."""
    assert amounts_of()[operation]
    for amount in amounts_of()[operation]:
        for x in IMAGES:
            ours, theirs = retouched(x, operation, amount), by_torchvision(x, operation, amount)
            yield amount, np.abs(ours.astype(int) - theirs).max(2)


@pytest.mark.parametrize("operation", [name for name in THEIRS if name not in SLANTS])
def test_each_operation(operation):
    for amount, levels in differences(operation):
        allowed = 0 if operation.startswith("translate") else 1
        assert levels.max() <= allowed, (amount, levels.shape)


@pytest.mark.parametrize("operation", SLANTS)
def test_a_slant_differs_only_half_way_between_two_pixels(operation):
    for amount, levels in differences(operation):
        middle = (np.array(levels.shape[::-1]) - 1) / 2
        matrix = np.array(_WARPS[operation](amount, *levels.shape))
        sources = (np.argwhere(levels)[:, ::-1] - middle) @ matrix[:, :2].T + matrix[:, 2] + middle
        assert (np.abs(sources % 1 - 0.5).min(1) < 1e-4).all(), (amount, levels.shape)


def fuses_multiply_and_add():
    """Whether PyTorch does so on this CPU, in the product that gives torchvision its grid."""
    grid, matrix = torch.rand(1, 224 * 224, 3), torch.rand(1, 2, 3).mT
    # Not the reference's multiply_add: a fault in that would skip the test that should find it.
    fused = torch.zeros(())
    for products in (grid.double()[..., None] * matrix).unbind(2):
        fused = (fused + products).float()
    return torch.equal(grid.bmm(matrix), fused)


@pytest.mark.parametrize("operation", SLANTS)
def test_a_slant_breaks_ties_as_torchvision_does(operation):
    if not fuses_multiply_and_add():
        pytest.skip("torchvision breaks ties in another way on this CPU")
    for amount, levels in differences(operation):
        assert (levels > 0).mean() <= 0.01, (amount, levels.shape)


def their_draws(policy, x, count):
    draws = []
    policy._apply_image_or_video_transform = lambda x, *drawn, **_: draws.append(drawn) or x
    for _ in range(count):
        policy(torch.empty(x.shape[::-1]).mT)
    return draws


@pytest.mark.parametrize(
    ("ours", "theirs", "sides", "count"),
    [
        (dp.TrivialAugmentWide(), v2.TrivialAugmentWide(), (1, 1), 20_000),
        (dp.RandAugment(), v2.RandAugment(), (30, 100), 1000),
        (dp.RandAugment(3, 30), v2.RandAugment(3, 30), (331, 9), 1000),
        (dp.RandAugment(1, 7), v2.RandAugment(1, 7), (9, 662), 1000),
    ],
)
def test_a_policy_s_draws(ours, theirs, sides, count):
    x = noise(*sides, 1)
    drawn = run(ours, x, count)[1]
    numbers, amounts = drawn["operations"].ravel(), drawn["amounts"].ravel().astype(float)
    names, magnitudes = map(np.array, zip(*their_draws(theirs, x, count), strict=True))
    number_of = {their_name(name): number for number, name in enumerate(OPERATIONS)}
    assert len(numbers) == len(names)
    assert_same_distribution(numbers, [number_of[name] for name in names])
    for number, operation in enumerate(THEIRS[:-1]):
        own, other = amounts[numbers == number], magnitudes[names == their_name(operation)]
        if operation == "solarize":  # what counts is the first level that is inverted
            own, other = np.ceil(own), np.ceil(np.float32(255 * other))
        elif operation.startswith("translate"):
            own, other = np.trunc(own), np.trunc(other)
        else:
            own, other = their_magnitude(operation, own).round(5), other.round(5)
        assert set(own) == set(other), operation
        assert_same_distribution(own, other)


def test_color_jitter_s_draws_and_order():
    arguments, names = (0.4, 1.5, (0.2, 0.9), 0.1), ["brightness", "contrast", "saturation", "hue"]
    theirs, x = v2.ColorJitter(*arguments), IMAGES[1]
    outputs, drawn = run(dp.ColorJitter(*arguments), x)
    orders = np.vectorize(lambda number: names.index(OPERATIONS[number]))(drawn["operations"])
    factors = np.take_along_axis(drawn["amounts"], orders.argsort(), 1)
    params = [theirs.make_params([]) for _ in range(COUNT)]
    digits = np.array([64, 16, 4, 1])
    assert_same_distribution(orders @ digits, [p["fn_idx"].numpy() @ digits for p in params])
    for name, values in zip(names, factors.T, strict=True):
        assert_same_distribution(values, [p[f"{name}_factor"] for p in params])
    assert np.abs(np.corrcoef(factors.T) - np.eye(4)).max() < 0.08
    for ours, order, values in zip(outputs[:50], orders, factors.tolist(), strict=False):
        given = {f"{name}_factor": value for name, value in zip(names, values, strict=True)}
        transform = functools.partial(theirs.transform, params=given | {"fn_idx": order})
        assert (ours != on_tensor(transform, x)).mean() < 0.01


def test_grayscale_is_pillow_s(tmp_path):
    # With the colours that lie half way between two levels.
    colours = noise(2048, 1024, 3)
    is_tie = colours @ np.array([19595, 38470, 7471]) % 65536 == 32768
    x = np.concatenate([colours[is_tie], colours[0]])[None]
    assert is_tie.sum() > 10
    write(tmp_path, {"a.png": encoded(x)})
    ((_, ours),) = dp.Recipe(dp.Decode(), dp.Grayscale(3)).run(tmp_path)
    assert_same(ours, np.array(v2.Grayscale(3)(Image.fromarray(x))))


def box_of(is_inside):
    """Top, left, height and width."""
    rows, columns = np.flatnonzero(is_inside.any(1)), np.flatnonzero(is_inside.any(0))
    return (rows[0], columns[0], len(rows), len(columns)) if len(rows) else (0, 0, 0, 0)


def assert_same_boxes(ours, theirs):
    boxes = (np.array([box_of(is_inside) for is_inside in all_]) for all_ in (ours, theirs))
    for a, b in zip(*([*x.T, x[:, 2] * x[:, 3], x[:, 2] - x[:, 3]] for x in boxes), strict=True):
        assert_same_distribution(a, b)


@pytest.mark.parametrize(
    ("sides", "arguments"),
    [((40, 50), (0.5,)), ((8, 90), (1,)), ((30, 30), (0.9, (0.3, 1), (2, 3))), ((3, 4), (1,))],
)
def test_erased_boxes(sides, arguments):
    x, theirs = np.ones((*sides, 1), np.uint8), v2.RandomErasing(*arguments)
    ours = run(dp.RandomErasing(*arguments), x)[0]
    assert_same_boxes(ours[..., 0] == 0, [on_tensor(theirs, x)[..., 0] == 0 for _ in range(COUNT)])


def test_erasing_given_its_box_and_its_noise():
    x, spec = noise(30, 40, 3, dtype="f4"), dp.DataSpec(types.FLOAT, "HWC")
    stage = dp.RandomErasing(1, value=(0.5, -2, 3))
    drawn = run(stage, x, 20, spec=spec)[1]
    for y in stage.reference([x] * 20, spec, **drawn):
        i, j, h, w = box_of((y != x).any(2))
        values = torch.tensor(stage.value)[:, None, None]
        erase = functools.partial(v2.functional.erase, i=i, j=j, h=h, w=w, v=values)
        assert h * w > 0
        assert_same(y, on_tensor(erase, x))
    ours = run(dp.RandomErasing(1, value="random"), x, 50, spec=spec)[0]
    theirs = np.array([on_tensor(v2.RandomErasing(1, value="random"), x) for _ in ours])
    ours, theirs = ours[ours != x], theirs[theirs != x]
    assert_same_distribution(ours, theirs)
    assert len(set(ours)) > 0.99 * len(ours) and abs(np.corrcoef(ours[1:], ours[:-1])[0, 1]) < 0.03


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_mixing_given_its_draws(name):
    images, labels = noise(4, 3, 20, 31, dtype="f4"), np.array([2, 0, 1, 2])
    spec = dp.DataSpec(types.FLOAT, "CHW")
    ours, theirs = getattr(dp, name)(1), getattr(v2, name)(alpha=1.0, num_classes=3)
    values = run(ours, lambda: images, 4, 20, spec)[1]
    for first in range(0, 80, 4):
        drawn = {key: value[first : first + 4] for key, value in values.items()}
        middle = iter((drawn["draws"][0, :0:-1] * [31, 20]).astype(int))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(theirs._dist, "sample", lambda _, drawn=drawn: drawn["share_0"][0])
            patch.setattr(torch, "randint", lambda *_, m=middle, **__: torch.tensor([next(m)]))
            expected = theirs(torch.tensor(images), torch.tensor(labels))
        rows = ours.for_field("label", spec).reference(labels, dp.DataSpec(classes=3), **drawn)
        np.testing.assert_allclose(rows, expected[1], atol=1e-6, equal_nan=False)
        mixed = ours.reference(images, spec, **drawn)
        np.testing.assert_allclose(mixed, expected[0], rtol=1e-5, equal_nan=False)


@pytest.mark.parametrize(
    "make",
    [
        lambda of, mix_up, cut_mix: mix_up,
        lambda of, mix_up, cut_mix: cut_mix,
        lambda of, mix_up, cut_mix: of.RandomChoice([mix_up, cut_mix]),
        lambda of, mix_up, cut_mix: of.RandomApply([cut_mix], 0.3),
    ],
    ids=["mix_up", "cut_mix", "either", "sometimes"],
)
def test_the_mixers_draws(make):
    class Ours:
        RandomChoice = staticmethod(lambda stages: dp.RandomChoice(*stages))
        RandomApply = staticmethod(lambda stages, chance: dp.RandomApply(*stages, chance))

    pair, count = np.zeros((2, 1, 12, 17), np.float32), 1500
    pair[1], spec = 1, dp.DataSpec(types.FLOAT, "CHW")
    ours = run(make(Ours, dp.MixUp(0.2), dp.CutMix(1)), lambda: pair, 2, count, spec)[0][::2, 0]
    mixer = make(v2, v2.MixUp(alpha=0.2, num_classes=2), v2.CutMix(alpha=1.0, num_classes=2))
    theirs = np.array([mixer(torch.tensor(pair), torch.arange(2))[0][0, 0] for _ in range(count)])
    assert_same_distribution(ours.mean((1, 2)).round(4), theirs.mean((1, 2)).round(4))
    assert_same_boxes(ours > 0.5, theirs > 0.5)


def test_choices_are_for_each_sample():
    def choice(module, listed):
        dims = [module.ColorJitter((share, share)) for share in (0.25, 0.5, 0.75)]
        return module.RandomApply(*listed(module.RandomChoice(*listed(*dims))), 0.7)

    x = np.full((1, 1, 3), 200, np.uint8)
    ours, theirs = choice(dp, lambda *stages: stages), choice(v2, lambda *stages: [list(stages)])
    levels = run(ours, x)[0][:, 0, 0, 0]
    assert set(levels) == {50, 100, 150, 200}
    assert_same_distribution(levels, [on_tensor(theirs, x)[0, 0, 0] for _ in range(COUNT)])
