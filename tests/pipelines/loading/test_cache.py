"""The loader's cache of decoded images."""

import itertools
import pickle
from pathlib import Path

import dali_norm.pipelines as dp
import numpy as np
import pytest
from dali_norm.pipelines.inputs import cache as cache_module
from dali_norm.pipelines.inputs.cache import bytes_in
from nvidia.dali import fn

from folders import encoded, noise, npy, photo, tiff, write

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


@pytest.fixture
def pairs(tmp_path):
    """Photos of several sizes, half of them JPEGs."""
    for n in range(FILES):
        image, mask = photo(150 + 9 * n, 170 - 7 * n), noise(170 - 7 * n, 150 + 9 * n, seed=n) >> 5
        saved = encoded(image, ["PNG", "JPEG"][n % 2])
        write(tmp_path, {f"x/{n:02}.png": saved, f"y/{n:02}.png": encoded(mask)})
    return dp.Folder(tmp_path / "x", masks=tmp_path / "y")


class Darker(dp.Stage):
    moves_pixels = False

    def apply(self, x, spec):
        return fn.brightness(x, brightness=fn.random.uniform(range=[0.2, 0.9]))


IMAGENET = dp.Normalize("imagenet", output_layout="CHW")
# The stages after decoding, and how many of them a cached sample has been through.
RECIPES = {
    "train": (dp.train(32).stages[2:], 0),
    "validation": (dp.validation(32).stages[2:], 2),
    "small first": ([dp.Resize(48), dp.RandomCrop(64, padding=9), dp.RandomFlip(), IMAGENET], 1),
    "enlarged": ([dp.Resize(200), dp.RandomCrop(32)], 0),
    "centre": ([dp.CenterCrop(100), dp.Grayscale(), dp.RandomFlip()], 2),
    "window": ([dp.RandomCrop(64, padding=9), dp.RandomFlip(), IMAGENET], 0),
    "z-score": ([dp.InstanceNorm(), dp.RandomCrop(32)], 1),
    "whole batch": ([dp.Resize((32, 32)), dp.BatchNorm()], 1),
    "the user's": ([Darker(), dp.Resize((32, 32))], 0),
    "all of it": ([dp.Resize((32, 32))], 1),
}


@pytest.mark.parametrize("size", ["9MB", "20kB", "200kB"])
@pytest.mark.parametrize("name", RECIPES)
def test_where_it_keeps_a_pair_and_that_no_batch_changes(pairs, name, size, device):
    (stages, kept), data = RECIPES[name], pairs.subset(range(0, FILES, 1 + (name != "train")))
    plain, cached = (
        dp.Loader(data, dp.Recipe(dp.Decode(), *stages), batch_size=4, cache=cache, device=device)
        for cache in (None, size)
    )
    for _ in range(5):
        for a, b in zip(plain, cached, strict=True):
            assert a.images.equal(b.images) and a.masks.equal(b.masks)
            b.images.zero_(), b.masks.zero_()
    assert cached._cache.steps == 2 + kept
    assert cached._cache.is_complete or size != "9MB"


def test_it_holds_masks_and_the_small_photos(pairs, device):
    recipe = dp.Recipe(dp.Decode(), dp.Resize((40, 40)), dp.RandomCrop(32))
    loader = dp.Loader(pairs, recipe, batch_size=4, cache=FILES * 40 * 40 * 4, device=device)
    epoch(loader)
    remove(pairs.files + pairs.masks)
    loader.set_epoch(5)
    assert len(epoch(loader)) == FILES


def test_a_stage_that_writes_to_its_input_does_not_reach_it(folder):
    class Invert(dp.Stage):
        def apply(self, x, spec):
            return fn.python_function(
                x, function=lambda x: np.invert(x, out=x), output_layouts="HWC"
            )

    loader = dp.Loader(folder, dp.Recipe(dp.Decode(), Invert()), cache="1MB", device="cpu")
    first = epoch(loader)
    for _ in range(3):
        np.testing.assert_equal(epoch(loader), first)


def test_a_thin_image_is_not_cached_after_a_resize_that_only_a_crop_makes_possible(tmp_path):
    write(tmp_path, {"a.png": encoded(photo(400, 300)), "b.png": encoded(photo(3000, 1))})
    data = dp.Files([tmp_path / "a.png"] * 299 + [tmp_path / "b.png"])
    recipe = dp.Recipe(dp.Decode(), dp.Resize(256), dp.RandomCrop(8))
    plain, cached = (dp.Loader(data, recipe, cache=cache) for cache in (None, "1GB"))
    np.testing.assert_equal(epoch(cached), epoch(plain))


def test_a_costly_stage_that_adds_bytes_is_cached_only_if_there_is_room(folder):
    for size, steps in (FILES * IMAGE_BYTES, 2), ("1MB", 3):
        assert dp.Loader(folder, dp.standardize(), cache=size)._cache.steps == steps


@pytest.mark.parametrize("options", [{}, {"weights": range(1, FILES)}], ids=["", "weighted"])
def test_with_local_shuffling_the_ranks_caches_add_up(folder, options):
    data, shards = folder.subset(range(FILES - 1)), []
    for rank in range(3):
        loader = dp.Loader(
            data, WHOLE, batch_size=3, shuffle="local", rank=rank, world_size=3,
            cache=4 * IMAGE_BYTES, **options,
        )  # fmt: skip
        orders = [[int(n) for b in loader for n in b.indices[~b.is_padding]] for _ in range(30)]
        assert loader._cache.is_complete and len(set(map(tuple, orders))) > 3
        shards.append(set(itertools.chain(*orders)))
        assert options or all(sorted(order) == sorted(shards[-1]) for order in orders)
    assert sorted(itertools.chain(*shards)) == list(range(FILES - 1))


def test_local_shuffling_resumes_and_is_plain_shuffling_on_one_rank(folder):
    def loader(**options):
        return dp.Loader(folder, dp.train(8), batch_size=2, **{"shuffle": "local"} | options)

    np.testing.assert_equal(epoch(loader()), epoch(loader(shuffle=True)))
    first, second = (loader(rank=1, world_size=2) for _ in range(2))
    next(batches := iter(first))
    second.load_state_dict(first.state_dict())
    np.testing.assert_equal(epoch(second), epoch(batches))
    with pytest.raises(ValueError, match="shuffle='local', but the loader has True"):
        loader(shuffle=True, rank=1, world_size=2).load_state_dict(first.state_dict())
    with pytest.raises(ValueError, match="`shuffle` is 'global'"):
        loader(shuffle="global")


def test_check_finds_a_cache_that_changes_a_batch(pairs, monkeypatch):
    assert dp.check(pairs, "validation", cache="1MB").stages[-1].ok
    loaded = cache_module.loaded
    monkeypatch.setattr(
        cache_module,
        "loaded",
        lambda *given: fn.erase(loaded(*given), anchor=[9], shape=[1], axes=[0]),
    )
    report = dp.check(pairs, "validation", cache="1MB")
    assert [stage.name for stage in report.stages if not stage.ok] == ["cache"]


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
