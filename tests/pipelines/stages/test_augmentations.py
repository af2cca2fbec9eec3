"""The augmenting stages against their references, on both devices, and what they refuse."""

import pickle

import dali_norm.pipelines as dp
import numpy as np
import pytest
from dali_norm.pipelines.stages.draws import looked_up
from dali_norm.pipelines.stages.operation_lists import OperationList, operations_at
from dali_norm.pipelines.stages.pixel_operations import OPERATIONS
from nvidia.dali import Pipeline, fn, pipeline_def, types

from folders import assert_same, class_folders, encoded, noise, npy, photo, write
from planted_faults import plant

SIZES = [(1, 1), (2, 41), (33, 3), (35, 36), (64, 64), (150, 201)]
SMALL, HALF = dp.Resize((21, 70)), dp.Normalize(output_layout="CHW", dtype=types.FLOAT16)
ALIGNED = dp.Resize((9, 272))  # in rows that the GPU moves 16 bytes at a time
JITTER = dp.ColorJitter(0.5, 0.9, (0, 3), 0.5)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    images = [noise(*size, 3) for size in SIZES] + [np.array(photo(w, h)) for h, w in SIZES]
    images += [np.full((30, 30, 3), (0, 77, 255), np.uint8), noise(40, 30) // 16 + 100]
    files = {f"{'abc'[n % 3]}/{n}.png": encoded(x) for n, x in enumerate(images)}
    return dp.Folder(write(tmp_path_factory.mktemp("pictures"), files))


def repeated(source, times):
    return source.subset(np.tile(np.arange(len(source)), times))


def assert_checked(data, *stages, **options):
    report = dp.check(data, dp.Recipe(*stages), **options)
    report.assert_ok()
    assert all(stage.checked for stage in report.stages)
    return report


class Once(OperationList):
    def __init__(self, operation, *amounts):
        self.operation, self.amounts = operation, amounts

    def draw(self, x, spec):
        places = fn.random.choice(len(self.amounts), shape=[1])
        operations = operations_at(places, [self.operation] * len(self.amounts))
        return {"operations": operations, "amounts": looked_up(places, self.amounts)}


AMOUNTS = {
    "shear_x": (-0.99, 0.2), "shear_y": (0.99, -0.04), "translate_x": (-31.9, 2),
    "translate_y": (32, -1.1), "rotate": (90, -45, 13.5), "posterize": (2, 7, 8),
    "solarize": (0, 127.5, 255), "hue": (-0.5, 0, 0.07, 0.5), "solarize_add": (0, 110, -9),
    "blur_x": (0, 0.1, 0.7, 4), "blur_y": (0.3, 2, 4),
}  # fmt: skip


@pytest.mark.parametrize("grey", [[], [dp.Grayscale()]], ids=["rgb", "grey"])
def test_every_operation_equals_its_reference(pictures, grey, device):
    for names in OPERATIONS[:8], OPERATIONS[8:14], OPERATIONS[14:20]:
        options = [Once(name, *AMOUNTS.get(name, (0, 0.01, 0.7, 1.99))) for name in names]
        stages = dp.Decode(), *grey, dp.RandomChoice(*options)
        report = assert_checked(repeated(pictures, 20), *stages, device=device, batch_size=70)
        assert report.stages[-1].tolerance == 0


@pytest.mark.parametrize(
    "stages",
    [
        [JITTER, dp.ColorJitter(hue=0.1), dp.ColorJitter()],
        [dp.TrivialAugmentWide(), dp.RandAugment(), dp.RandAugment(3, 30), dp.RandAugment(0)],
        [dp.RandomErasing(1, value=(1, 2, 255)), dp.Normalize(), dp.RandomErasing(value="random")],
        [HALF, dp.RandomErasing(1, value=(0.1, 2, -3)), dp.RandomErasing(value="random")],
        [SMALL, dp.CutMix(), dp.MixUp(), dp.Normalize(), dp.MixUp(0.2), dp.CutMix(3)],
        [SMALL, HALF, dp.RandomApply(dp.RandomChoice(dp.MixUp(), dp.CutMix()), 0.7)],
        [ALIGNED, dp.CutMix(), dp.MixUp(), HALF, dp.RandomErasing(0.7), dp.CutMix(), dp.MixUp()],
        [dp.RandomApply(JITTER, 0.8), dp.RandomApply(dp.Grayscale(3), 0.2), dp.RandomFlip()],
        [dp.RandomChoice(dp.RandomCrop(9, 5), dp.Resize(9), dp.RandomApply(dp.RandAugment(), 0))],
        [dp.Normalize(dtype=types.FLOAT16), dp.Grayscale()],
    ],
    ids=lambda stages: "+".join(stage.name for stage in stages),
)
def test_stages_equal_their_references(pictures, stages, device):
    assert_checked(repeated(pictures, 3), dp.Decode(), *stages, device=device, batch_size=5)


def test_a_large_image(tmp_path, device):
    write(tmp_path, {"a.png": encoded(photo(2300, 1900), compress_level=1)})
    stages = Once("equalize", 0), dp.RandomErasing(1)
    assert_checked(tmp_path, dp.Decode(), *stages, device=device)


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "f4"])
def test_volumes_are_erased_and_mixed(tmp_path, dtype, device):
    files = {f"{n}.npy": npy(noise(2, 3, 20, 36, dtype=dtype, seed=n)) for n in range(6)}
    stages = dp.RandomErasing(1, value=(3, 4)), dp.CutMix(), dp.MixUp()
    assert_checked(write(tmp_path, files), dp.DecodeArray(), *stages, device=device, batch_size=3)


def test_16_bits_turn_grey(pictures, device):
    assert_checked(pictures, dp.Decode(16), dp.Grayscale(), device=device)


def test_masks_move_with_their_images(tmp_path, device):
    ids = [noise(5, 6, seed=n).repeat(8, 0).repeat(8, 1) // 2 + 1 for n in range(12)]
    for folder in "images", "masks":
        write(tmp_path / folder, {f"{n}.png": encoded(x) for n, x in enumerate(ids)})
    data = repeated(dp.Folder(tmp_path / "images", masks=tmp_path / "masks"), 4)
    moves = dp.RandomChoice(dp.RandomFlip(1), dp.RandomCrop((40, 48), 4), JITTER)
    stages = dp.RandomApply(dp.RandAugment()), moves, dp.RandomErasing(), dp.CutMix()
    assert_checked(data, dp.Decode(), *stages, device=device)

    recipe = dp.Recipe(dp.Decode(), dp.CutMix(), dp.TrivialAugmentWide())
    images, masks = next(iter(dp.Loader(data, recipe, batch_size=48, device=device)))
    is_outside = masks == dp.PADDING_LABEL
    assert is_outside.any() and not images[is_outside].any()
    is_warped = is_outside.flatten(1).any(1)
    assert images[is_warped][..., 0].long().equal(masks[is_warped].clamp(min=0))


@pytest.mark.parametrize("backend", ["numba", "python"])
def test_other_backends_give_the_same_batches(pictures, backend):
    recipe = dp.Recipe(*dp.train_strong(24, dtype=types.FLOAT16).stages, dp.RandomErasing(1))
    plugin, other = (
        dp.Loader(pictures, recipe, batch_size=3, device="cpu", backend=b, rank=2, world_size=3)
        for b in ("plugin", backend)
    )
    for ours, theirs in zip(plugin, other, strict=True):
        np.testing.assert_allclose(ours.images, theirs.images, atol=4e-3, equal_nan=False)
        np.testing.assert_allclose(ours.labels, theirs.labels, atol=1e-6, equal_nan=False)


def flat_files(root, labels):
    """File n is all of level 10 * (n + 1)."""
    files = {f"{n}.png": encoded(np.full((32, 32), 10 * n + 10, "u1")) for n in range(len(labels))}
    return dp.Files(list(files), labels, root=write(root, files))


@pytest.mark.parametrize("labels", [range(5), np.eye(5)], ids=["classes", "rows"])
def test_labels_say_what_the_images_hold_and_padding_is_left_out(tmp_path, labels, device):
    mixers = dp.RandomChoice(dp.MixUp(), dp.CutMix())
    recipe = dp.Recipe(dp.Decode(), dp.Normalize(mean=0, stddev=10), mixers)
    loader = dp.Loader(flat_files(tmp_path, labels), recipe, device=device, rank=1, world_size=2)
    batches = [batch.to("cpu") for _ in range(12) for batch in loader]
    for batch in batches:
        assert batch.padding.tolist() == [False, False, True]
        rows, levels = batch.labels.numpy(), batch.images.mean((1, 2, 3)).numpy()
        assert_same(rows[2], np.zeros(5, np.float32))
        assert levels[2] == pytest.approx(batch.indices[2] + 1)
        np.testing.assert_allclose(rows[:2] @ np.arange(1, 6), levels[:2], rtol=1e-5)
        np.testing.assert_allclose(rows[:2, batch.indices[:2]].sum(1), 1, rtol=1e-6)
    assert len({float(batch.labels.max()) for batch in batches}) > 8


@pytest.mark.parametrize("backend", ["plugin", "python"])
def test_numbers_as_labels_are_blended(tmp_path, backend):
    recipe = dp.Recipe(dp.Decode(), dp.Normalize(mean=0, stddev=10), dp.CutMix(), dp.MixUp())
    data = flat_files(tmp_path, [1.0, 2.0, 3.0])
    dp.check(data, recipe, device="cpu", backend=backend).assert_ok()
    recipe = dp.Recipe(*recipe.stages[:-1])
    ((images, labels),) = dp.Loader(data, recipe, device="cpu", backend=backend)
    np.testing.assert_allclose(labels, images.mean((1, 2, 3)), rtol=1e-5, equal_nan=False)


@pytest.mark.parametrize("cache", [None, "1GB"])
def test_train_strong_resumes_exactly(tmp_path, cache, device):
    data = class_folders(tmp_path, 10)
    first = dp.Loader(data, dp.train_strong(16), batch_size=4, device=device, cache=cache)
    second = pickle.loads(pickle.dumps(first))
    assert [len(labels) for _, labels in first] == [4, 4, 2]
    second.load_state_dict(first.state_dict())
    for ours, theirs in zip(first, second, strict=True):
        assert ours.images.equal(theirs.images) and ours.labels.equal(theirs.labels)
        assert ours.labels.shape[1:] == (3,)


def test_a_fault_within_a_choice_is_found(pictures):
    faulty = plant(dp.Recipe(dp.RandomFlip()), 1, lambda y, spec: y | types.Constant(1).uint8())
    report = dp.check(pictures, dp.Recipe(dp.Decode(), dp.RandomApply(faulty.stages[1])))
    assert (report.first_failure.name, report.first_failure.max_error) == ("random_apply", 1)


@pytest.mark.parametrize("has_conditionals", [False, True])
def test_in_a_pipeline_of_one_s_own(pictures, has_conditionals):
    recipe = dp.Recipe(dp.Decode(), SMALL, dp.RandomApply(dp.ColorJitter(brightness=(0, 0))))

    @pipeline_def(num_threads=1, device_id=None, seed=1, enable_conditionals=has_conditionals)
    def own():
        return recipe.apply(fn.readers.file(files=pictures.files)[0])

    assert 10 < own(batch_size=40).run()[0].as_array().any((1, 2, 3)).sum() < 30


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dp.ColorJitter(-0.1), "`brightness` is -0.1"),
        (lambda: dp.ColorJitter(contrast=(2, 1)), "`contrast` is"),
        (lambda: dp.ColorJitter(hue=0.6), "`hue` is 0.6"),
        (lambda: dp.ColorJitter(saturation=np.nan), "`saturation` is nan"),
        (lambda: dp.Grayscale(2), "`channels` is 2"),
        (lambda: dp.RandAugment(-1), "`operations` is -1"),
        (lambda: dp.RandAugment(2, 31), "`magnitude` is 31"),
        (lambda: dp.RandomErasing(2), "`probability` is 2"),
        (lambda: dp.RandomErasing(scale=(0.5, 2)), "`scale` is"),
        (lambda: dp.RandomErasing(value="noise"), "`value` is 'noise'"),
        (lambda: dp.MixUp(0), "`alpha` is 0"),
        (lambda: dp.RandomApply(dp.RandomFlip, 0.5), "expected a Stage"),
        (lambda: dp.RandomApply(JITTER, None), "`probability` is None"),
        (lambda: dp.RandomChoice(), "no stage"),
        (lambda: dp.RandomChoice(dp.MixUp(), JITTER), "color_jitter beside a mixer"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([dp.Decode(16), JITTER], r"is given uint16.*Decode\(bits=8\)"),
        ([dp.Decode(), HALF, dp.RandAugment()], "before any normalization"),
        ([dp.Decode(), dp.Grayscale(), dp.Grayscale()], "not RGB"),
        ([dp.Decode(), dp.RandomErasing(value="random")], "after a normalization"),
        ([dp.Decode(), dp.RandomErasing(value=0.5)], "cannot hold"),
        ([dp.Decode(), dp.RandomErasing(value=(1, 2))], "`value` has 2 numbers"),
        ([dp.Decode(), dp.MixUp()], "differ in shape"),
        ([dp.Decode(), dp.RandomApply(HALF)], "choice with normalize"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_recipes(pictures, stages, message):
    with pytest.raises(ValueError, match=message):
        list(dp.Recipe(*stages).run(pictures, device="cpu"))


def test_data_that_cannot_be_mixed_or_recoloured(tmp_path):
    data, mixed = flat_files(tmp_path, [-1, 1]), dp.Recipe(dp.Decode(), dp.MixUp())
    with pytest.raises(ValueError, match="not indices into `classes`"):
        dp.check(data, mixed)
    with pytest.raises(ValueError, match="cannot blend the ids"):
        dp.check(dp.Files(data.files, masks=data.files[::-1]), mixed)
    with pytest.raises(ValueError, match=r"Recipe\.apply has none"), Pipeline(1, 1, None):
        mixed.apply(fn.readers.file(files=data.files)[0])
    write(tmp_path, {"rgba.png": encoded(noise(5, 5, 4))})
    with pytest.raises(ValueError, match="expected 1 or 3 channels"):
        dp.check(tmp_path / "rgba.png", dp.Recipe(dp.DecodeBands(), JITTER), device="cpu")


class AroundAMixer(dp.Stage):
    def __init__(self, mixer):
        self.mixer = mixer

    def draw(self, x, spec):
        return self.mixer.draw(x, spec)

    def apply(self, x, spec, **drawn):
        return self.mixer.apply(x, spec, **drawn)

    def for_field(self, field, image):
        return self.mixer.for_field(field, image)


def test_a_user_s_stage_may_hold_a_mixer(pictures):
    plain, wrapped = (
        next(iter(dp.Loader(pictures, dp.Recipe(dp.Decode(), SMALL, stage))))
        for stage in (dp.MixUp(), AroundAMixer(dp.MixUp()))
    )
    assert wrapped.images.equal(plain.images) and wrapped.labels.equal(plain.labels)
