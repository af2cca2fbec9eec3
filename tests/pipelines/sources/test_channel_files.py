"""Samples whose channels are in files of their own."""

import dali_norm.pipelines as dp
import nibabel
import numpy as np
import pandas as pd
import pytest

from folders import assert_same, encoded, noise, reasons, write
from scans import assert_checks, nifti, samples, tagged

AFFINE = np.array([[0, -2, 0, 5], [1.5, 0, 0, -7], [0, 0, 3, 1], [0, 0, 0, 1]])


def cases(root, count=3, shape=(20, 24, 18)):
    scans = [noise(4, *shape, dtype="i2", seed=n) for n in range(count)]
    rows = [
        [nifti(root / f"{n}/{c}.nii.gz", x[c], AFFINE) for c in range(4)]
        for n, x in enumerate(scans)
    ]
    masks = [
        nifti(root / f"{n}/mask.nii.gz", (x[3] > 0).astype("u1"), AFFINE)
        for n, x in enumerate(scans)
    ]
    return scans, rows, masks


@pytest.mark.parametrize("scan", [True, False])
@pytest.mark.parametrize("cache", [None, "10MB"])
def test_files_are_channels_in_their_order(tmp_path, cache, scan, device):
    scans, rows, masks = cases(tmp_path)
    nibabel.save(nibabel.as_closest_canonical(nibabel.load(rows[1][2])), rows[1][2])
    assert nibabel.load(rows[1][2]).shape == (24, 20, 18)
    data = dp.Files(pd.DataFrame(rows), masks=masks, kind="arrays", scan=scan)
    stages = dp.DecodeArray(), dp.CenterCrop((10, 24, 18))
    for x, (y, mask, _) in zip(
        scans, samples(data, *stages, device=device, cache=cache), strict=True
    ):
        assert_same(y, x[:, 5:15])
        assert_same(mask == 1, y[3] > 0)
    assert_checks(data, *stages, device=device, cache=cache)
    means = np.mean(scans, (0, 2, 3, 4))
    assert dp.compute_statistics(data, device=device).mean == pytest.approx(means, abs=1e-2)


def test_bands_from_several_pictures_of_several_types(tmp_path, device):
    rgb, infrared = noise(30, 40, 3), noise(30, 40, 1, dtype="u2")
    infrared[:3] = 0
    write(tmp_path, {"rgb.png": encoded(rgb), "nir.tif": tagged(infrared, 0)})
    data = dp.Files([["rgb.png", "nir.tif"]], root=tmp_path, kind="bands")
    ((y,),) = samples(data, dp.DecodeBands(bands=[3, 0]), device=device)
    assert_same(y, np.dstack([np.where(infrared, infrared, np.nan), rgb[..., 0]]).astype("f4"))
    assert_checks(data, dp.DecodeBands(), device=device)


def test_a_file_on_another_grid_is_named(tmp_path):
    scans, rows, _ = cases(tmp_path, 4)
    nifti(rows[1][1], scans[1][1], AFFINE + np.eye(4, k=3))
    nifti(rows[2][3], scans[2][3, :10], AFFINE)
    rows[3][2].unlink()
    with pytest.warns(UserWarning, match="3 files are unusable"):
        data = dp.Files(rows, root=tmp_path, kind="arrays", strict=False)
    found = reasons(data)
    assert found["1/0.nii.gz"].startswith(
        f"its file {rows[1][1]}: its grid is up to 0.5 voxels off"
    )
    assert found["2/0.nii.gz"].startswith(f"its file {rows[2][3]}: it has shape (10, 24, 18), but")
    assert found["3/0.nii.gz"] == f"its file {rows[3][2]}: No such file or directory"


def test_a_file_that_goes_bad_later_is_named_or_padded(tmp_path, device):
    _, rows, _ = cases(tmp_path)
    data = dp.Files(rows, kind="arrays")
    rows[1][2].write_bytes(b"rubbish")
    with pytest.raises(ValueError, match=r"its file .*1/2\.nii\.gz"):
        samples(data, dp.DecodeArray(), device=device)
    loader = dp.Loader(data, "volumes", batch_size=3, shuffle=False, on_error="pad", device=device)
    with pytest.warns(UserWarning, match="becomes padding"):
        assert [batch.padding.tolist() for batch in loader] == [[False, True, False]]


def test_rows_must_be_alike():
    with pytest.raises(ValueError, match="1 files in row 1; expected one for each channel, 2 as"):
        dp.Files([["a", "b"], ["c"]], kind="arrays")
    with pytest.raises(TypeError, match='expected a path, or kind="arrays"'):
        dp.Files([["a", "b"]])
