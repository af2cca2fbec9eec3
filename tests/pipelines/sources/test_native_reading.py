"""Files that the plugin reads with no Python: that it does, and that it gives the right values."""

import gzip
import io
import itertools
import os

import dali_norm.pipelines as dp
import nibabel
import numpy as np
import pytest
from dali_norm.pipelines.inputs.reader import SampleReader
from dali_norm.pipelines.recipes.plan import plan_for
from nvidia.dali import types
from PIL import Image

from dali_norm.backends import library
from folders import assert_same, decoded, deep_png, encoded, noise, npy, photo, png, tiff, write

BANDS = {"photometric": "minisblack"}


@pytest.fixture
def no_python(monkeypatch):
    def refuse(self, row):
        raise AssertionError(f"Python looked at row {row}.")

    monkeypatch.setattr(SampleReader, "sample", refuse)


def read_back(tmp_path, files, kind, device=None):
    paths = [write(tmp_path, {str(n): file}) / str(n) for n, file in enumerate(files)]
    return list(decoded(dp.Files(paths, kind=kind, strict=True), device).values())


def nifti(values, affine=None, compressed=False, **options):
    header = nibabel.Nifti1Header(**options)
    image = nibabel.Nifti1Image(
        values, np.eye(4) if affine is None else affine, header, dtype=values.dtype
    )
    return gzip.compress(image.to_bytes()) if compressed else image.to_bytes()


def palette_png(ids, **options):
    image = Image.fromarray(ids, "P")
    image.putpalette(noise(3 * (int(ids.max()) + 1)).tobytes())
    return encoded(image, **options)


def test_pngs_of_every_kind(tmp_path, no_python, device):
    pixels, exif = noise(37, 53, 4), Image.Exif()
    exif[274] = 6
    files = [encoded(pixels[..., :n].squeeze()) for n in (1, 2, 3, 4)]
    files += [palette_png(pixels[..., 0] >> shift, transparency=1) for shift in (0, 4, 6, 7)]
    files += [encoded(pixels[..., 0] > 99), png(4, 1, 2, 0, [b"\x1b"]), encoded(photo(2048, 1024))]
    for file, ours in zip(files, read_back(tmp_path, files, "images", device), strict=True):
        assert_same(ours, np.array(Image.open(io.BytesIO(file)).convert("RGBA"))[..., :3])
    (turned,) = read_back(tmp_path / "turned", [encoded(pixels, exif=exif)], "images", device)
    assert_same(turned, np.rot90(pixels[..., :3], -1))


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_16_bit_pngs(tmp_path, no_python, channels):
    pixels = noise(19, 23, channels, dtype="u2")
    assert_same(read_back(tmp_path, [deep_png(pixels)], "bands")[0], pixels)
    rgb = pixels[..., [0, 1, 2] if channels > 2 else [0, 0, 0]]
    assert_same(read_back(tmp_path, [deep_png(pixels)], "images")[0], rgb)


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", "f2", "f4"])
def test_tiffs_of_every_kind(tmp_path, no_python, dtype, device):
    bands, files = noise(70, 90, 12, dtype=dtype), []
    codecs = [{}, {"compression": "packbits"}]
    codecs += [
        {"compression": c, "predictor": p} for c in ("lzw", "zlib", "zstd") for p in (False, True)
    ]
    pieces = [{}, {"rowsperstrip": 16}, {"tile": (32, 48)}]
    for codec, piece, order, is_planar in itertools.product(codecs, pieces, "<>", [False, True]):
        stored = np.moveaxis(bands, 2, 0) if is_planar else bands
        planar = "separate" if is_planar else "contig"
        files.append(tiff(stored, planarconfig=planar, byteorder=order, **BANDS, **codec, **piece))
    for ours in read_back(tmp_path, files, "bands", device):
        assert_same(ours, bands)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}], ids=str)
def test_turned_tiffs(tmp_path, no_python, orientation, options):
    tag = [(274, "H", 1, orientation, True)]
    files = [tiff(x, extratags=tag, **options) for x in (noise(30, 50, 3), noise(30, 50))]
    for file, ours in zip(files, read_back(tmp_path, files, "images"), strict=True):
        assert_same(ours, np.array(Image.open(io.BytesIO(file)).convert("RGB")))


@pytest.mark.parametrize("dtype", ["u1", "i1", ">u2", "i2", "u4", "f2", ">f4", "f4"])
def test_arrays_in_any_order(tmp_path, no_python, dtype, device):
    values = noise(3, 20, 50, 70, dtype=np.dtype(dtype).newbyteorder("="))
    stored = values.astype(dtype)
    files = [
        npy(stored),
        npy(np.asfortranarray(stored)),
        tiff(stored, metadata={"axes": "CZYX"}, **BANDS),
    ]
    if dtype != "f2":
        scan = np.moveaxis(values, 0, 3)
        files += [nifti(scan), nifti(scan, compressed=True), nifti(scan, endianness=">")]
    for ours in read_back(tmp_path, files, "arrays", device):
        assert_same(ours, values)


def test_mixed_types_become_float32(tmp_path, no_python):
    arrays = [noise(9, 11).astype(dtype) for dtype in ("?", "u1", "i2", "i8", "u8", "f2", "f8")]
    for ours, array in zip(read_back(tmp_path, map(npy, arrays), "arrays"), arrays, strict=True):
        assert_same(ours, array.astype("f4"))


def pairs(tmp_path, images, masks, **options):
    write(
        tmp_path,
        {
            f"{kind}{n}": file
            for kind, own in (("x", images), ("y", masks))
            for n, file in enumerate(own)
        },
    )
    paths = ([tmp_path / f"{kind}{n}" for n in range(len(masks))] for kind in "xy")
    return dp.Files(next(paths), masks=next(paths), strict=True, **options)


@pytest.mark.parametrize(
    ("mask_ids", "listed"), [(None, [0, 1, 2, 3]), ({3: -100, 0: 300}, [300, 1, 2, -100])]
)
def test_masks_of_every_kind(tmp_path, no_python, mask_ids, listed, device):
    ids = noise(30, 40) >> 6
    masks = [
        encoded(ids),
        encoded(ids.astype("u2")),
        palette_png(ids),
        tiff(ids, compression="zlib"),
    ]
    masks += [npy(ids.astype(dtype)) for dtype in ("u1", "i8", ">i2")] + [
        npy(ids + np.float32(1e-4))
    ]
    data = pairs(tmp_path, [encoded(photo(40, 30))] * len(masks), masks, mask_ids=mask_ids)
    (batch,) = dp.Loader(data, dp.Recipe(dp.Decode()), device=device)
    assert_same(batch.masks.cpu().numpy(), np.int64([np.take(listed, ids)] * len(masks)))


@pytest.mark.parametrize(
    ("most", "options", "dtype"),
    [
        (127, {}, types.INT8), (255, {}, types.INT16), (255, {"mask_ids": {255: -100}}, types.INT8),
        (1, {"mask_fill": 255}, types.INT16), (40_000, {}, types.INT32),
        (1, {"scan": False}, types.INT32),
    ],
)  # fmt: skip
def test_a_mask_s_type_and_device(tmp_path, most, options, dtype, device):
    ids = (noise(30, 40) >> 7).astype("u2") * most
    data = pairs(tmp_path, [encoded(photo(40, 30))], [encoded(ids)], **options)
    crop = dp.RandomCrop(50, padding=10)
    recipe = dp.Recipe(dp.Decode(), dp.Resize(45), crop, dp.RandomFlip(), dp.RandAugment(9, 20))
    mask = plan_for(data, recipe.stages, device, "plugin").outputs["mask"]
    assert (mask.dtype, mask.device) == (dtype, device)
    dp.check(data, recipe, device=device).assert_ok()


def test_a_replaced_mask_with_wider_ids_is_named(tmp_path):
    data = pairs(tmp_path, [encoded(photo(40, 30))], [npy(np.ones((30, 40), "u1"))])
    write(tmp_path, {"y0": npy(np.full((30, 40), 200, "i2"))})
    with pytest.raises(ValueError, match=r"y0: its ids need int16"):
        list(dp.Loader(data, dp.train(8)))


def test_a_mask_is_turned_onto_its_scan(tmp_path, no_python, device):
    ids, affine = noise(30, 40, 50) >> 6, np.diag([2.0, 2, 2, 1])
    turned = nibabel.Nifti1Image(ids, affine).as_reoriented([[2, -1], [0, 1], [1, -1]])
    masks = [nifti(np.asarray(turned.dataobj), turned.affine, flag) for flag in (False, True)]
    data = pairs(tmp_path, [nifti(ids, affine)] * 2, masks, kind="arrays")
    for stages in [], [dp.RandomCrop((9, 20, 30))]:
        (batch,) = dp.Loader(data, dp.Recipe(dp.DecodeArray(), *stages), device=device)
        assert batch.masks.equal(batch.images.long())


@pytest.mark.parametrize("seed", range(4))
def test_drawn_windows(tmp_path, no_python, seed, device):
    rng = np.random.default_rng(seed)
    shapes = [rng.integers(1, [30, 60, 1500]) for _ in range(8)]
    saves = itertools.cycle([npy, lambda x: npy(np.asfortranarray(x))])
    images = [next(saves)(noise(2, *shape, dtype="f4")) for shape in shapes]
    data = pairs(
        tmp_path, images, [next(saves)(noise(*shape) >> 1) for shape in shapes], kind="arrays"
    )
    size = tuple(rng.integers(1, [30, 60, 400]).tolist())
    for crop in dp.CenterCrop(size), dp.RandomCrop(size, padding=5, pad_if_needed=True):
        dp.check(data, dp.Recipe(dp.DecodeArray(), crop), device=device, cache="2MB").assert_ok()


def bytes_read():
    with open("/proc/self/io") as counts:
        return int(counts.readline().split()[1])


@pytest.mark.parametrize("cache", [None, "1MB"])
def test_a_patch_reads_little_of_its_volume(tmp_path, no_python, cache):
    scan = np.arange(4 * 155 * 240 * 240, dtype="i4").reshape(4, 155, 240, 240)
    data = pairs(tmp_path, [npy(scan)], [npy((scan[0] % 101).astype("u1"))], kind="arrays")
    recipe = dp.Recipe(dp.DecodeArray(), dp.RandomCrop((32, 32, 128)))
    list(dp.Loader(data, recipe, cache=cache))  # Python reads its modules
    before = bytes_read()
    with dp.Loader(data, recipe, cache=cache) as loader:
        ((images, masks),) = loader
    assert bytes_read() - before < scan.nbytes / 5
    start = np.unravel_index(int(images[0, 0, 0, 0, 0]), scan.shape[1:])
    patch = scan[(..., *(slice(n, n + side) for n, side in zip(start, (32, 32, 128), strict=True)))]
    assert_same(images[0].cpu().numpy(), patch)
    assert_same(masks[0].cpu().numpy(), np.int64(patch[0] % 101))


SAVES = {
    "png": ("images", encoded),
    "tif": ("bands", lambda x: tiff(x, compression="zlib")),
    "nii.gz": ("arrays", lambda x: nifti(x, compressed=True)),
}


@pytest.mark.parametrize("suffix", SAVES)
def test_damage_that_keeps_the_size_and_time_is_named(tmp_path, suffix, device):
    (kind, save), path = SAVES[suffix], tmp_path / f"1.{suffix}"
    good = save(np.array(photo(200, 100)))
    data = dp.Folder(write(tmp_path, {f"{n}.{suffix}": good for n in range(3)}), kind=kind)
    status = os.stat(path)
    path.write_bytes(good[:3000] + bytes(1000) + good[4000:])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    stage = {"images": dp.Decode, "bands": dp.DecodeBands, "arrays": dp.DecodeArray}[kind]
    with pytest.raises(ValueError, match=rf"1\.{suffix} is unusable \(damaged"):
        list(dp.Loader(data, dp.Recipe(stage()), device=device))


def test_with_no_plugin_python_reads_and_caches(tmp_path, monkeypatch):
    images = [encoded(photo(40, 30), format) for format in ("PNG", "JPEG", "TIFF")]
    data = pairs(tmp_path, images, [encoded(noise(30, 40) >> 6)] * 3)
    monkeypatch.setattr(library, "_problem", "It is missing.")
    recipe = dp.Recipe(dp.Decode(), dp.Resize(20), dp.RandomCrop(16))
    report = dp.check(data, recipe, backend="python", cache="1MB")
    assert report.ok and report.stages[-1].name == "cache"
