"""SciPy judges the warp, and torchvision what its arguments mean."""

import dali_norm.pipelines as dp
import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torchvision.transforms import InterpolationMode, v2

from folders import PHOTOS, assert_same, noise
from judges import assert_same_distribution
from scans import arrays, assert_checks, assert_close, nifti, samples

WILD = {"degrees": 40, "translate": (0.1, 0.2), "scale": (0.6, 1.5), "shear": (-10, 10, -5, 5)}


def test_a_full_size_volume_and_its_mask_are_scipy_s(tmp_path, device):
    x, ids = noise(128, 128, 128, 2, dtype="f4"), noise(128, 128, 128) % 7
    data = dp.Files(
        [nifti(tmp_path / "x.nii", x)], masks=[nifti(tmp_path / "y.nii", ids)], kind="arrays"
    )
    ((y, mask, matrix),) = samples(
        data, dp.DecodeArray(), dp.RandomAffine(**WILD, fill=-5), device=device
    )
    is_inside = (
        ndimage.affine_transform(np.ones(ids.shape), matrix, order=0, mode="grid-constant") > 0
    )
    assert 0.1 < is_inside.mean() < 0.99
    for channel in range(2):
        expected = ndimage.affine_transform(x[..., channel], matrix, order=1, mode="nearest")
        assert_close(y[channel], np.where(is_inside, expected, -5), 1e-4)
    assert_same(
        mask,
        ndimage.affine_transform(ids.astype(int), matrix, order=0, mode="grid-constant", cval=-100),
    )


def test_a_volume_turns_about_each_axis(tmp_path):
    data = dp.Files([nifti(tmp_path / "a.nii", noise(5, 6, 7))] * 400, kind="arrays")
    matrices = np.array([m for _, m in samples(data, dp.DecodeArray(), dp.RandomAffine(30))])
    assert_close(matrices @ (2, 2.5, 3, 1), np.tile((2, 2.5, 3, 1), (400, 1)), 1e-6)
    for angles in Rotation.from_matrix(matrices[:, :3, :3]).as_euler("XYZ", degrees=True).T:
        assert_same_distribution(angles, np.linspace(-30, 30, 4000))
    ((_, matrix),) = samples(
        data.subset([0]), dp.DecodeArray(), dp.RandomAffine([(0, 0), (20, 30), (0, 0)])
    )
    assert_close(matrix[1], (0, 1, 0, 0), 1e-9)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
def test_a_photo_is_torchvision_s(interpolation, device):
    options = {
        "degrees": (25, 25),
        "scale": (0.8, 0.8),
        "shear": (12, 12, -7, -7),
        "fill": (9, 99, 199),
    }
    stage = dp.RandomAffine(**options, interpolation=interpolation)
    ((y,),) = samples(PHOTOS / "chelsea.png", dp.Decode(), stage, device=device)
    theirs = v2.RandomAffine(**options, interpolation=InterpolationMode(interpolation))
    errors = np.abs(y.astype(int) - theirs(Image.open(PHOTOS / "chelsea.png").convert("RGB")))
    # Pillow's nearest has 16 bits after the point.
    assert (errors > 1).mean() <= (0.005 if interpolation == "nearest" else 0)


def test_draws_are_torchvision_s(tmp_path):
    ramps = np.indices((41, 61), "f4")
    data, theirs = (
        arrays(tmp_path, [ramps], repeats=500),
        v2.RandomAffine(**WILD, interpolation=InterpolationMode.BILINEAR),
    )
    torch.manual_seed(0)

    def around_the_centre(images):
        centre = np.array(images)[:, :, 20:22, 30:32]
        return np.hstack(
            [
                centre[..., 0, 0],
                centre[..., 0, 1] - centre[..., 0, 0],
                centre[..., 1, 0] - centre[..., 0, 0],
            ]
        ).T

    ours = [y for _, y in dp.Recipe(dp.DecodeArray("CHW"), dp.RandomAffine(**WILD)).run(data)]
    expected = [theirs(torch.from_numpy(ramps)).numpy() for _ in range(500)]
    for pair in zip(around_the_centre(ours), around_the_centre(expected), strict=True):
        assert_same_distribution(*pair)


@pytest.mark.parametrize(
    ("layout", "dtype", "interpolation"),
    [
        ("CDHW", "f4", "bilinear"),
        ("DHWC", "i2", "bicubic"),
        ("DHW", "u2", "nearest"),
        ("HWC", "u1", "bilinear"),
        ("CHW", "f2", "bicubic"),
        ("HW", "u4", "bilinear"),
        ("HWD", "i1", "bilinear"),
        ("FHWC", "i4", "nearest"),
    ],
)
def test_any_type_and_layout_fused_with_a_crop(tmp_path, layout, dtype, interpolation, device):
    shapes = [
        [{"C": 3, "F": 2}.get(axis, side + n) for n, axis in enumerate(layout)]
        for side in (9, 30, 37)
    ]
    images = [noise(*shape, dtype=dtype) for shape in shapes]
    data = arrays(
        tmp_path,
        images,
        [noise(*np.compress([a != "C" for a in layout], x.shape)) % 9 for x in images],
        2,
    )
    warp, size = (
        dp.RandomAffine(**WILD, interpolation=interpolation, fill=7),
        (20, 21, 22)[-2 - ("D" in layout) :],
    )
    crops = dp.RandomCrop(size, 2, True, fill=3, foreground=0.5), dp.CenterCrop(size)
    for first, crop in zip((warp, dp.RandomApply(warp)), crops, strict=True):
        assert_checks(data, dp.DecodeArray(layout), first, crop, device=device)


def test_only_the_patch_is_computed_and_it_is_the_same(tmp_path, device):
    from dali_norm.pipelines.recipes.plan import plan_for

    data = arrays(tmp_path, [noise(2, 50, 60, 70, dtype="f4")], [noise(50, 60, 70)], 8)
    warp, crop = dp.RandomApply(dp.RandomAffine(**WILD)), dp.CenterCrop((20, 70, 31))
    plan = plan_for(data, dp.Recipe(dp.DecodeArray(), warp, crop).stages, device, "plugin")
    assert [group.operator for group in plan.groups] == [None, None, "warp"]
    assert_checks(data, dp.DecodeArray(), warp, crop, device=device)


@pytest.mark.parametrize("backend", ["numba", "python"])
def test_other_backends(tmp_path, backend):
    data = arrays(tmp_path, [noise(9, 10, 11)], [noise(9, 10, 11)])
    stages = (
        dp.DecodeArray(),
        dp.RandomAffine(**WILD, interpolation="bicubic"),
        dp.CenterCrop((5, 5, 5)),
    )
    ((x, mask),), ((y, its_mask),) = (
        samples(data, *stages, device="cpu", backend=b) for b in (backend, "plugin")
    )
    assert_close(x.astype(int), y, 1)
    assert_same(mask, its_mask)


@pytest.mark.parametrize(
    "options",
    [
        {"degrees": -1},
        {"degrees": (1, 2, 3)},
        {"degrees": np.nan},
        {"translate": (2, 0)},
        {"translate": 0.1},
        {"scale": (0, 1)},
        {"scale": 2},
        {"shear": 90},
        {"interpolation": "lanczos"},
        {"fill": "edge"},
    ],
    ids=str,
)
def test_bad_arguments(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` is"):
        dp.RandomAffine(**{"degrees": 10} | options)


@pytest.mark.parametrize(
    ("fill", "words"),
    [(-1, "uint8 cannot hold"), (np.nan, "uint8 cannot hold"), ((1, 2), "2 numbers")],
)
def test_a_fill_must_fit(fill, words):
    for stage in dp.RandomAffine(10, fill=fill), dp.RandomCrop(9, 1, fill=fill):
        with pytest.raises(ValueError, match=words):
            samples(PHOTOS, dp.Decode(), stage)


@pytest.mark.parametrize(("layout", "axes"), [("HWC", "HW"), ("CDHW", "HW"), ("DHWC", "WD")])
def test_quarter_turns(tmp_path, layout, axes, device):
    x = noise(*map({"C": 5, "D": 40, "H": 70, "W": 90}.get, layout), dtype="u2")
    data, stages = (
        arrays(tmp_path, [x], [x.take(0, layout.index("C")) % 3], 24),
        (dp.DecodeArray(), dp.RandomRot90(axes)),
    )
    turned = [np.rot90(x, n, list(map(layout.index, axes))) for n in range(4)]
    found = [
        [np.array_equal(y, own) for own in turned].index(True)
        for y, _ in samples(data, *stages, device=device)
    ]
    assert set(found) == {0, 1, 2, 3}
    assert_checks(data, *stages, device=device, limit=8)
