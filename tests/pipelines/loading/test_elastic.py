"""Resuming on other world and batch sizes, and repeats."""

import collections
import itertools
import json

import dali_norm.pipelines as dp
import numpy as np
import pytest
from dali_norm.pipelines.loading.position import Position
from dali_norm.pipelines.loading.schedule import Schedule
from dali_norm.pipelines.loading.state import restored, settings_of, stored
from dali_norm.pipelines.sources.sampling import fixed_generator
from hypothesis import given, settings
from hypothesis import strategies as st

from folders import PHOTOS, class_folders, encoded, noise, photo, write

RECIPE = dp.train(8)
STRETCHES = st.lists(
    st.tuples(st.integers(1, 5), st.integers(1, 7), st.integers(0, 4)), min_size=1, max_size=5
)
OPTIONS = st.sampled_from([
    {}, {"shuffle": False}, {"shuffle": "local"}, {"repeats": 3}, {"shuffle": False, "repeats": 2},
])  # fmt: skip


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return dp.Folder(class_folders(tmp_path_factory.mktemp("elastic"), 23))


@settings(max_examples=400, deadline=None)
@given(st.integers(1, 60), STRETCHES, OPTIONS)
def test_each_sample_comes_exactly_once(data, files, stretches, options):
    state, seen, options = None, [], {"shuffle": True, "repeats": 1} | options
    for world_size, batch_size, steps in [*stretches, (*stretches[0][:2], 999)]:
        ranks = [
            Schedule(files, batch_size, rank, world_size, drop_last=False, seed=3, **options)
            for rank in range(world_size)
        ]
        own = settings_of(ranks[0], data)
        position = restored(state, ranks[0], own, True)[0] if state else Position(1)
        while steps and position.epoch == 1:
            orders = [rank.batch(1, position.step, position.carry) for rank in ranks]
            assert len({len(order.indices) for order in orders}) == 1 and not orders[0].padding[0]
            seen += [index for order in orders for index in order.indices[~order.padding]]
            position, steps = position.advanced(ranks[0].steps, b""), steps - 1
        state = json.loads(json.dumps(stored(position, 0, ranks[0], own)))
    assert sorted(seen) == sorted([*range(files)] * options["repeats"])
    assert position == Position(2)


@settings(max_examples=8, deadline=None)
@given(STRETCHES, OPTIONS, st.sampled_from([None, "1MB"]))
def test_through_the_loader(data, stretches, options, cache):
    state, seen = None, []
    for world_size, batch_size, steps in [*stretches, (2, 3, 999)]:
        shared = {"batch_size": batch_size, "world_size": world_size, "cache": cache, **options}
        for rank in range(world_size):
            with dp.Loader(data, RECIPE, rank=rank, num_threads=1, **shared) as loader:
                loader.load_state_dict(state or loader.state_dict())
                for batch in itertools.islice(loader, steps * (loader.epoch == 0)):
                    seen += batch.indices[~batch.is_padding].tolist()
        state = loader.state_dict()
    assert sorted(seen) == sorted([*range(23)] * options.get("repeats", 1))


def test_the_next_epoch_is_that_of_an_unbroken_run(data, device):
    first, resumed, fresh = (
        dp.Loader(data, RECIPE, batch_size=size, cache="1MB", device=device) for size in (3, 5, 5)
    )
    next(iter(first))
    resumed.load_state_dict(first.state_dict())
    assert [len(batch.images) for batch in resumed] == [5] * 4
    fresh.set_epoch(1)
    assert all(a.images.equal(b.images) for a, b in zip(resumed, fresh, strict=True))


@pytest.mark.parametrize("files", [255, 256, 70_000])
def test_an_order_is_numpy_s_permutation(files):
    order = Schedule(files, files, 0, 1, True, False, 7).batch(2, 0).indices
    assert order.tolist() == fixed_generator(7, 2).permutation(files).tolist()
    own = Schedule(files, files, 1, 3, "local", False, 7).batch(2, 0)
    expected = fixed_generator(7, 2, 1).permutation(fixed_generator(7).permutation(files)[1::3])
    assert own.indices[~own.padding].tolist() == expected.tolist()


def test_a_weighted_order_is_numpy_s_choice():
    chances = np.arange(1000) / np.arange(1000).sum()
    order = Schedule(1000, 1000, 0, 1, True, False, 7, chances).batch(2, 0).indices
    assert order.tolist() == fixed_generator(7, 2).choice(1000, 1000, p=chances).tolist()


@pytest.mark.parametrize(("batch_size", "repeats"), [(256, 3), (255, 3), (64, 4), (9, 3), (6, 2)])
def test_a_mixer_pairs_different_samples(batch_size, repeats):
    schedule = Schedule(10_000, batch_size, 1, 2, True, False, 0, repeats=repeats)
    for step in range(2 * repeats):
        indices = schedule.batch(0, step).indices
        assert len(set(indices)) <= batch_size // repeats + 2
        assert (indices != np.roll(indices, 1)).all()
        assert (indices == indices[::-1]).sum() == batch_size % 2


@pytest.mark.parametrize("cache", [None, 20_000])
@pytest.mark.parametrize("scan", [True, False])
def test_repeats_are_their_sample_s_pixels_with_draws_of_their_own(tmp_path, cache, scan, device):
    files = {
        f"{n}": encoded(
            np.roll(photo(40, 32), 3 * n, 1),
            ["JPEG", "PNG", "WEBP"][n % 3],
            **{"progressive": n == 3},
        )
        for n in range(8)
    }
    files |= {f"m{n}": encoded(noise(32, 40, seed=n)) for n in range(8)}
    names = [*map(str, range(8))]
    data = dp.Files(names, masks=[f"m{n}" for n in names], root=write(tmp_path, files), scan=scan)
    plain = dp.Recipe(dp.Decode())
    (whole,) = dp.Loader(data, plain, shuffle=False, device=device)
    loader = dp.Loader(data, plain, batch_size=7, repeats=3, cache=cache, device=device)
    for _ in range(3):
        batches = list(loader)
        assert collections.Counter(
            n for own in batches for n in own.rows.tolist()
        ) == dict.fromkeys(range(8), 3)
        for batch in batches:
            assert batch.images.equal(whole.images[batch.rows]) and batch.masks.equal(
                whole.masks[batch.rows]
            )
    (batch,) = dp.Loader(data, dp.train(16), repeats=3, cache=cache, device=device)
    assert len(batch.images.flatten(1).unique(dim=0)) == 24


def test_a_failed_file_pads_all_its_repeats(tmp_path):
    data = dp.Folder(class_folders(tmp_path, 4))
    (tmp_path / "b/001.png").unlink()
    with pytest.warns(UserWarning, match="becomes padding"):
        (batch,) = dp.Loader(data, RECIPE, repeats=2, on_error="pad")
    assert sorted(batch.rows[~batch.is_padding].tolist()) == [0, 0, 1, 1, 3, 3]


def test_a_million_rows():
    names = (f"{'chelsea.png' if n % 2 else 'rocket.jpg'}" for n in range(10**6))
    data = dp.Files(names, np.arange(10**6) % 2, root=PHOTOS, scan=False)
    loader = dp.Loader(data, RECIPE, batch_size=4, weights="balanced")
    batch = next(iter(loader))
    assert batch.labels.tolist() == (batch.rows % 2).tolist() and len(loader) == 250_000
    assert not {"files", "labels", "rows"} & vars(data).keys()


@pytest.mark.parametrize("root", ["", "samples/photos", str(PHOTOS), f"{PHOTOS}/"])
def test_the_fingerprint_is_that_of_the_names(root):
    import hashlib

    names = [str(PHOTOS / "rocket.jpg"), "samples/photos/é", f"/{PHOTOS}/x", "/elsewhere", "y"]
    for data in (whole := dp.Files(names, root=root, scan=False)), whole.subset([0, 3, 4, 1]):
        text = "".join(f"{name.removeprefix(root).lstrip('/')}\0" for name in data.files)
        assert data.fingerprint() == hashlib.sha256(text.encode()).hexdigest()
