"""MONAI judges orientation and spacing."""

import itertools

import dali_norm.pipelines as dp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from folders import assert_same, noise
from scans import arrays, assert_checks, assert_close, nifti, samples

AXES = [
    np.eye(3)[:, order] * signs
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]
OBLIQUE = [
    Rotation.from_rotvec(turn).as_matrix()
    for turn in np.random.default_rng(0).normal(0, 1, (12, 3))
]
TILTED = [
    np.array([[1, 0, 0], [0, 1, tilt], [0, 0, 1]]) @ axes
    for tilt in (0.3, -0.3)
    for axes in AXES[::16]
]


def scans(root, directions, sizes, shape=(23, 30, 14)):
    for n, axes in enumerate(directions):
        affine = np.eye(4)
        affine[:3] = np.column_stack([axes * sizes, (-80.5, 31, 12.25)])
        nifti(root / f"x/{n:02}.nii", noise(*shape, 2, dtype="i2", seed=n), affine)
        nifti(root / f"y/{n:02}.nii", noise(*shape, seed=n) % 5, affine)
    return dp.Folder(root / "x", masks=root / "y", kind="arrays")


def by_monai(path, mode, orientation, spacing):
    from monai import transforms

    x = transforms.LoadImage(ensure_channel_first=True)(path)
    x = transforms.Orientation(orientation, labels=None)(x) if orientation else x
    return transforms.Spacing(spacing, mode=mode)(x) if spacing else x


def assert_monai_s(data, orientation, spacing, device, least_clear):
    found = samples(data, dp.DecodeArray(orientation=orientation, spacing=spacing), device=device)
    for (y, mask, affine), file, its_mask in zip(found, data.files, data.masks, strict=True):
        expected = by_monai(file, "bilinear", orientation, spacing)
        assert y.dtype == (np.float32 if spacing else np.int16)
        assert_close(y, expected.numpy(), 1e-5 * 65535 if spacing else 0)
        assert_close(affine, expected.affine.numpy(), 1e-6)
        # Halfway between two voxels, MONAI's choice goes by its rounding errors.
        back = np.linalg.solve(by_monai(file, None, None, None).affine.numpy(), affine)
        positions = np.moveaxis(np.indices(mask.shape), 0, 3) @ back[:3, :3].T + back[:3, 3]
        is_clear = (np.abs(positions % 1 - 0.5) > 1e-7).all(axis=3)
        ids = by_monai(its_mask, "nearest", orientation, spacing)[0].numpy()
        assert is_clear.mean() > least_clear
        assert_close(mask[is_clear], ids[is_clear], 0)


@pytest.mark.parametrize(
    ("directions", "orientation", "spacing"),
    [
        (AXES, "RAS", None), (AXES, "PIL", None), (AXES, "RAS", (1, 1, 1)), (AXES[::7], None, 2),
        (OBLIQUE, "RAS", (1, 1, 1)), (OBLIQUE, "LPS", (1.7, 0.6, 3)), (TILTED, "RAS", (1, 1, 1)),
    ],
    ids=lambda value: f"{len(value)} scans" if isinstance(value, list) else str(value),
)  # fmt: skip
def test_scans_are_monai_s(tmp_path, directions, orientation, spacing, device):
    data = scans(tmp_path, directions, (0.7617, 1.1331, 2.4713))
    assert_monai_s(data, orientation, spacing, device, least_clear=0.9)
    stage = dp.DecodeArray(orientation=orientation, spacing=spacing)
    assert_checks(data, stage, device=device, limit=6, cache="50MB")


@pytest.mark.parametrize("sizes", [(1, 1, 1), (1.0005, 1, 0.9995), (2, 0.5, 1.5), (0.5, 4, 1.25)])
def test_round_spacings_where_voxels_tie(tmp_path, sizes, device):
    data = scans(tmp_path, AXES[::5], sizes, (16, 32, 8))
    assert_monai_s(data, "RAS", 1, device, least_clear=0.3)


def test_no_data_does_not_spread(tmp_path, device):
    x = np.full((20, 20, 20), 900, "f4")
    x[:, :7] = np.nan
    nifti(tmp_path / "a.nii", x, np.diag([2.2, 2.2, 2.2, 1]))
    ((y, _),) = samples(tmp_path, dp.DecodeArray(spacing=1), device=device)
    assert np.isnan(y[:, :15]).all()
    assert_close(y[:, 15:], 900, 1e-3)
    assert_checks(tmp_path, dp.DecodeArray(spacing=1), device=device)


def test_scans_that_have_no_grid_are_named(tmp_path):
    x = noise(5, 6, 7)
    nifti(tmp_path / "good.nii", x)
    flat = nifti(tmp_path / "flat.nii", x)
    flat.write_bytes(flat.read_bytes()[:312] + bytes(16) + flat.read_bytes()[328:])  # srow_z
    with pytest.raises(ValueError, match=r"flat\.nii: its affine is singular"):
        samples(tmp_path, dp.DecodeArray(orientation="RAS"))
    assert_same(samples(tmp_path, dp.DecodeArray())[0][0], x)
    unscanned = dp.Files([tmp_path / "good.nii", flat], kind="arrays", scan=False)
    with pytest.raises(ValueError, match=r"flat\.nii is unusable \(its affine is singular"):
        samples(unscanned, dp.DecodeArray(spacing=1))
    with pytest.raises(ValueError, match=r"good\.nii: that `spacing` would make it 4001 x 5001"):
        samples(tmp_path / "good.nii", dp.DecodeArray(spacing=0.001))
    with pytest.raises(ValueError, match=r"0\.npy: it does not say where its voxels lie"):
        samples(arrays(tmp_path, [x]), dp.DecodeArray(spacing=1))


@pytest.mark.parametrize(
    "options",
    [{"orientation": "RAR"}, {"orientation": "RA"}, {"orientation": 3}, {"spacing": (1, 1)},
     {"spacing": 0}, {"spacing": (1, np.nan, 1)}, {"layout": "HHW"}],
    ids=str,
)  # fmt: skip
def test_bad_options(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` is"):
        dp.DecodeArray(**options)
