"""Masks as people save them: each lies on its image, or the pair is unusable for that reason."""

import io
import itertools

import dali_norm.pipelines as dp
import nibabel
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from folders import assert_same, encoded, noise, npy, photo, tiff, write

IMAGE = np.array(photo(96, 64))
SHAPE = np.zeros((64, 96), np.uint8)
SHAPE[8:40, 16:40] = SHAPE[48:, 64:] = 1
RED = SHAPE[..., None] * np.uint8([255, 0, 0])
COLOURS = {(0, 0, 0): 0, (255, 0, 0): 1}


def pair(root, mask, image=None, **options):
    write(root, {"image": image or encoded(IMAGE), "mask": mask})
    return dp.Files(["image"], masks=["mask"], root=root, **options)


def loaded(data, *stages):
    decode = dp.DecodeArray() if data.kind == "arrays" else dp.Decode()
    recipe = dp.Recipe(decode, *stages)
    dp.check(data, recipe, device="cpu").assert_ok()
    ((images, masks),) = dp.Loader(data, recipe, shuffle=False, device="cpu")
    return images[0].numpy(), masks[0].numpy()


def paletted(ids, colours):
    image = Image.fromarray(ids)
    image.putpalette(np.uint8(colours).tobytes())
    return encoded(image)


@pytest.mark.parametrize(
    ("mask", "mask_ids"),
    [
        pytest.param(encoded(SHAPE * 255), {255: 1}, id="white"),
        pytest.param(encoded(np.dstack([SHAPE] * 3)), None, id="grey in RGB"),
        pytest.param(encoded(np.dstack([SHAPE, 0 * SHAPE + 255])), None, id="opaque alpha"),
        pytest.param(encoded(RED), COLOURS, id="red"),
        pytest.param(tiff(RED), COLOURS, id="red TIFF"),
        pytest.param(paletted(SHAPE, [0, 0, 0, 255, 0, 0]), None, id="palette"),
        pytest.param(paletted(1 - SHAPE, [255, 0, 0, 0, 0, 0]), COLOURS, id="palette by colour"),
        pytest.param(encoded(SHAPE * 255, "JPEG"), {0: 0, 255: 1}, id="JPEG"),
        pytest.param(encoded(RED, "JPEG", subsampling=0), COLOURS, id="red JPEG"),
        pytest.param(encoded(SHAPE * 255, "WEBP"), {0: 0, 255: 1}, id="lossy WebP"),
        pytest.param(encoded(SHAPE, "WEBP", lossless=True), None, id="lossless WebP"),
        pytest.param(encoded(SHAPE > 0, "PPM"), None, id="PBM"),
        pytest.param(encoded(SHAPE > 0), None, id="1-bit PNG"),
        pytest.param(npy(SHAPE + 5e-4), None, id="nearly whole"),
        pytest.param(npy(SHAPE * np.uint32(2**31 + 9)), {2**31 + 9: 1}, id="uint32"),
    ],
)
def test_what_gives_the_ids(tmp_path, mask, mask_ids):
    assert_same(loaded(pair(tmp_path, mask, mask_ids=mask_ids))[1], SHAPE.astype(np.int64))


def test_a_pbm_is_read_as_by_pillow(tmp_path):
    mask = b"P1 96 64\n" + "".join(map(str, SHAPE.ravel())).encode()
    assert_same(
        loaded(pair(tmp_path, mask))[1], np.array(Image.open(io.BytesIO(mask))).astype(np.int64)
    )


@pytest.mark.parametrize(
    ("mask", "mask_ids", "reason"),
    [
        (encoded(RED), None, r"in colour; give each colour's id, as in mask_ids="),
        (encoded(RED), {(0, 0, 0): 0}, r"\(255, 0, 0\), which mask_ids lacks"),
        (encoded(SHAPE * 255, "JPEG"), None, "JPEG.*list them all in mask_ids"),
        (encoded(SHAPE * 255, "JPEG"), {255: 1}, "the background too"),
        (encoded(SHAPE * 255, "TIFF", compression="jpeg"), None, "JPEG.*mask_ids"),
        (encoded(np.dstack([0 * RED, SHAPE * 255])), None, "its shape is in its alpha"),
        (encoded(np.dstack([0 * SHAPE, SHAPE * 255])), None, "its shape is in its alpha"),
        (npy(SHAPE * np.uint32(2**31 + 9)), None, "id 2147483657, beyond int32.*mask_ids"),
        (npy(SHAPE + 0.01), None, "expected whole numbers"),
        (npy(SHAPE + np.nan), None, "expected whole numbers"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else str(value),
)
def test_what_does_not(tmp_path, mask, mask_ids, reason):
    with pytest.raises(ValueError, match=reason):
        pair(tmp_path, mask, mask_ids=mask_ids)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mask_ids": [255]}, "expected a dict"),
        ({"mask_ids": {"255": 1}}, "the key '255'"),
        ({"mask_ids": {255: 0.5}}, "maps 255 to 0.5"),
        ({"mask_fill": 0.5}, "`mask_fill` is 0.5"),
        ({"mask_orientation": "ras"}, "'upright' or 'stored'"),
    ],
)
def test_bad_options(tmp_path, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        pair(tmp_path, encoded(SHAPE), **options)


def test_a_set_that_would_keep_only_its_empty_masks(tmp_path):
    images = write(tmp_path / "x", {f"{n}.png": encoded(IMAGE) for n in range(10)})
    masks = write(tmp_path / "y", {f"{n}.png": encoded(0 * RED) for n in range(2)})
    with pytest.raises(ValueError, match=r"Only 2 of 10 .*8 like .*it has no mask"):
        dp.Folder(images, masks=masks)
    write(masks, {f"{n}.png": encoded(RED) for n in range(2, 10)})
    with pytest.raises(ValueError, match=r"Only 2 of 10 .*8 like .*mask_ids="):
        dp.Folder(images, masks=masks)
    assert len(dp.Folder(images, masks=masks, mask_ids=COLOURS)) == 10


def test_no_file_is_its_own_mask(tmp_path):
    write(tmp_path, {"a.png": encoded(SHAPE)})
    with pytest.raises(ValueError, match="each file would be its own mask"):
        dp.Folder(tmp_path, masks=tmp_path)
    for masks in ["a.png"], tmp_path:
        with pytest.raises(ValueError, match="it is the image itself"):
            dp.Files(["a.png"], masks=masks, root=tmp_path)


def test_voc_s_borders_and_a_crop_s_padding_are_both_ignored(tmp_path):
    ids = SHAPE.copy()
    ids[:3] = 255
    data = pair(tmp_path, paletted(ids, noise(256, 3)), mask_ids={255: dp.PADDING_LABEL})
    masks = torch.from_numpy(loaded(data, dp.CenterCrop(100))[1])
    assert (masks == dp.PADDING_LABEL).sum() == 100 * 100 - 61 * 96
    assert torch.nn.functional.cross_entropy(torch.ones(1, 2, 100, 100), masks[None]).isfinite()


def test_a_fill_of_zero_suits_monai_s_dice_loss(tmp_path):
    from monai.losses import DiceLoss

    data = pair(tmp_path, encoded(SHAPE), mask_fill=0).subset([0] * 9)
    recipe = dp.Recipe(dp.Decode(), dp.CenterCrop(100), dp.RandAugment(4, 30))
    ((_, masks),) = dp.Loader(data, recipe, shuffle=False, rank=1, world_size=2, device="cpu")
    right = torch.nn.functional.one_hot(masks).movedim(-1, 1).float()
    assert DiceLoss(to_onehot_y=True)(right, masks[:, None]) < 1e-4


def turned_by_exif(pixels, orientation, format):
    exif = Image.Exif()
    exif[274] = orientation
    return encoded(pixels, format, exif=exif)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("width", [64, 96])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_an_image_that_exif_turns(tmp_path, orientation, width, format):
    stored = SHAPE[:, :width]
    image, tagged = (
        turned_by_exif(x, orientation, f) for x, f in ((stored * 255, format), (stored, "PNG"))
    )
    upright = np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(tagged))))
    sizes_decide = upright.shape != stored.shape
    if not sizes_decide:
        with pytest.raises(ValueError, match='mask_orientation="upright" or "stored"'):
            pair(tmp_path, encoded(stored), image)
    for mask, said in (encoded(stored), "stored"), (encoded(upright), "upright"), (tagged, None):
        pixels, ids = loaded(
            pair(tmp_path, mask, image, mask_orientation=None if sizes_decide else said)
        )
        assert_same(ids, upright.astype(np.int64))
        assert_same(ids > 0, pixels[..., 0] > 127)


VOLUME = noise(6, 7, 8) % 3
OBLIQUE = nibabel.affines.from_matvec(
    nibabel.eulerangles.euler2mat(0.2, 0.1, -0.3) * (0.8, 1, 2.5), (-30, 12, 7)
)


def scan_with(root, mask, channels=(), **options):
    values = np.broadcast_to(VOLUME.T, (*channels, 8, 7, 6)).T.astype("i2")
    scan = nibabel.Nifti1Image(values, OBLIQUE)
    return pair(root, mask.to_bytes(), scan.to_bytes(), kind="arrays", **options)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_a_nifti_mask_in_any_axis_order_and_direction(tmp_path, order):
    for number, signs in enumerate(itertools.product((1, -1), repeat=3)):
        mask = nibabel.Nifti1Image(VOLUME, OBLIQUE).as_reoriented(np.c_[order, signs])
        data = scan_with(tmp_path / str(number), mask, channels=(2,) * (number % 2))
        assert_same(loaded(data)[1], VOLUME.astype(np.int64))


@pytest.mark.parametrize("affine", [np.eye(4), None], ids=["identity", "none"])
def test_one_with_no_place_is_paired_by_index(tmp_path, affine):
    assert (loaded(scan_with(tmp_path, nibabel.Nifti1Image(VOLUME, affine)))[1] == VOLUME).all()


def test_one_on_another_grid(tmp_path):
    def moved(voxels, scale=1):
        change = nibabel.affines.from_matvec(np.eye(3) * scale, (0, voxels, 0))
        return nibabel.Nifti1Image(VOLUME, OBLIQUE @ change)

    assert len(scan_with(tmp_path, moved(0.09))) == 1
    for mask in moved(0.11), moved(0, 1.02):
        with pytest.raises(ValueError, match=r'0.1\d* voxels off.*mask_orientation="stored"'):
            scan_with(tmp_path, mask)
        assert (loaded(scan_with(tmp_path, mask, mask_orientation="stored"))[1] == VOLUME).all()


def test_labels_that_nibabel_scaled_under_the_scan_s_header(tmp_path):
    header = nibabel.Nifti1Image(VOLUME.astype("i2"), OBLIQUE).header
    mask = nibabel.Nifti1Image(VOLUME.astype(float), OBLIQUE, header)
    assert (nibabel.Nifti1Image.from_bytes(mask.to_bytes()).get_fdata() != VOLUME).any()
    assert_same(loaded(scan_with(tmp_path, mask))[1], VOLUME.astype(np.int64))
