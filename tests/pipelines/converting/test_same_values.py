"""With its draws pinned, each class gives the library's own pixels on a real photo."""

import dali_norm.pipelines as dp
import numpy as np
import pytest
import torch
import torchvision.transforms as v1
from PIL import Image
from timm.data import auto_augment as timm_policies
from torchvision.transforms import InterpolationMode, v2

from folders import PHOTOS, encoded, write
from stage_runs import run

PHOTO = Image.open(PHOTOS / "chelsea.png").convert("RGB")
NEAREST, BILINEAR, BICUBIC = map(InterpolationMode, ("nearest", "bilinear", "bicubic"))
FILL = (124, 116, 104)
MODES = "constant", "edge", "reflect", "symmetric"


def in_hwc(x):
    return (
        np.atleast_3d(np.asarray(x)) if isinstance(x, Image.Image) else x.numpy().transpose(1, 2, 0)
    )


def ours(transform, device, count=1):
    data = dp.Files([PHOTOS / "chelsea.png"] * count)
    outputs = [x for _, x in dp.convert(transform).run(data, device=device)]
    return [x if x.shape[2] <= 3 else x.transpose(1, 2, 0) for x in outputs]


def errors(x, y):
    assert x.shape == y.shape and x.dtype == y.dtype
    found = np.abs(x.astype(float) - y).max(2)
    assert np.isfinite(found).all()
    return found


def exact(t):
    return [
        t.Resize(99), t.Resize((50, 700), BICUBIC), t.Resize([256], max_size=300),
        t.Resize(64, InterpolationMode.NEAREST_EXACT), t.Resize(77, InterpolationMode.LANCZOS),
        t.Resize(64, Image.BICUBIC), t.CenterCrop(224), t.CenterCrop((333, 21)), t.Pad(3, FILL),
        t.Pad((-5, 2, 7, -1)), *(t.Pad((4, 290), 9, mode) for mode in MODES),
        *(t.RandomCrop((306, 455), (1, 2, 3, 4), fill=FILL, padding_mode=mode) for mode in MODES),
        t.RandomResizedCrop(80, (1, 1), (1, 1), BICUBIC), t.RandomHorizontalFlip(1),
        t.RandomVerticalFlip(1), t.RandomEqualize(1), t.RandomInvert(1), t.RandomPosterize(3, 1),
        t.RandomSolarize(100, 1), t.Grayscale(), t.Grayscale(3), t.RandomGrayscale(1),
        t.RandomRotation((90, 90), expand=True), t.RandomRotation((0, 0), BICUBIC, True),
        t.RandomApply([t.Pad(1), t.RandomInvert(1)], 1), t.RandomApply([t.Pad(1)], 0),
        t.RandomChoice([t.Pad(1), t.Pad(2)], p=[0, 3]), t.PILToTensor(),
        t.Compose([t.Grayscale(), t.RandomInvert(1), t.Pad(2, 9), t.PILToTensor(), t.ToPILImage()]),
    ]  # fmt: skip


ONLY_IN_V2 = [
    v2.Resize(None, max_size=200), v2.RandomResize(99, 100), v2.RandomShortestSize(250, 333),
    v2.RandomShortestSize([77]), v2.ScaleJitter((200, 100), (1.5, 1.5)), v2.Identity(), v2.RGB(),
    v2.Compose([v2.Grayscale(), v2.RGB()]), v2.ToDtype(torch.float32, scale=True),
    v2.Pad(2, {Image.Image: 7, "others": 9}), torch.nn.Sequential(v2.RGB(), torch.nn.Identity()),
    v2.Compose([v2.ToImage(), v2.GaussianNoise(-0.11, 0)]),
]  # fmt: skip


def named(transform):
    return f"{'v2' if '.v2' in type(transform).__module__ else 'v1'} {type(transform).__name__}"


@pytest.mark.parametrize("transform", [*exact(v1), *exact(v2), *ONLY_IN_V2], ids=named)
def test_equal_to_pillow_s(transform, device):
    assert errors(*ours(transform, device), in_hwc(transform(PHOTO))).max() == 0


def warps(t):
    for own in NEAREST, BILINEAR, BICUBIC:
        yield t.RandomRotation((33.3, 33.3), own, fill=FILL)
        yield t.RandomRotation((-110, -110), own, expand=True)
        yield t.RandomRotation((20, 20), own, expand=True, center=(40, 77.5), fill=9)
        yield t.RandomAffine((12, 12), None, (1.3, 1.3), (9, 9, -14, -14), own, FILL)
        yield t.RandomAffine((-70, -70), (0, 0), (0.6, 0.6), interpolation=own, center=(100, 20))


def assert_warped_alike(x, y):
    assert (errors(x, y) > 1).mean() <= 0.001


@pytest.mark.parametrize("transform", [*list(warps(v1))[5:10], *warps(v2)], ids=named)
def test_a_warp(transform, device):
    assert_warped_alike(*ours(transform, device), in_hwc(transform(PHOTO)))


@pytest.mark.parametrize("interpolation", [NEAREST, BILINEAR, BICUBIC])
def test_a_perspective(interpolation):
    transform = v2.RandomPerspective(0.6, 1, interpolation, FILL)
    outputs, drawn = run(dp.convert(transform).stages[-1], np.array(PHOTO), 4)
    for x, own in zip(outputs, drawn["coefficients"].tolist(), strict=True):
        assert_warped_alike(x, in_hwc(transform.transform(PHOTO, {"coefficients": own})))


def colours(t):
    return [
        t.ColorJitter(brightness=(1.3, 1.3)), t.ColorJitter(contrast=(0.4, 0.4)),
        t.ColorJitter(saturation=(1.7, 1.7)), t.ColorJitter(hue=(0.2, 0.2)),
        t.RandomAdjustSharpness(2.5, 1), t.RandomAutocontrast(1), t.GaussianBlur((9, 3), 1.7),
        t.GaussianBlur(23, (0.3, 0.3)),
    ]  # fmt: skip


@pytest.mark.parametrize("transform", [*colours(v1), *colours(v2)], ids=named)
def test_a_colour_operation_or_blur_is_within_a_level_of_that_on_tensors(transform, device):
    expected = in_hwc(transform(v2.functional.pil_to_tensor(PHOTO)))
    assert errors(*ours(transform, device), expected).max() <= 1


TO_FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
NORMALIZE = v2.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.1])


@pytest.mark.parametrize(
    "steps",
    [
        [v1.ToTensor()],
        [v1.ToTensor(), v1.CenterCrop(400), v1.RandomVerticalFlip(1), v1.Normalize(0.5, 0.5)],
        [v1.ToTensor(), v1.Pad(3, 0.25), NORMALIZE, v1.Normalize([-1, 0, 2], [2]), v1.Pad(1)],
        [v1.Grayscale(), v1.ToTensor(), v1.Normalize((0.13,), (0.31,))],
        [v1.PILToTensor(), v1.ConvertImageDtype(torch.float32), v1.Resize(100, BICUBIC)],
        [v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize([100], [50])],
        [v2.ToImage(), v2.ToDtype({torch.Tensor: torch.uint8, "others": torch.float32}, True)],
        [*TO_FLOATS, v2.GaussianBlur(5, 1), v2.GaussianNoise(0.3, 0), NORMALIZE],
        [*TO_FLOATS, v2.RandomApply([v2.GaussianNoise(0.7, 0, clip=False)], 1), v2.ToPureTensor()],
    ],
    ids=lambda steps: " ".join(type(step).__name__ for step in steps),
)
def test_on_floats(steps, device):
    transform = v2.Compose(steps)
    assert errors(*ours(transform, device), in_hwc(transform(PHOTO))).max() < 2e-5


def assert_same_outcomes(outputs, expected, levels):
    """Where only a sign is drawn, each side has the other's images."""
    distinct = [list({x.tobytes(): x for x in own}.values()) for own in (outputs, expected)]
    gaps = np.array([[errors(x, y).max() for y in distinct[1]] for x in distinct[0]])
    assert gaps.min(0).max() <= levels and gaps.min(1).max() <= levels


ROUNDED = ("Color", "Contrast", "Brightness", "Sharpness", "AutoContrast", "Desaturate")


@pytest.mark.parametrize("name", [name for name in timm_policies.NAME_TO_OP if "Blur" not in name])
def test_an_operation_of_timm(name, device):
    is_warp = name.startswith(("Rotate", "Shear", "Translate"))
    for magnitude, own in [(6, Image.BICUBIC), (2, Image.BILINEAR), (10, 0)][: 2 + is_warp]:
        settings = {"translate_const": 101, "img_mean": FILL, "interpolation": own}
        policy = timm_policies.AutoAugment(
            [[timm_policies.AugmentOp(name, 1, magnitude, settings)]]
        )
        outputs, expected = ours(policy, device, 8), [in_hwc(policy(PHOTO)) for _ in range(8)]
        if is_warp:
            for x in outputs:
                assert min((errors(x, y) > 1).mean() for y in expected) <= 0.001
            assert len({x.tobytes() for x in outputs}) == 2
        else:
            assert_same_outcomes(outputs, expected, name.startswith(ROUNDED))


@pytest.mark.parametrize("magnitude", [0, 4, 10])
def test_timm_s_blur_is_a_true_gaussian(magnitude, device):
    policy = timm_policies.AutoAugment([[timm_policies.AugmentOp("GaussianBlur", 1, magnitude)]])
    sigma = 0.1 + 0.19 * magnitude
    expected = v2.functional.gaussian_blur(v2.functional.pil_to_tensor(PHOTO), 21, sigma)
    assert errors(*ours(policy, device), in_hwc(expected)).max() <= 1


@pytest.mark.parametrize("name", v2.AutoAugment._AUGMENTATION_SPACE)
def test_an_operation_of_torchvision_s_policies(name, device):
    policy = v2.AutoAugment(interpolation=BILINEAR, fill=FILL)
    policy._policies = [[(name, 1, 7)]]
    expected = [in_hwc(policy(PHOTO)) for _ in range(8)]
    is_warp = name.startswith(("Rotate", "Shear", "Translate"))
    outputs = ours(policy, device, 8)
    if is_warp:
        assert all(min((errors(x, y) > 1).mean() for y in expected) <= 0.001 for x in outputs)
    else:
        assert_same_outcomes(outputs, expected, name.startswith(ROUNDED))


def test_masks_follow_a_converted_transform(tmp_path, device):
    ids = np.array(PHOTO)[..., 0] // 16
    write(tmp_path, {"x.png": encoded(PHOTO), "y.png": encoded(ids)})
    data = dp.Files(["x.png"], masks=["y.png"], root=tmp_path, mask_fill=0)
    transform = v2.Compose([
        v2.Resize(200), v2.Pad(9, padding_mode="reflect"), v2.RandomInvert(1),
        v2.RandomRotation((25, 25), expand=True), v2.RandomHorizontalFlip(1),
    ])  # fmt: skip
    (batch,) = dp.Loader(data, transform, device=device)
    geometry = [transform.transforms[n] for n in (1, 3, 4)]
    expected = v2.Compose([v2.Resize(200, NEAREST), *geometry])(Image.fromarray(ids))
    assert (batch.masks[0].cpu().numpy() != np.array(expected)).mean() <= 0.001
