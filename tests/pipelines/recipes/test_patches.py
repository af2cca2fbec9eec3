import dali_norm.pipelines as dp
import numpy as np
import pytest
import torch
from dali_norm.pipelines.recipes.caching import cache_for
from dali_norm.pipelines.recipes.plan import plan_for
from PIL import Image

from dali_norm.backends import library
from folders import assert_same, cli, noise
from scans import arrays, assert_checks, assert_close, head, nifti, samples

AFFINE = np.array([[0, -1.2, 0, 5], [0.9, 0, 0, -7], [0, 0, 1.7, 1], [0, 0, 0, 1]])


def cases(root, count=4, shape=(40, 48, 44)):
    for n in range(count):
        x, mask = head(shape, seed=n)
        nifti(root / f"x/{n}.nii.gz", np.moveaxis(x, 0, 3), AFFINE)
        nifti(root / f"y/{n}.nii.gz", mask, AFFINE)
    return dp.Folder(root / "x", masks=root / "y", kind="arrays")


def test_the_first_stages_are_monai_s(tmp_path, device):
    from monai import transforms

    x, _ = head((128, 130, 120))
    ((y,),) = samples(arrays(tmp_path, [x]), *dp.patches().stages[:4], device=device)
    theirs = transforms.NormalizeIntensity(nonzero=True, channel_wise=True)
    assert_close(y, theirs(transforms.CropForeground()(x)).numpy(), 1e-4)


@pytest.mark.parametrize("cache", ["100MB", "700kB"])
def test_the_cache_changes_no_batch_and_then_no_file_is_read(tmp_path, cache, device):
    data = cases(tmp_path)
    recipe = dp.patches(24, decode=dp.DecodeArray(orientation="RAS", spacing=1.5))
    loaders = [
        dp.Loader(data, recipe, batch_size=2, cache=own, device=device) for own in (None, cache)
    ]
    expected = [list(loaders[0]) for _ in range(6)]
    for epoch, batches in enumerate(expected):
        for batch, right in zip(loaders[1], batches, strict=True):
            assert batch.images.shape == (2, 2, 24, 24, 24)
            assert all(
                map(torch.equal, (*batch, batch.fields["affine"]), (*right, right.fields["affine"]))
            )
        for file in data.files + data.masks if (epoch, cache) == (0, "100MB") else []:
            open(file, "w").close()
    assert 0 < loaders[1]._cache.holds.sum() < 4 or cache == "100MB"


def test_the_cache_holds_the_z_scores_and_the_foreground(tmp_path):
    data = cases(tmp_path, 1)
    plan = plan_for(data, dp.patches().stages, "cpu", "plugin")
    cache = cache_for(plan, data, 1, np.ones(1, bool), None)
    assert plan.steps[cache.steps - 1].stage.name == "normalize" and "foreground" in cache.specs


@pytest.mark.parametrize("layout", ["DHW", "DHWC", "CDHW"])
def test_any_volume_gives_cdhw_and_a_small_one_is_padded(tmp_path, layout, backend_target):
    x, mask = head((20, 40, 30))
    x = {"DHW": x[0], "DHWC": np.moveaxis(x, 0, 3), "CDHW": x}[layout]
    data, where = (
        arrays(tmp_path, [x, 0 * x], [mask, 0 * mask], 4),
        {"device": backend_target.device, "backend": backend_target.backend},
    )
    for y, its_mask in samples(data, dp.patches((32, 16, 16)), **where):
        assert y.shape == (1 + ("C" in layout), 32, 16, 16) and np.isfinite(y).all()
        assert (its_mask == dp.PADDING_LABEL).any()
    assert_checks(data, dp.patches((32, 16, 16)), **where)


def test_a_third_is_on_the_mask_and_the_mask_stays_on_its_lesion(tmp_path, device):
    data = cases(tmp_path, 1, (64, 64, 64)).subset([0] * 600)
    loader = dp.Loader(data, dp.patches(5), batch_size=50, cache="900MB", device=device)
    images, masks = (torch.cat(parts).cpu() for parts in zip(*loader, strict=True))
    assert 0.27 < (masks[:, 2, 2, 2] == 1).float().mean() < 0.4
    assert (images[:, 0][masks == 1] > 3).float().mean() > 0.98
    assert (images[:, 0][masks == 0] < 5).float().mean() > 0.98


@pytest.mark.parametrize("cache", [None, "99MB"])
@pytest.mark.parametrize("layout", ["CDHW", "CWHD"])
def test_the_affine_takes_the_output_s_voxels_to_the_world(tmp_path, layout, cache, device):
    indices = np.moveaxis(np.indices((30, 34, 28)), 0, 3)
    world = np.pad(indices @ AFFINE[:3, :3].T + AFFINE[:3, 3] + 500, [(3, 2)] * 3 + [(0, 0)])
    shifted = AFFINE @ np.array([[1, 0, 0, -3], [0, 1, 0, -3], [0, 0, 1, -3], [0, 0, 0, 1]])
    data = dp.Files([nifti(tmp_path / "a.nii", world.astype("f4"), shifted)] * 12, kind="arrays")
    stages = (
        dp.DecodeArray(layout, orientation="LPS", spacing=1.1),
        dp.CropToForeground(),
        dp.CenterCrop((24, 25, 26)),
        dp.RandomApply(dp.RandomAffine(30)),
        dp.RandomCrop((12, 13, 14), padding=0),
        dp.RandomRot90("DW"),
        dp.RandomFlip(axis="D"),
        dp.CenterCrop((3, 4, 5)),
        dp.Normalize(mean=500, stddev=1, flip_probability=0.5),
    )
    for y, affine in samples(data, *stages, device=device, cache=cache):
        places = np.moveaxis(np.indices(y.shape[1:]), 0, 3) @ affine[:3, :3].T + affine[:3, 3]
        assert_close(np.moveaxis(y, 0, 3), places, 1e-3)


def test_there_is_no_affine_that_might_be_wrong(tmp_path):
    class Own(dp.Stage):
        def apply(self, x, spec):
            return x[:, 1:]

    data = dp.Folder(nifti(tmp_path / "a.nii", noise(5, 6, 7), AFFINE), kind="arrays")
    assert_close(samples(data, dp.volumes())[0][1], AFFINE, 1e-6)
    for stage in Own(), dp.Normalize(mirror=True):
        assert len(samples(data, dp.DecodeArray(), stage)[0]) == 1


def test_pictures_have_three_slices_and_the_mask(tmp_path):
    cases(tmp_path, 2)
    given = tmp_path / "x", "--pipeline", "patches", "--size", "48", "--masks", tmp_path / "y"
    assert cli("augment", *given, "--out", tmp_path / "out", "--format", "png").exit_code == 0
    assert cli("check", *given, "--plot", tmp_path / "check.png").exit_code == 0

    def is_red(name):
        pixels = np.asarray(Image.open(tmp_path / name).convert("RGB")).astype(int)
        return pixels[..., 0] - pixels[..., 1] > 50

    slices = is_red("out/0.nii.gz.png")
    assert slices.shape == (48, 3 * 48 + 4)
    assert all(10 < part.sum() < 100 for part in np.array_split(slices, 3, axis=1))
    assert is_red("out/contact_sheet.png").sum() > 2000 and is_red("check.png").sum() > 2000
    assert cli("augment", *given[:5], "--out", tmp_path / "bare").exit_code == 0
    assert_same(np.load(tmp_path / "bare/0.nii.gz.npy").shape, (2, 48, 48, 48))


def test_resuming_gives_the_same_patches(tmp_path, device):
    data = cases(tmp_path)
    first, second = (
        dp.Loader(data, dp.patches(16), batch_size=1, cache="50MB", device=device) for _ in range(2)
    )
    list(first), next(iter(first))
    second.load_state_dict(first.state_dict())
    first.load_state_dict(first.state_dict())
    for pair in zip(first, second, strict=True):
        assert all(map(torch.equal, *pair))


def test_with_no_plugin(tmp_path, monkeypatch):
    data = cases(tmp_path, 2)
    recipe = dp.patches(16, decode=dp.DecodeArray(orientation="RAS", spacing=2))
    monkeypatch.setattr(library, "_problem", "It is missing.")
    assert_checks(data, recipe, backend="python", cache="9MB")
    stages = dp.DecodeArray(), dp.CropToForeground(), dp.RandomCrop((3, 3, 3), foreground=1)
    assert all(mask[1, 1, 1] == 1 for _, mask, _ in samples(data, *stages, backend="python"))
