import collections

import dali_norm.pipelines as dp
import numpy as np
import pytest

from folders import PHOTOS, assert_same, noise
from scans import arrays, assert_checks, ball, head, samples


@pytest.mark.parametrize("margin", [0, 3, (9, 0, 2)])
def test_the_crop_is_monai_s(tmp_path, margin, device):
    from monai.transforms import CropForegroundd

    x, mask = head((128, 140, 150))
    x[1, 3, 70, 140], x[0, 0, 0, 0] = 1, -5
    data, stages = (
        arrays(tmp_path, [x], [mask], mask_fill=0),
        (dp.DecodeArray(), dp.CropToForeground(margin)),
    )
    ((y, its_mask),) = samples(data, *stages, device=device)
    expected = CropForegroundd(["x", "y"], "x", margin=margin)({"x": x, "y": mask[None]})
    assert_same(y, expected["x"].numpy())
    assert_same(its_mask, expected["y"][0].numpy().astype(int))


@pytest.mark.parametrize(
    ("layout", "dtype"), [("DHWC", "f4"), ("HWC", "u1"), ("HW", "f2"), ("HWD", "i4"), ("FHW", "u2")]
)
def test_any_type_and_layout_and_no_foreground(tmp_path, layout, dtype, device):
    images = [np.pad(noise(*[side] * len(layout), dtype=dtype), (3, 5)) for side in (1, 12, 35)]
    data = arrays(tmp_path, [*images, 0 * images[1]])
    assert_checks(data, dp.DecodeArray(layout), dp.CropToForeground(4), device=device, cache="50MB")
    assert (
        samples(data, dp.DecodeArray(layout), dp.CropToForeground(), device=device)[-1][0].shape
        == images[1].shape
    )


def centres(tmp_path, mask, *stages, count=300, device=None, **options):
    """How often each id is in the middle of the patch."""
    data = arrays(tmp_path, [mask.astype("f4")], [mask], count)
    loader = dp.Loader(
        data, dp.Recipe(dp.DecodeArray(), *stages), batch_size=20, device=device, **options
    )
    masks = np.concatenate([batch.masks.cpu() for batch in loader])
    return collections.Counter(masks[(..., *(n // 2 for n in masks.shape[1:]))].tolist())


@pytest.mark.parametrize("cache", [None, "200MB"])
def test_a_share_of_patches_is_on_the_mask(tmp_path, cache, device):
    mask = ball((40, 50, 60), (9, 10, 50), 3) + 2 * ball((40, 50, 60), (30, 40, 9), 3).astype("i1")
    mask[0] = -1
    found = centres(
        tmp_path, mask, dp.RandomCrop((8, 8, 9), foreground=0.5), device=device, cache=cache
    )
    assert 50 < found[1] < 100 and 50 < found[2] < 100


def test_a_large_foreground_is_drawn_evenly(tmp_path):
    mask = np.pad(np.indices((64, 64, 64), "i1").sum(0, "i2") % 4 + 1, 4)
    found = centres(tmp_path, mask, dp.RandomCrop((3, 3, 3), foreground=1), count=400)
    assert set(found) == {1, 2, 3, 4} and min(found.values()) > 65


@pytest.mark.parametrize(
    "before",
    [
        dp.RandomAffine(180, (0.1, 0.1), (1.5, 2)),
        dp.RandomApply(dp.RandomAffine(90, scale=(2, 2))),
        dp.RandomFlip(axis="H"),
        dp.RandomRot90(),
        dp.GaussianNoise(1),
    ],
    ids=lambda stage: stage.name,
)
@pytest.mark.parametrize("shape", [(48, 48, 48), (48, 48)])
def test_it_follows_the_mask_through_earlier_stages(tmp_path, before, shape, device):
    mask, crop = (
        ball(shape, (20, 28, 21)[-len(shape) :], 2).astype("u1"),
        dp.RandomCrop((3,) * len(shape), foreground=1),
    )
    assert centres(tmp_path, mask, before, crop, count=60, device=device, cache="99MB") == {1: 60}


def test_at_the_edge_in_a_choice_and_with_no_foreground(tmp_path, device):
    corner = np.zeros((20, 30), "u1")
    corner[0, 29] = 1
    data = arrays(tmp_path, [noise(20, 30)] * 2, [corner, 0 * corner], 10)
    for crop in (
        dp.RandomCrop(8, foreground=1),
        dp.RandomChoice(dp.RandomCrop((24, 8), pad_if_needed=True, foreground=1)),
    ):
        found = samples(data, dp.DecodeArray(), crop, device=device)
        assert [mask.max() for _, mask in found] == [1, 0] * 10
        assert len({x.tobytes() for x, _ in found[1::2]}) > 5
        assert not isinstance(crop, dp.RandomCrop) or min(mask.min() for _, mask in found) == 0
    with pytest.raises(ValueError, match=r"`foreground`.*the data has no masks"):
        samples(PHOTOS, dp.Decode(), dp.RandomCrop(8, foreground=0.3))
