"""Scans and tiles to test with."""

import dali_norm.pipelines as dp
import nibabel
import numpy as np

from folders import npy, tiff, write


def nifti(path, values, affine=None, **header):
    path.parent.mkdir(parents=True, exist_ok=True)
    volume = nibabel.Nifti1Image(values, np.eye(4) if affine is None else affine)
    for name, value in header.items():
        volume.header[name] = value
    nibabel.save(volume, path)
    return path


def tagged(pixels, nodata, **options):
    """A TIFF of HWC bands with GDAL's tag."""
    tags = [(42113, "s", 0, str(nodata), True)]
    shape = {"planarconfig": "contig"} if pixels.shape[2] > 1 else {}
    return tiff(
        pixels if shape else pixels[..., 0],
        photometric="minisblack",
        extratags=tags,
        **shape,
        **options,
    )


def arrays(root, images, masks=None, repeats=1, **options):
    """Files of .npy."""

    def saved(folder, values):
        return [
            write(root, {f"{folder}/{n}.npy": npy(x)}) / folder / f"{n}.npy"
            for n, x in enumerate(values)
        ] * repeats

    return dp.Files(saved("x", images), masks=masks and saved("y", masks), kind="arrays", **options)


def samples(data, *stages, device=None, **options):
    """Each sample's image, mask and affine, as far as it has them."""
    recipe = stages[0] if isinstance(stages[0], dp.Recipe) else dp.Recipe(*stages)
    with dp.Loader(data, recipe, batch_size=1, shuffle=False, device=device, **options) as loader:
        parts = ((b.images, b.masks, b.fields.get("affine")) for b in loader)
        return [tuple(x[0].cpu().numpy() for x in own if x is not None) for own in parts]


def assert_checks(data, *stages, **options):
    recipe = stages[0] if isinstance(stages[0], dp.Recipe) else dp.Recipe(*stages)
    report = dp.check(data, recipe, **options)
    report.assert_ok()
    assert options.get("backend", "plugin") != "plugin" or not report.unchecked, str(report)
    return report


def assert_close(actual, expected, atol):
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol, equal_nan=False)


def ball(shape, centre, radius):
    offsets = (np.indices(shape, sparse=True)[axis] - at for axis, at in enumerate(centre))
    return sum(offset.astype("f4") ** 2 for offset in offsets) <= radius**2


def head(shape=(40, 48, 44), channels=2, seed=0):
    """Tissue on a ground of zeros, in CDHW, and the mask of a bright lesion in it."""
    rng, centre = np.random.default_rng(seed), np.array(shape) / 2
    tissue = ball(shape, centre + rng.integers(-2, 3, 3), 0.4 * min(shape))
    lesion = ball(shape, centre + 0.18 * min(shape), 0.08 * min(shape))
    values = rng.integers(400, 600, (channels, *shape), np.int16) + np.int16(700) * lesion
    return values * tissue, lesion.astype(np.uint8)
