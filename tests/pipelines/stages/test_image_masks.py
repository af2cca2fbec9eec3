"""Masks, through the scan, the stages, the checker and the loader."""

import os

import dali_norm.pipelines as dp
import numpy as np
import pytest
import torch
from nvidia.dali import fn
from PIL import Image
from torchvision import transforms

from folders import assert_same, encoded, names, noise, npy, reasons, write


def with_palette(ids):
    image = Image.fromarray(ids)
    image.putpalette(noise(256, 3).tobytes())
    return encoded(image)


@pytest.fixture
def pairs(tmp_path):
    """Each image's red channel is its mask, and is never 0."""
    for n in range(7):
        pixels = noise(20 + 3 * n, 41 - 2 * n, 3, seed=n) | 1
        mask = with_palette(pixels[..., 0]) if n % 2 else encoded(pixels[..., 0])
        write(
            tmp_path,
            {
                f"x/{'ab'[n % 2]}/{n}.bmp": encoded(pixels, ["PNG", "BMP"][n % 3 == 0]),
                f"y/{'ab'[n % 2]}/{n}.png": mask,
            },
        )
    return dp.Folder(tmp_path / "x", masks=tmp_path / "y", strict=True)


def unchanged(**options):
    return dp.Normalize(mean=0, stddev=1, **options)


@pytest.mark.parametrize(
    "stages",
    [
        [dp.RandomCrop(16), dp.RandomFlip(), dp.RandomFlip(axis="H")],
        [dp.RandomCrop((18, 30), padding=(1, 2, 3, 4)), dp.RandomFlip(), unchanged()],
        [dp.RandomCrop(40, pad_if_needed=True), unchanged(flip_probability=0.5)],
        [dp.CenterCrop(32)],
    ],
    ids=lambda stages: repr(dp.Recipe(*stages)),
)
def test_a_mask_moves_with_its_image(pairs, stages, device):
    recipe = dp.Recipe(dp.Decode(), *stages)
    dp.check(pairs, recipe, device=device).assert_ok()
    for batch in dp.Loader(pairs, recipe, batch_size=3, device=device):
        images, masks = batch
        red = images[..., 0].long()
        assert masks.dtype == torch.int64 and masks.equal(red.where(red != 0, dp.PADDING_LABEL))
        assert batch.labels.tolist() == [pairs.labels[index] for index in batch.indices]


def test_resized_masks_are_torchvision_s(pairs, device):
    theirs = transforms.Compose(
        [transforms.Resize(18, transforms.InterpolationMode.NEAREST), transforms.CenterCrop(16)]
    )
    (batch,) = dp.Loader(pairs, dp.validation(16), shuffle=False, device=device)
    assert_same(
        batch.masks.cpu().numpy(),
        np.int64([np.array(theirs(Image.open(path))) for path in pairs.masks]),
    )
    for recipe in dp.train(16), dp.validation(16), dp.default((7, 90)):
        dp.check(pairs, recipe, device=device).assert_ok()


def test_a_random_resized_crop_takes_the_same_box_of_both(tmp_path, device):
    ramps = np.dstack(np.mgrid[:200, :200].astype(np.uint8))
    ids = ramps[..., 0].astype(np.uint16) << 8 | ramps[..., 1]
    write(tmp_path, {"x.png": encoded(ramps[..., [0, 1, 1]]), "y.png": encoded(ids)})
    data = dp.Files(["x.png"] * 16, masks=["y.png"] * 16, root=tmp_path)
    recipe = dp.Recipe(dp.Decode(), dp.RandomResizedCrop(64))
    ((images, masks),) = dp.Loader(data, recipe, device=device)
    assert (torch.stack([masks >> 8, masks & 255], dim=-1) - images[..., :2]).abs().max() <= 1


@pytest.mark.parametrize("channels", [(), (2,)])
def test_patches_of_volumes(tmp_path, channels, device):
    for n in range(4):
        ids = noise(9 + n, 12, 10, seed=n) | 1
        write(
            tmp_path,
            {
                f"x/{n}.npy": npy(np.broadcast_to(ids, (*channels, *ids.shape)).astype("f4")),
                f"y/{n}.npy": npy(ids.astype("f8")),
            },
        )
    data = dp.Folder(tmp_path / "x", kind="arrays", masks=tmp_path / "y")
    recipe = dp.Recipe(
        dp.DecodeArray(),
        dp.RandomCrop((8, 6, 10), padding=1),
        *(dp.RandomFlip(axis=a) for a in "DHW"),
    )
    dp.check(data, recipe, device=device).assert_ok()
    ((volumes, masks),) = dp.Loader(data, recipe, device=device)
    assert masks.shape == (4, 8, 6, 10)
    assert masks.clamp(min=0).equal((volumes[:, 1] if channels else volumes).long())


def test_pairs_that_do_not_fit_are_skipped(tmp_path):
    image, mask = encoded(noise(8, 9, 3)), encoded(noise(8, 9))
    masks = {
        "good.png": mask, "size.png": encoded(noise(9, 8)), "colour.png": image,
        "cut.png": mask[:60], "two.png": mask, "two.tif": mask,
        "fractions.npy": npy(noise(8, 9, dtype="f4")),
    }  # fmt: skip
    expected = {
        "none": "no mask",
        "size": "(9, 8)",
        "colour": "in colour",
        "cut": "truncated",
        "two": "several",
        "fractions": "whole numbers",
    }
    write(tmp_path / "x", {f"{name}.jpg": image for name in ["good", *expected]})
    folder = dp.Folder(tmp_path / "x", masks=write(tmp_path / "y", masks), strict=False)
    assert names(folder) == ["good.jpg"]
    assert all(fragment in reasons(folder)[f"{name}.jpg"] for name, fragment in expected.items())
    assert dp.Files(["good.jpg"], root=tmp_path / "x", masks=tmp_path / "y").masks == folder.masks


def test_a_padding_sample_s_mask_is_all_padding(pairs, device):
    os.remove(pairs.masks[1])
    loader = dp.Loader(
        pairs, dp.validation(8), shuffle=False, rank=1, world_size=2, on_error="pad", device=device
    )
    with pytest.warns(UserWarning, match="its mask"):
        (batch,) = loader
    assert (
        (batch.masks == dp.PADDING_LABEL).flatten(1).all(1).tolist()
        == batch.padding.tolist()
        == [True, False, False, True]
    )


class UpsideDown(dp.Stage):
    def apply(self, x, spec):
        framed = fn.reshape(x, rel_shape=[1, 1, -1], layout="HWC")
        flipped = fn.flip(framed, horizontal=0, vertical=1)
        return fn.reshape(flipped, shape=x.shape(), layout=spec.layout)

    def reference(self, samples, spec):
        return [x[::-1] for x in samples]

    def for_field(self, field, image):
        return self if field == "mask" else None


class WrongOnMasks(UpsideDown):
    def apply(self, x, spec):
        return super().apply(x, spec) if spec.layout == "HWC" else fn.copy(x)


def test_a_user_s_stage_moves_masks_and_is_checked_on_them(pairs):
    dp.check(pairs, dp.Recipe(dp.Decode(), UpsideDown())).assert_ok()
    wrong = dp.check(pairs, dp.Recipe(dp.Decode(), WrongOnMasks())).first_failure
    assert (wrong.name, wrong.detail[:11]) == ("wrong_on_masks", "in the mask")


@pytest.mark.parametrize(
    "keywords", [{"mirror": True}, {"roi_start": [1, 1, 0]}, {"output_layout": "CWH"}]
)
def test_what_would_leave_the_mask_behind_is_refused(pairs, keywords):
    with pytest.raises(ValueError, match="would move the image but not its mask"):
        dp.Loader(pairs, dp.Recipe(dp.Decode(), dp.Normalize(**keywords)))
