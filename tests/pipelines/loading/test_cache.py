"""The loader's cache of decoded images."""

import pickle
from pathlib import Path

import dali_norm.pipelines as dp
import numpy as np
import pytest
from dali_norm.pipelines.inputs.cache import bytes_in

from folders import encoded, noise, npy, tiff, write

WHOLE = dp.Recipe(dp.Decode())
FILES, IMAGE_BYTES = 12, 20 * 24 * 3


@pytest.fixture
def folder(tmp_path):
    """Files that DALI decodes, and others."""
    forms = [
        ("jpg", lambda x: encoded(x, "JPEG")), ("png", encoded),
        ("tif", lambda x: tiff(x, compression="lzma")),
    ]  # fmt: skip
    pixels = zip(noise(FILES, 20, 24, 3), forms * 4, strict=True)
    files = {f"{n:02}.{suffix}": save(x) for n, (x, (suffix, save)) in enumerate(pixels)}
    return dp.Folder(write(tmp_path, files))


def epoch(loader):
    """The images that are not padding, by index."""
    return {
        int(index): image.cpu().numpy().copy()
        for batch in loader
        for index, image, is_padding in zip(batch.indices, batch.images, batch.padding, strict=True)
        if not is_padding
    }


def remove(files):
    for file in files:
        Path(file).unlink()


@pytest.mark.parametrize(
    ("size", "options"),
    [("1MB", {}), ("1MB", {"weights": [1] * FILES}), (5 * IMAGE_BYTES, {})],
    ids=str,
)
def test_it_changes_no_batch(folder, size, options, device):
    plain, cached = (
        dp.Loader(folder, dp.train(8), batch_size=5, cache=cache, device=device, **options)
        for cache in (None, size)
    )
    for _ in range(4):
        for a, b in zip(plain, cached, strict=True):
            assert a.images.equal(b.images) and a.labels.equal(b.labels)


@pytest.mark.parametrize("batch_size", [1, 5])
def test_cached_files_are_not_read_again(folder, batch_size, device):
    loader = dp.Loader(folder, WHOLE, batch_size=batch_size, cache="1MB", device=device)
    first = epoch(dp.Loader(folder, WHOLE, device=device))
    for files in folder.files, []:
        for batch in loader:
            batch.images.zero_()  # must not reach the cache
        remove(files)
    np.testing.assert_equal(epoch(loader), first)
    loader.set_epoch(9)
    np.testing.assert_equal(epoch(loader), first)


def test_it_holds_no_more_than_its_size(folder, device):
    loader = dp.Loader(
        folder, WHOLE, batch_size=4, shuffle=False, cache=6 * IMAGE_BYTES - 1, on_error="pad",
        device=device,
    )  # fmt: skip
    first = epoch(loader)
    remove(folder.files)
    loader.set_epoch(5)
    with pytest.warns(UserWarning, match="becomes padding"):
        np.testing.assert_equal(epoch(loader), {index: first[index] for index in range(5)})


@pytest.mark.parametrize(
    ("stage", "suffix", "save"),
    [
        (
            dp.DecodeBands(),
            "tif",
            lambda x: tiff(x, photometric="minisblack", planarconfig="contig"),
        ),
        (dp.DecodeArray(), "npy", npy),
    ],
    ids=["bands", "arrays"],
)
def test_other_kinds(tmp_path, stage, suffix, save, device):
    arrays = noise(6, 5, 7, 9).astype(np.int16) - 99
    write(tmp_path, {f"{n}.{suffix}": save(x) for n, x in enumerate(arrays)})
    loader = dp.Loader(tmp_path, dp.Recipe(stage), batch_size=2, cache="1MB", device=device)
    epoch(loader)
    remove(loader.folder.files)
    for _ in range(2):
        np.testing.assert_equal(epoch(loader), dict(enumerate(arrays)))


def test_with_masks(folder, tmp_path_factory, device):
    masks = {f"{n:02}.png": encoded(np.full((20, 24), n, np.uint8)) for n in range(FILES)}
    pairs = dp.Folder(folder.path, masks=write(tmp_path_factory.mktemp("masks"), masks))
    loader = dp.Loader(pairs, dp.train(8), batch_size=4, cache="1MB", device=device)
    for _ in range(3):
        for batch in loader:
            assert batch.masks[:, 3, 3].tolist() == batch.indices.tolist()


def test_resuming_and_pickling(folder, device):
    loader = dp.Loader(folder, dp.train(8), batch_size=4, cache="1MB", device=device)
    epoch(loader), epoch(loader)
    other = dp.Loader(folder, dp.train(8), batch_size=4, device=device)
    other.load_state_dict(loader.state_dict())
    copy, expected = pickle.loads(pickle.dumps(loader)), epoch(loader)
    np.testing.assert_equal(epoch(other), expected)
    np.testing.assert_equal(epoch(copy), expected)


def test_closing_empties_it(folder):
    with dp.Loader(folder, WHOLE, batch_size=4, cache="1MB") as loader:
        epoch(loader)
    remove(folder.files[:1])
    with pytest.raises(ValueError, match=r"00\.jpg"):
        epoch(loader)


def test_sizes():
    sizes = [7, np.int64(7), 2e9, "12", "20GB", " 1.5 gib", "3k", "2MiB"]
    assert list(map(bytes_in, sizes)) == [7, 7, 2e9, 12, 2e10, 1.5 * 2**30, 3000, 2**21]


@pytest.mark.parametrize("size", [-1, True, "lots", "20 GB each", float("nan")])
def test_bad_sizes(folder, size):
    with pytest.raises(ValueError, match="`cache` is"):
        dp.Loader(folder, cache=size)


def test_it_needs_a_decoder(folder):
    with pytest.raises(ValueError, match="does not begin by decoding"):
        dp.Loader(folder, dp.Recipe(), cache="1MB")
