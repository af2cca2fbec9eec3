"""Draws depend on the seed, rank, epoch and step, and on how often that epoch was finished."""

import itertools

import dali_norm.pipelines as dp
import pytest
from nvidia.dali import fn, types

from folders import class_folders


@pytest.fixture
def make(tmp_path, device):
    folder = dp.Folder(class_folders(tmp_path, 14))
    return lambda recipe=None, **options: dp.Loader(
        folder, recipe or dp.train_strong(8), batch_size=4, device=device, **options
    )


def pixels(batches):
    return [batch.images.cpu().numpy().tobytes() for batch in batches]


@pytest.mark.parametrize(
    "options", [{}, {"drop_last": True}, {"rank": 1, "world_size": 3}], ids=str
)
def test_set_epoch_alone_gives_the_unbroken_run_s_crops(make, options):
    unbroken, resumed = make(**options), make(**options)
    epochs = [pixels(unbroken) for _ in range(4)]
    resumed.set_epoch(2)
    assert [pixels(resumed), pixels(resumed)] == epochs[2:]


def test_rank_0_s_state_gives_each_rank_its_own_crops(make):
    first, second, resumed = (make(rank=rank, world_size=2) for rank in (0, 1, 1))
    next(iter(first))
    resumed.load_state_dict(first.state_dict())
    assert pixels(resumed) == pixels(second)[1:]


def test_each_pass_over_an_epoch_is_new_and_repeatable(make):
    def passes(loader):
        return [loader.set_epoch(0) or pixels(loader) for _ in range(4)]

    loader, unbroken = make(shuffle=False), make(shuffle=False)
    four = passes(loader)
    assert len(set(itertools.chain(*four))) == 16 and four == passes(make(shuffle=False))
    assert [four[0], pixels(loader)] == [pixels(unbroken), pixels(unbroken)]


def test_a_state_holds_its_pass(make):
    loader, resumed = make(), make()
    start, first = loader.state_dict(), pixels(loader)
    loader.set_epoch(0)
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict() | {"generators": ""})
    assert pixels(resumed) == pixels(batches) != first[1:]
    loader.load_state_dict(start)
    assert pixels(loader) == first


class SometimesNoisy(dp.Stage):
    def apply(self, x, spec):
        if fn.random.coin_flip(dtype=types.BOOL):
            x = fn.noise.gaussian(x, stddev=fn.random.uniform(range=[1, 9]))
        return x


def test_draws_within_an_if_resume_from_a_state(make):
    recipe = dp.Recipe(dp.Decode(), dp.CenterCrop(8), SometimesNoisy())
    loader, resumed = make(recipe), make(recipe)
    batches = iter(loader)
    next(batches), next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert pixels(resumed) == pixels(batches)
