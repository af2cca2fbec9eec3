import itertools
import json
from pathlib import Path

import dali_norm.pipelines as dp
import numpy as np
import pytest
import torch
from dali_norm.pipelines.loading.schedule import Schedule
from nvidia.dali import types

from folders import assert_same, class_folders, python, two_ranks


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return dp.Folder(class_folders(tmp_path_factory.mktemp("classes"), 14))


@pytest.fixture
def make(folder, device):
    def loader(**options):
        return dp.Loader(folder, dp.train(8), **{"batch_size": 4, "device": device} | options)

    return loader


def contents(batches):
    return [(b.indices.tolist(), b.images.cpu().numpy().tobytes()) for b in batches]


def order(batches):
    return [index for batch in batches for index in batch.indices.tolist()]


def test_tensors_and_labels_belong_to_their_files(folder, device):
    recipe = dp.validation(8, dtype=types.FLOAT16)
    expected = [x for _, x in recipe.run(folder, device=device)]
    loader = dp.Loader(folder, recipe, batch_size=4, device=device)
    batches = list(loader)  # all kept, so that a reused buffer would show
    assert len(loader) == 4 and [len(batch.labels) for batch in batches] == [4, 4, 4, 2]
    for batch in batches:
        images, labels = batch
        assert (images.dtype, labels.dtype) == (torch.float16, torch.int64)
        assert images.is_cuda == labels.is_cuda == (device == "gpu")
        assert labels.tolist() == [folder.labels[i] for i in batch.indices]
        np.testing.assert_array_equal(images.cpu(), [expected[i] for i in batch.indices])


def test_each_epoch_is_a_new_shuffle_of_everything(make):
    loader = make()
    orders = [order(loader) for _ in range(3)]
    assert [sorted(indices) for indices in orders] == [list(range(14))] * 3
    assert len(set(map(tuple, orders))) == 3
    assert order(make(shuffle=False)) == list(range(14))
    assert len(order(make(drop_last=True))) == 12


def test_a_seed_repeats_whatever_the_threads(make):
    assert contents(make(seed=5, num_threads=1)) == contents(make(seed=5, num_threads=3))
    assert contents(make(seed=5, shuffle=False)) != contents(make(seed=6, shuffle=False))


def test_a_loop_after_a_break_is_a_whole_new_epoch(make):
    untouched, loader = make(), make()
    first, second = order(untouched), order(untouched)
    abandoned = iter(loader)
    next(abandoned)
    assert order(loader) == second
    with pytest.raises(RuntimeError, match="restarted"):
        next(abandoned)
    loader.set_epoch(0)
    assert order(loader) == first


@pytest.mark.parametrize("taken", [0, 1, 4, 7])
def test_resuming_is_exact(make, taken, tmp_path):
    def endless(loader):
        while True:
            yield from loader

    loader = make()
    batches = endless(loader)
    list(itertools.islice(batches, taken))
    torch.save(loader.state_dict(), tmp_path / "state.pt")
    resumed = make()
    resumed.load_state_dict(torch.load(tmp_path / "state.pt"))
    assert resumed.epoch == taken // 4
    resumed.set_epoch(resumed.epoch)
    again = endless(resumed)
    assert contents(itertools.islice(again, 2)) == contents(itertools.islice(batches, 2))
    twice = make()
    twice.load_state_dict(json.loads(json.dumps(resumed.state_dict())))
    assert contents(itertools.islice(endless(twice), 5)) == contents(itertools.islice(batches, 5))


def test_rank_0_s_state_serves_every_rank(make):
    first, second = (make(rank=rank, world_size=2, batch_size=2) for rank in (0, 1))
    expected = order(second)[2:]
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert order(second) == expected


def test_a_state_of_other_settings_is_refused(make):
    with pytest.raises(ValueError, match="checkpoint has repeats=1"):
        make(repeats=2).load_state_dict(make().state_dict())


@pytest.mark.parametrize("backend", ["numba", "python"])
def test_other_backends(folder, backend):
    loader, plugin = (
        dp.Loader(folder, dp.validation(8), device="cpu", backend=b) for b in (backend, "plugin")
    )
    list(loader), list(plugin)
    loader.load_state_dict(loader.state_dict())
    torch.testing.assert_close(next(iter(loader)).images, next(iter(plugin)).images)


def test_samples_of_different_shapes_are_refused(folder, device):
    with pytest.raises(ValueError, match="differ in shape"):
        next(iter(dp.Loader(folder, "standardize", device=device)))


def test_a_file_that_goes_missing_is_named(tmp_path, device):
    folder = dp.Folder(class_folders(tmp_path, 6))
    (tmp_path / "b" / "004.png").unlink()
    with pytest.raises(ValueError, match=r"004\.png is unusable \(No such file"):
        list(dp.Loader(folder, batch_size=2, device=device))


def test_every_file_is_dealt_once_at_any_size():
    for files, batch_size, world_size in itertools.product(range(1, 14), (1, 2, 5), (1, 2, 3, 8)):
        ranks = [
            Schedule(files, batch_size, r, world_size, True, False, 0) for r in range(world_size)
        ]
        steps = [[rank.batch(1, step) for rank in ranks] for step in range(ranks[0].steps)]
        dealt = [
            index for step in steps for indices, padding in step for index in indices[~padding]
        ]
        assert sorted(dealt) == list(range(files))
        assert all(len({len(indices) for indices, _ in step} - {0}) == 1 for step in steps)


def test_two_ranks(tmp_path):
    script = Path(__file__).with_name("two_rank_loader.py")
    ranks = json.loads(two_ranks(script, class_folders(tmp_path, 5)))
    for epoch in zip(*ranks, strict=True):
        assert [[len(indices) for indices, _ in steps] for steps in epoch] == [[2, 1], [2, 1]]
        samples = [pair for steps in epoch for step in steps for pair in zip(*step, strict=True)]
        assert sorted(index for index, is_padding in samples if not is_padding) == [0, 1, 2, 3, 4]
    assert ranks[0][0] != ranks[0][1]


def test_a_batch_is_a_pair_that_moves(make):
    batch = next(iter(make()))
    assert batch[0] is batch.images and batch[-1] is batch.labels and len(batch) == 2
    moved = batch.to("meta", torch.float16, non_blocking=True)
    assert (moved.images.dtype, moved.labels.dtype) == (torch.float16, torch.int64)
    assert moved.images.is_meta and moved.labels.is_meta and moved.indices is batch.indices


def test_channels_last(make, folder):
    usual, last = (next(iter(make(channels_last=flag))).images for flag in (False, True))
    assert last.equal(usual) and last.is_contiguous(memory_format=torch.channels_last)
    with pytest.raises(ValueError, match="layout 'HWC'"):
        dp.Loader(folder, "lrn", channels_last=True)


def test_sixteen_bit_output(folder, device):
    recipe = dp.Recipe(dp.Decode(16), dp.CenterCrop(8))
    ((images, _),) = dp.Loader(folder, recipe, shuffle=False, device=device)
    assert_same(images.cpu().numpy(), np.stack([x for _, x in recipe.run(folder, device=device)]))


def test_balanced_weights_draw_each_class_equally(folder):
    data = dp.Files(folder.files * 50, [0] * 630 + [1] * 63 + [5] * 7)
    loader = dp.Loader(data, dp.train(2), weights="balanced", device="cpu")
    counts = torch.cat([labels for _, labels in loader]).bincount()[[0, 1, 5]]
    assert counts.sum() == 700 and (counts - 700 / 3).abs().max() < 45


def test_weighted_epochs_are_shared_and_resumed(make):
    weights = [0] * 10 + [1, 2, 3, 4]
    whole = order(make(weights=weights))
    assert len(whole) == 14 and set(whole) <= {10, 11, 12, 13}
    assert order(make(weights=weights, rank=1, world_size=2)) == whole[1::2]
    loader, resumed = make(weights=weights), make(weights=np.array(weights))
    next(iter(loader))
    resumed.load_state_dict(loader.state_dict())
    assert order(resumed) == whole[4:] and order(resumed) != whole
    with pytest.raises(ValueError, match="checkpoint has weights="):
        make().load_state_dict(loader.state_dict())


def test_a_table_s_weights_stay_with_their_rows(folder):
    data = dp.Files(["missing.png", *folder.files[:3]], fields={"weight": [9, 0, 1, 0]})
    assert order(dp.Loader(data, dp.train(8), weights="weight", device="cpu")) == [1, 1, 1]
    with pytest.raises(ValueError, match=r"one for each of the 3 files.*fields="):
        dp.Loader(data, weights=[9, 0, 1, 0])


@pytest.mark.parametrize(
    "options",
    [
        {"weights": [1, 2]}, {"weights": [-1] * 14}, {"weights": [0] * 14}, {"weights": "even"},
        {"weights": [np.nan] * 14}, {"on_error": "skip"}, {"num_threads": 0}, {"rank": 1},
    ],
    ids=lambda options: str(options)[:20],
)  # fmt: skip
def test_bad_options_are_named(make, options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}`"):
        make(**options)


@pytest.mark.parametrize(("given", "kept"), [("", "32"), ("1", "1")])
def test_the_gpu_gets_more_queues_unless_the_user_has_chosen(given, kept):
    program = """
import os, sys
name = "CUDA_DEVICE_MAX_CONNECTIONS"
os.environ.pop(name, None)
os.environ.update({name: sys.argv[1]} if sys.argv[1] else {})
import dali_norm.pipelines
print(os.environ[name])
"""
    assert python("-c", program, given).strip() == kept
