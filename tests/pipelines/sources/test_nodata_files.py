"""rasterio writes the GeoTIFFs, and says which of their pixels are no-data."""

import dali_norm.pipelines as dp
import numpy as np
import pytest

from folders import assert_refused, assert_same, cli, decoded, noise, npy, tiff, write
from scans import arrays, assert_checks, nifti, tagged

pytestmark = pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
TILED = {"tiled": True, "blockxsize": 32, "blockysize": 32}
LOWEST = float(np.finfo("f4").min)


def geotiff(path, bands, mask=None, **options):
    """Returns what rasterio reads, in HWC and with NaN for no-data."""
    import rasterio

    count, height, width = bands.shape
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        rasterio.open(
            path, "w", "GTiff", width, height, count, dtype=bands.dtype, **options
        ) as file,
    ):
        file.write(bands)
        if mask is not None:
            file.write_mask(mask)
    with rasterio.open(path) as file:
        return np.moveaxis(file.read(masked=True).astype("f8").filled(np.nan), 0, 2).astype("f4")


def tile(dtype, nodata, seed=0, shape=(3, 90, 110)):
    bands = np.random.default_rng(seed).normal(900, 198, shape).clip(1).astype(dtype)
    bands[:, : shape[1] * 2 // 5, : shape[2] // 2] = bands[-1, 70:75] = nodata
    return bands


@pytest.mark.parametrize(
    "options",
    [{}, {"compress": "deflate", **TILED}, {"compress": "lzw", "interleave": "band"},
     {"endianness": "big"}, {"compress": "lerc"}, {"sparse_ok": True, **TILED}],
    ids=str,
)  # fmt: skip
@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [("i2", -9999), ("u2", 0), ("u2", 65535), ("i4", -(2**31)), ("f4", np.nan), ("f4", LOWEST),
     ("f4", -9999.9), ("f8", float(np.finfo("f8").min))],
)  # fmt: skip
def test_no_data_is_rasterio_s(tmp_path, dtype, nodata, options):
    expected = geotiff(tmp_path / "a.tif", tile(dtype, nodata), nodata=nodata, **options)
    assert 0.2 < np.isnan(expected).mean() < 0.25
    assert_same(decoded(dp.Folder(tmp_path, kind="bands"), "cpu")["a.tif"], expected)


@pytest.mark.parametrize("interleave", ["pixel", "band"])
@pytest.mark.parametrize("compress", ["lerc", "lerc_deflate", "lerc_zstd"])
def test_lerc_s_omitted_pixels_need_no_tag(tmp_path, compress, interleave):
    options = {"compress": compress, "interleave": interleave, **TILED}
    expected = geotiff(tmp_path / "a.tif", tile("f4", np.nan), **options)
    assert np.isnan(expected[72, 100]).tolist() == [False, False, True]
    assert_same(decoded(dp.Folder(tmp_path, kind="bands"), "cpu")["a.tif"], expected)


def test_absent_blocks_and_an_internal_mask_are_no_data(tmp_path):
    bands, is_valid = tile("u2", 7), noise(90, 110) > 50
    masked = geotiff(tmp_path / "masked.tif", bands, is_valid)
    assert_same(np.isnan(masked[..., 1]), ~is_valid)
    bands[:, 64:, 96:] = 0
    sparse = geotiff(tmp_path / "sparse.tif", bands, sparse_ok=True, **TILED)
    sparse[64:, 96:] = np.nan
    found = decoded(dp.Folder(tmp_path, kind="bands"), "cpu")
    assert_same(found["masked.tif"], masked)
    assert_same(found["sparse.tif"], sparse)


@pytest.mark.parametrize(("dtype", "nodata"), [("i2", -9999), ("u2", 0), ("f4", np.nan)])
def test_statistics_leave_it_out(tmp_path, dtype, nodata):
    tiles = [
        geotiff(tmp_path / f"{n}.tif", tile(dtype, nodata, n), nodata=nodata) for n in range(4)
    ]
    tiles.append(geotiff(tmp_path / "empty.tif", np.full((3, 9, 9), nodata, dtype), nodata=nodata))
    values = np.concatenate([x.reshape(-1, 3) for x in tiles], dtype="f8")
    found = dp.compute_statistics(tmp_path, kind="bands", percentiles=[0, 2, 50, 100])
    assert found.mean == pytest.approx(np.nanmean(values, 0), rel=1e-6)
    assert found.stddev == pytest.approx(np.nanstd(values, 0), rel=1e-6)
    assert np.round(found.mean, -1).tolist() == [900] * 3
    assert list(found.percentiles.values()) == pytest.approx(
        np.nanpercentile(values, [0, 2, 50, 100], 0), rel=1e-12
    )
    assert found.pixels == np.isfinite(values[:, 0]).sum()
    assert found.value_range == ((0, 65535) if dtype == "u2" else None)


def test_each_file_has_its_own_tag_unless_a_number_is_given(tmp_path, device):
    x = np.array([[[0], [1], [2], [3]]] * 3, "u2")
    write(
        tmp_path,
        {
            "a.tif": tagged(x, 1),
            "b.tif": tagged(x, 2, compression="zlib"),
            "c.tif": tiff(x[..., 0]),
        },
    )

    def first_rows(**options):
        recipe = dp.Recipe(dp.DecodeBands(**options))
        assert_checks(tmp_path, recipe, device=device)
        return np.array([y[0, :, 0] for _, y in recipe.run(tmp_path, device=device)])

    nan = np.nan
    assert_same(first_rows(), np.array([[0, nan, 2, 3], [0, 1, nan, 3], [0, 1, 2, 3]], "f4"))
    assert_same(first_rows(nodata=3), np.array([[0, 1, 2, nan]] * 3, "f4"))
    assert_same(first_rows(nodata=None), x[..., 0])


def test_a_number_is_compared_as_the_file_stores_it(tmp_path, device):
    scaled = np.array([[[0, 24, 2000]]], "i2")
    nifti(tmp_path / "a.nii.gz", scaled, scl_slope=1, scl_inter=-1024)
    write(tmp_path, {"b.npy": npy(np.array([[[-1000.1, 0, 1]]], "f4"))})
    for nodata, counts in (-1024, [1, 0]), (-1000.1, [0, 1]):
        recipe = dp.Recipe(dp.DecodeArray(nodata=nodata))
        assert_checks(tmp_path, recipe, device=device)
        assert [np.isnan(y).sum() for _, y in recipe.run(tmp_path, device=device)] == counts


def test_presets_still_apply(tmp_path, device):
    pixels = noise(20, 30, 3) | 1
    pixels[:5] = 0
    recipe = dp.Recipe(dp.DecodeBands(), dp.Normalize("imagenet"))
    ((_, y),) = recipe.run(write(tmp_path, {"a.tif": tagged(pixels, 0)}), device=device)
    preset = dp.PRESETS["imagenet"]
    assert not y[:5].any()
    np.testing.assert_allclose(y[5:], (pixels[5:] / 255 - preset.mean) / preset.stddev, atol=1e-5)


def test_files_that_the_scan_did_not_see(tmp_path):
    x = noise(6, 8, 9, dtype="f4")
    recipe = dp.Recipe(dp.DecodeArray(), dp.Normalize())
    unscanned = arrays(tmp_path, [x, np.where(x > 120, np.nan, x)], scan=False)
    assert all(np.isfinite(y).all() for _, y in recipe.run(unscanned))
    changed = arrays(tmp_path, [x, x])
    write(tmp_path, {"x/1.npy": npy(np.where(x > 120, np.nan, x)[:5])})
    with pytest.raises(ValueError, match=r"1\.npy is unusable \(it has no-data"):
        list(recipe.run(changed))
    write(tmp_path, {"t/a.tif": tiff(noise(9, 9)), "t/b.tif": tagged(noise(9, 9, 1), 0)})
    with pytest.raises(ValueError, match=r"b\.tif is unusable \(it has no-data"):
        decoded(dp.Folder(tmp_path / "t", kind="bands", scan=False))


def test_what_cannot_be_done_is_refused(tmp_path):
    write(tmp_path, {"all/a.tif": tagged(np.zeros((5, 5, 2), "u2"), 0)})
    assert_refused(cli("stats", tmp_path / "all", "--kind", "bands"), "a.tif", "all are no-data")
    report = dp.check(tmp_path / "all", "percentiles")
    assert report.ok and "a.tif is without a valid pixel" in str(report)
    write(tmp_path, {"grey/a.tif": tagged(noise(5, 5, 1), 0)})
    assert_refused(cli("stats", tmp_path / "grey"), "a.tif marks 0 as no-data", 'kind="bands"')
    assert cli("stats", tmp_path / "grey", "--nodata", "none").exit_code == 0
    assert_refused(cli("stats", tmp_path / "grey", "--nodata", "x"), "--nodata")
    write(tmp_path, {"far/a.tif": tagged((2**30 + noise(5, 5, 1).astype("i4")), -1)})
    with pytest.raises(ValueError, match=r"a\.tif: its int32 values lose their detail"):
        decoded(dp.Folder(tmp_path / "far", kind="bands"))
    with pytest.raises(ValueError, match="`nodata` is 'tag'"):
        dp.DecodeBands(nodata="tag")
