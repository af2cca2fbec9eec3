import dali_norm.pipelines as dp
import numpy as np
import pytest

from folders import assert_same, cli, decoded, noise, tiff, write
from scans import arrays, assert_checks, nifti, samples


def layout_of(data, **options):
    return assert_checks(data, dp.DecodeArray(**options)).stages[-1].layout


@pytest.mark.parametrize("layout", ["DHWC", "CDHW", "DCHW", "HWC", "CHW"])
def test_the_axis_that_the_mask_lacks_is_channels(tmp_path, layout, device):
    x = noise(*map({"D": 40, "H": 48, "W": 36, "C": 4}.get, layout), dtype="f4")
    data = arrays(tmp_path, [x], [(x > 100).take(0, layout.index("C"))])
    ((y, mask),) = samples(data, dp.DecodeArray(), dp.RandomFlip(1), device=device)
    assert_same(y, np.flip(x, layout.index("W")))
    assert_same(mask == 1, y.take(0, layout.index("C")) > 100)
    assert layout_of(data) == layout


@pytest.mark.parametrize("shape", [(40, 48, 36, 4), (64, 64, 3), (2, 9, 1)])
def test_a_short_last_axis_asks(tmp_path, shape):
    data = arrays(tmp_path, [noise(*shape)])
    with pytest.raises(ValueError, match=r"0\.npy.*last axis may be channels.*layout="):
        decoded(data)
    assert layout_of(data, layout="DHWC"[-len(shape) :]).endswith("C")


def test_otherwise_the_default_holds(tmp_path):
    assert layout_of(arrays(tmp_path, [noise(4, 9, 4)])) == "DHW"
    assert layout_of(arrays(tmp_path, [noise(9, 3)])) == "HW"
    assert layout_of(arrays(tmp_path, [noise(9, 9, 9, 5)])) == "CDHW"


@pytest.mark.parametrize(
    ("axes", "layout"), [("CYX", "CHW"), ("ZYX", "DHW"), ("ZCYX", "CDHW"), ("TYX", "FHW")]
)
@pytest.mark.parametrize("kind", ["ome", "imagej"])
def test_declared_axes_count_first(tmp_path, kind, axes, layout):
    x = noise(*(6, 5, 20, 3)[-len(axes) :], dtype="u2")
    write(
        tmp_path,
        {"a.tif": tiff(x, metadata={"axes": axes}, photometric="minisblack", **{kind: True})},
    )
    assert layout_of(tmp_path) == layout


def test_an_ome_file_s_channels_are_normalized_apart(tmp_path, device):
    x = noise(5, 20, 30) + np.arange(5, dtype="u2")[:, None, None] * 1000
    write(tmp_path, {"a.tif": tiff(x, ome=True, metadata={"axes": "CYX"})})
    ((_, y),) = dp.volumes().run(tmp_path, device=device)
    np.testing.assert_allclose(y.mean((1, 2)), 0, atol=1e-5)


def test_files_that_declare_other_axes_are_not_mixed(tmp_path):
    files = {
        f"{a}.tif": tiff(noise(1, 5, 9, 9)[0], ome=True, metadata={"axes": a})
        for a in ("TYX", "ZYX")
    }
    with pytest.raises(ValueError, match=r"TYX\.tif declares FHW but .*ZYX\.tif declares DHW"):
        layout_of(write(tmp_path, files))


@pytest.mark.parametrize(
    ("shape", "layout"),
    [((40, 50, 13), "HWC"), ((13, 40, 50), "CHW"), ((3, 40, 50), "DHW"), ((40, 50, 3), "HWC"),
     ((2, 3, 40, 50), "CDHW"), ((6, 40, 50, 4), "DHWC")],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_what_tifffile_saves_by_default_is_read_as_it_was_given(tmp_path, shape, layout, device):
    x, options = noise(*shape, dtype="u2"), {"photometric": "rgb", "planarconfig": "separate"}
    write(tmp_path, {"a.tif": tiff(x, **options if shape[-3] == 3 else {})})
    ((_, y),) = dp.Recipe(dp.DecodeArray(layout)).run(tmp_path, device=device)
    assert_same(y, x)
    if shape[-3] == 3:
        with pytest.raises(ValueError, match=r"a\.tif.*slices or channels.*layout="):
            layout_of(tmp_path)
    if 13 in shape:
        with pytest.raises(ValueError, match=r'kind="arrays".*layout='):
            dp.Folder(tmp_path, kind="bands")


def test_statistics_of_tiles_with_their_channels_first(tmp_path):
    x = noise(13, 20, 30, dtype="f4") + np.arange(13, dtype="f4")[:, None, None]
    arrays(tmp_path, [x])
    found = dp.compute_statistics(tmp_path / "x", layout="CHW")
    assert found.mean == pytest.approx(x.mean((1, 2), "f8"), rel=1e-6)
    lines = cli("stats", tmp_path / "x", "--layout", "CHW", "--bands", "12,3").stdout.splitlines()
    assert [line.split()[:2] for line in lines[2:4]] == [
        [str(n), f"{found.mean[n]:.7g}"] for n in (12, 3)
    ]


def test_a_nifti_file_with_a_fourth_axis_of_one_is_a_volume(tmp_path, device):
    x = noise(9, 8, 3, dtype="i2")
    files = [nifti(tmp_path / "a.nii", x), nifti(tmp_path / "b.nii.gz", x[..., None])]
    for chosen, options, expected in [
        (files, {}, x), (files, {"channel_axis": True}, x[None]), (files[1:], {}, x[None]),
        (files, {"layout": "DHWC"}, x[..., None]),
    ]:  # fmt: skip
        data = dp.Files(chosen, kind="arrays")
        assert_checks(data, dp.DecodeArray(**options), device=device)
        for y, _ in samples(data, dp.DecodeArray(**options), device=device):
            assert_same(y, expected)


def test_a_layout_moves_declared_channels(tmp_path, device):
    x = noise(9, 8, 7, 2, dtype="i2")
    ((_, y),) = dp.Recipe(dp.DecodeArray("DHWC")).run(nifti(tmp_path / "a.nii", x), device=device)
    assert_same(y, x)


@pytest.mark.parametrize("cache", [None, "1MB"])
def test_bands_are_chosen_in_any_order(tmp_path, cache, device):
    x, bands = noise(30, 40, 13, dtype="u2"), [3, 2, 1, 7, 8, 9, 1]
    write(tmp_path, {"a.tif": tiff(x, photometric="minisblack", planarconfig="contig")})
    stages = dp.DecodeBands(bands=bands), dp.CenterCrop(20)
    assert_checks(tmp_path, *stages, device=device, cache=cache)
    assert_same(samples(tmp_path, *stages, device=device, cache=cache)[0][0], x[5:25, 10:30, bands])
    with pytest.raises(ValueError, match="`bands` has 13, but the data has 13 bands"):
        samples(tmp_path, dp.DecodeBands(bands=[13]))
