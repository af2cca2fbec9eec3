import json

import dali_norm.pipelines as dp
import numpy as np
import pytest
from PIL import Image

from folders import (
    PHOTOS,
    assert_refused,
    class_folders,
    cli,
    encoded,
    noise,
    npy,
    photo,
    tiff,
    two_ranks,
    write,
)
from scans import arrays, nifti


def assert_true_statistics(found, images):
    pixels = np.concatenate([np.reshape(x, (-1, 3)) for x in images]).T.astype(np.float64, "C")
    assert (found["images"], found["pixels"]) == (len(images), pixels.shape[1])
    np.testing.assert_allclose(found["mean"], pixels.mean(axis=1), rtol=1e-6)
    np.testing.assert_allclose(found["stddev"], pixels.std(axis=1), rtol=1e-6)


def by_pillow(path):
    return [Image.open(file).convert("RGB") for file in dp.Folder(path).files]


def test_every_pixel_weighs_the_same(tmp_path):
    result = cli("stats", PHOTOS, "--json", "--out", tmp_path / "stats.json")
    found = json.loads(result.stdout)
    assert_true_statistics(found, by_pillow(PHOTOS))
    assert (found["format_version"], found["value_range"], found["skipped"]) == (1, [0, 255], [])
    assert json.loads((tmp_path / "stats.json").read_text()) == found
    assert [path.name for path in tmp_path.iterdir()] == ["stats.json"]


@pytest.mark.parametrize("backend", ["plugin", "numba", "python"])
def test_the_batch_size_changes_nothing(tmp_path, backend):
    folder = dp.Folder(class_folders(tmp_path, 11))
    first, *others = (
        dp.compute_statistics(folder, batch_size=n, backend=backend) for n in (1, 4, 64)
    )
    assert others == [first, first]
    assert_true_statistics(first.to_json(), by_pillow(tmp_path))


def test_nearly_flat_sixteen_bit_images(tmp_path, device):
    rng = np.random.default_rng(0)
    images = [(60_000 + (rng.random((31, 40 + n)) < n / 9)).astype(np.uint16) for n in range(6)]
    write(tmp_path, {f"{n}.png": encoded(x) for n, x in enumerate(images)})
    found = dp.compute_statistics(tmp_path, device=device).to_json()
    assert found["value_range"] == [0, 65535]
    assert_true_statistics(found, [x.repeat(3) for x in images])


def test_mixed_depths_are_refused(tmp_path):
    write(tmp_path, {"a.png": encoded(photo()), "b.png": encoded(np.ones((2, 2), np.uint16))})
    assert_refused(cli("stats", tmp_path), "a.png has 8 bits", "b.png has 16")


def test_inputs_are_never_overwritten(tmp_path):
    write(tmp_path, {"a.png": encoded(photo())})
    (tmp_path / "link.json").symlink_to("a.png")
    for name in "a.png", "link.json":
        assert_refused(cli("stats", tmp_path, "--out", tmp_path / name), "one of the inputs")
    assert_refused(cli("stats", tmp_path, "--out", tmp_path), "expected a file name")
    assert (tmp_path / "a.png").read_bytes() == encoded(photo())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_normalizes_its_folder(tmp_path, encoding):
    folder, file = class_folders(tmp_path / "in", 5), tmp_path / "stats.json"
    dp.compute_statistics(folder).save(file)
    file.write_text(file.read_text(), encoding)
    outputs = [x.reshape(3, -1) for _, x in dp.default(None, statistics=file).run(folder)]
    np.testing.assert_allclose(np.hstack(outputs).mean(axis=1), 0, atol=1e-5)
    np.testing.assert_allclose(np.hstack(outputs).std(axis=1), 1, atol=1e-5)
    assert cli("check", folder, "--pipeline", "train", "--statistics", file).exit_code == 0


@pytest.mark.parametrize(
    ("change", "fragment"),
    [
        ({"format_version": 3}, "`format_version` is 3"),
        ({"mean": None}, "`mean` is None"),
        ({"mean": [1, 2, float("nan")]}, "finite numbers"),
        ({"stddev": [1, 2]}, "expected 3 values"),
        ({"value_range": [0, 0.1]}, "expected it within"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, change, fragment):
    (tmp_path / "s.json").write_text(json.dumps(dp.PRESETS["imagenet"].to_json() | change))
    assert_refused(cli("check", PHOTOS, "--statistics", tmp_path / "s.json"), "s.json", fragment)


def test_two_ranks(tmp_path):
    folder = write(class_folders(tmp_path, 7), {"a/000a.png": b"", "a/000b.png": b""})
    found = json.loads(two_ranks("-m", "dali_norm.pipelines", "stats", folder, "--json"))
    assert_true_statistics(found, by_pillow(folder))
    assert len(found["skipped"]) == 2


@pytest.mark.parametrize(
    ("kind", "dtype", "shape", "channel_axis"),
    [
        ("images", "u1", (3,), -1), ("bands", "u2", (13,), -1), ("bands", "i1", (2,), -1),
        ("arrays", "i2", (4,), None), ("arrays", "u1", (4, 2), 0),
    ],
)  # fmt: skip
def test_each_kind_with_exact_percentiles(tmp_path, kind, dtype, shape, channel_axis, device):
    samples = [noise(9 + n, 7, *shape, dtype=dtype, seed=n) for n in range(5)]
    if kind == "arrays":
        samples = [x.T for x in samples]
        write(tmp_path / "in", {f"{n}.npy": npy(x) for n, x in enumerate(samples)})
    else:
        options = {
            "photometric": "rgb" if kind == "images" else "minisblack",
            "planarconfig": "contig",
        }
        write(tmp_path / "in", {f"{n}.tif": tiff(x, **options) for n, x in enumerate(samples)})
    channels = [
        x[None] if channel_axis is None else np.moveaxis(x, channel_axis, 0) for x in samples
    ]
    values = np.hstack([x.reshape(len(x), -1) for x in channels]).astype(np.float64)
    options = "--kind", kind, "--device", device, "--percentiles", "0,0.5,50,99.5,100"
    result = cli("stats", tmp_path / "in", *options, "--out", tmp_path / "s.json")
    assert result.exit_code == 0 and "99.5%" in result.stdout, result.output
    found = dp.Statistics.load(tmp_path / "s.json")
    assert (found.pixels, list(found.percentiles)) == (values.shape[1], options[-1].split(","))
    np.testing.assert_allclose(found.mean, values.mean(axis=1), rtol=1e-6)
    np.testing.assert_allclose(found.stddev, values.std(axis=1), rtol=1e-6)
    for q, row in found.percentiles.items():
        np.testing.assert_allclose(row, np.percentile(values, float(q), axis=1), rtol=1e-12)
    decode = {"images": dp.Decode, "bands": dp.DecodeBands, "arrays": dp.DecodeArray}[kind]
    outputs = dp.Recipe(decode(), dp.Normalize(tmp_path / "s.json")).run(tmp_path / "in")
    normalized = np.concatenate([x.ravel() for _, x in outputs])
    np.testing.assert_allclose([normalized.mean(), normalized.std()], [0, 1], atol=1e-5)


def test_what_has_no_statistics_is_refused(tmp_path):
    def stats(*options):
        return cli("stats", tmp_path, "--kind", "arrays", *options)

    write(tmp_path, {"a.npy": npy(noise(2, 3, 4, 5, dtype="f4"))})
    assert_refused(stats("--over", "foreground"), "no masks")
    assert_refused(stats("--bands", "2"), "the data has 2 bands")
    assert_refused(stats("--percentiles", "101"), "from 0 to 100")
    assert_refused(stats("--percentiles", "low"), "--percentiles is 'low'")
    write(tmp_path, {"b.npy": npy(noise(3, 3, 4, 5, dtype="f4"))})
    assert_refused(stats(), "a.npy has 2", "b.npy has 3")
    write(tmp_path, {"b.npy": npy(np.full((2, 3, 4, 5), np.inf, "f4"))})
    assert_refused(stats(), "b.npy holds NaN or infinity")


@pytest.mark.parametrize("dtype", ["i1", "u4", "i4", "f2", "f4"])
@pytest.mark.parametrize("over", ["valid", "foreground"])
def test_percentiles_of_every_type_and_of_the_foreground(tmp_path, dtype, over, device):
    images = [
        noise(2, side, 40, 50, dtype=dtype, seed=side) - np.array(100, dtype) for side in (1, 9, 30)
    ]
    masks = [(noise(*x.shape[1:], dtype="i1") // 64) * (n > 0) for n, x in enumerate(images)]
    values = np.hstack(
        [x[:, (m > 0) | (over == "valid")] for x, m in zip(images, masks, strict=True)]
    ).astype("f8")
    qs = [0, 0.5, 33.3, 50, 99.5, 100]
    found = dp.compute_statistics(
        arrays(tmp_path, images, masks), over=over, percentiles=qs, device=device
    )
    np.testing.assert_allclose(
        list(found.percentiles.values()), np.percentile(values, qs, 1), rtol=1e-12
    )
    np.testing.assert_allclose(found.mean, values.mean(1), rtol=0, atol=1e-6 * values.std())
    np.testing.assert_allclose(found.stddev, values.std(1), rtol=1e-6)
    assert found.pixels == values.shape[1]


def test_a_scaled_ct_under_its_masks(tmp_path):
    stored, mask = noise(30, 40, 50, dtype="u2") >> 4, noise(30, 40, 50) // 200
    nifti(tmp_path / "x/a.nii.gz", stored.astype("i2"), scl_slope=1, scl_inter=-1024)
    nifti(tmp_path / "y/a.nii.gz", mask)
    options = tmp_path / "x", "--kind", "arrays", "--masks", tmp_path / "y", "--over", "foreground"
    found = json.loads(cli("stats", *options, "--percentiles", "0.5,99.5", "--json").stdout)
    expected = np.percentile(stored[mask > 0] - 1024.0, [0.5, 99.5])
    assert np.ravel(list(found["percentiles"].values())) == pytest.approx(expected, rel=1e-12)
    nifti(tmp_path / "y/a.nii.gz", 0 * mask)
    assert_refused(cli("stats", *options), "a.nii.gz", "no mask is above 0")
