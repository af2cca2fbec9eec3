"""Several views of one decoded image, and several stages as one."""

import itertools

import dali_norm.pipelines as dp
import numpy as np
import pytest
import torch
from nvidia.dali import Pipeline, fn
from PIL import Image

from folders import PHOTOS, class_folders, cli, encoded, photo, write

SMALL = dp.multi_crop(24, local_size=12, local_views=2)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return dp.Folder(class_folders(tmp_path_factory.mktemp("views"), 10))


@pytest.fixture(scope="module")
def with_masks(tmp_path_factory):
    pixels = np.array(photo(90, 70))
    files = {"x.png": encoded(pixels), "y.png": encoded(pixels[..., 0] // 32)}
    return dp.Files(
        ["x.png"] * 5, masks=["y.png"] * 5, root=write(tmp_path_factory.mktemp("m"), files)
    )


def assert_equal(batches, others):
    for batch, other in zip(batches, others, strict=True):
        assert all(itertools.starmap(torch.equal, zip(batch.images, other.images, strict=True)))


def test_multi_crop_on_photos(device):
    data = dp.Files([PHOTOS / "rocket.jpg", PHOTOS / "coffee.png"])
    ((views, _),) = dp.Loader(data, "multi_crop", channels_last=True, device=device)
    assert [x.shape for x in views] == [(2, 3, 224, 224)] * 2 + [(2, 3, 96, 96)] * 8
    assert all(x.is_contiguous(memory_format=torch.channels_last) for x in views)
    assert len({x.cpu().numpy().tobytes() for x in views}) == 10
    report = dp.check(data, "multi_crop", device=device)
    report.assert_ok()
    assert not report.unchecked and report.stages[-1].name == "view 10: normalize"


def test_each_file_is_decoded_once():
    with Pipeline(1, 1, None) as pipeline:
        views = SMALL.apply(fn.readers.file(files=[str(PHOTOS / "rocket.jpg")])[0])
        pipeline.set_outputs(*views)
    assert len(pipeline.run()) == 4 and pipeline.serialize().count(b"decoders__Image") == 1


@pytest.mark.parametrize("cache", [None, "10MB"])
def test_resuming_gives_the_same_views(data, cache, device):
    def loader():
        return dp.Loader(data, SMALL, batch_size=3, seed=5, cache=cache, device=device)

    whole, broken, resumed = (
        dp.Loader(data, SMALL, batch_size=3, seed=5, device=device),
        loader(),
        loader(),
    )
    expected = [*whole, *whole]
    assert_equal([*broken, *itertools.islice(broken, 2)], expected[:6])
    resumed.load_state_dict(broken.state_dict())
    assert_equal(resumed, expected[6:])


def test_each_view_has_its_own_mask(with_masks, device):
    turned = dp.Compose(dp.RandomRotation(40), dp.RandomCrop(40, foreground=1))
    views = dp.Views(turned, dp.RandomCrop(30, foreground=1), dp.Compose())
    recipe = dp.Recipe(dp.Decode(), dp.Resize(60), views)
    report = dp.check(with_masks, recipe, cache="10MB", device=device)
    assert report.ok and not report.unchecked, str(report)
    batch, last = dp.Loader(with_masks, recipe, batch_size=3, shuffle=False, device=device)
    assert [x.shape for x in batch.masks] == [(3, 40, 40), (3, 30, 30), (3, 60, 77)]
    assert [x.dtype for x in last.to(torch.float16).images] == [torch.float16] * 3


def test_equal_views_share_no_memory(data, device):
    recipe = dp.Recipe(dp.Decode(), dp.Resize((9, 9)), dp.Views(dp.Compose(), dp.Compose()))
    loader = dp.Loader(data, recipe, batch_size=10, shuffle=False, cache="1MB", device=device)
    expected = np.stack([views[0] for _, views in recipe.run(data, device=device)])
    for _ in range(3):
        (((first, second), _),) = loader
        first.zero_()
        assert np.array_equal(second.cpu(), expected)
        second.zero_()


class Blacken(dp.Stage):
    """In place, and unlike its reference."""

    def apply(self, x, spec):
        return fn.python_function(x, function=lambda y: y.fill(0) or y, output_layouts="HWC")

    def reference(self, samples, spec):
        return list(map(np.ones_like, samples))


def test_check_names_the_wrong_view_which_spoils_no_other(data):
    recipe = dp.Recipe(dp.Decode(), dp.Views(dp.RandomFlip(), Blacken(), dp.RandomFlip()))
    report = dp.check(data, recipe, device="cpu")
    assert [row.name for row in report.stages if not row.ok] == ["view 2: blacken"]
    assert [remark.stage for remark in report.remarks] == ["blacken"] * len(data)


def test_augment_writes_every_view(data, tmp_path):
    assert dp.augment(data, tmp_path / "out", SMALL, variants=2, limit=2, format="png") == 16
    sizes = [Image.open(tmp_path / f"out/a/000.png.2.view{n}.png").width for n in range(1, 5)]
    assert sizes == [24, 24, 12, 12]
    options = "--pipeline", "multi_crop", "--size", 20, "--statistics", "symmetric", "--limit", 1
    assert cli("augment", data.path, "--out", tmp_path / "more", *options).exit_code == 0
    assert all(np.abs(np.load(path)).max() <= 1.001 for path in tmp_path.glob("more/*/*.npy"))
    assert len(list(tmp_path.glob("more/*/*.npy"))) == 10


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([dp.Decode(), dp.Views(dp.RGB()), dp.RGB()], "expected it last"),
        ([dp.Decode(), dp.Views(dp.Views(dp.RGB()))], "expected it last"),
        ([dp.Decode(), dp.RandomApply(dp.Views(dp.RGB()))], "expected it last"),
        ([dp.Views(dp.Decode())], "expected a decoder before it"),
    ],
)
def test_views_end_a_recipe(data, stages, message):
    with pytest.raises(ValueError, match=message):
        dp.Loader(data, dp.Recipe(*stages))


@pytest.mark.parametrize("backend", ["plugin", "python"])
def test_several_stages_in_a_choice(with_masks, backend, device):
    inner = dp.RandomResize(30, 50), dp.GaussianBlur(), dp.RandomSolarize(99, 1), dp.RandomCrop(25)
    stages = dp.RandomApply(dp.Compose(*inner), 0.7), dp.RandomApply(dp.TrivialAugmentWide(fill=9))
    options = {"backend": backend, "device": device if backend == "plugin" else "cpu"}
    dp.check(with_masks, dp.Recipe(dp.Decode(), *stages), **options).assert_ok()


def test_a_fault_early_in_a_compose_is_found(data):
    stage = dp.RandomApply(dp.Compose(Blacken(), dp.RandomFlip()), 1)
    assert not dp.check(data, dp.Recipe(dp.Decode(), dp.RandomFlip(), stage), device="cpu")


def test_a_mask_beside_a_fusion_that_the_reader_s_crop_has_left(with_masks, device):
    recipe = dp.Recipe(dp.Decode(), dp.RandomCrop(30, pad_if_needed=True), dp.Normalize("imagenet"))
    dp.check(with_masks, recipe, device=device).assert_ok()
