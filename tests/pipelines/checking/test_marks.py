"""`check` finds a mask that has left its image, though each matches its own reference."""

import dali_norm.pipelines as dp
import numpy as np
import pytest
from nvidia.dali import fn, types

from folders import encoded, noise, npy, photo, write


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """The masks are empty, so only marks can show where they lie."""
    root = tmp_path_factory.mktemp("pairs")
    for n, side in enumerate([33, 200, 480]):
        mask = encoded(np.zeros((side, side), np.uint8))
        write(root, {f"x/{n}.png": encoded(photo(side, side)), f"y/{n}.png": mask})
    return dp.Folder(root / "x", masks=root / "y")


class Moves(dp.Stage):
    """Does `move` to the image and `mask_move` to the mask, each right by its own reference."""

    def __init__(self, move, mask_move):
        self.move, self.mask_move = move, mask_move

    def apply(self, x, spec):
        move = self.move
        y = fn.python_function(
            x.cpu(), function=lambda x: np.array(move(x), order="C"), output_layouts=spec.layout
        )
        return y.gpu() if x.device == "gpu" else y

    def reference(self, samples, spec):
        return [self.move(x) for x in samples]

    def for_field(self, field, image):
        return Moves(self.mask_move, None) if field == "mask" and self.mask_move else None


def shifted(x):
    return np.roll(x, 1, 1)


@pytest.mark.parametrize(
    ("move", "mask_move"),
    [
        pytest.param(np.flipud, None, id="only the image"),
        pytest.param(np.copy, np.flipud, id="only the mask"),
        pytest.param(np.flipud, np.fliplr, id="another axis"),
        pytest.param(np.rot90, lambda x: np.rot90(x, -1), id="the other way"),
        pytest.param(shifted, None, id="by one pixel"),
        pytest.param(lambda x: x[1:], lambda x: x[:-1], id="another window"),
        pytest.param(lambda x: x[::2], None, id="another shape"),
    ],
)
def test_a_mask_that_is_left_behind(pairs, move, mask_move, device):
    recipe = dp.Recipe(dp.Decode(), dp.RandomFlip(), Moves(move, mask_move), dp.Normalize())
    report = dp.check(pairs, recipe, device=device)
    assert [stage.name for stage in report.stages if not stage.ok] == ["moves"]
    assert len(report.first_failure.wrong_files) == 3 and "mask" in report.first_failure.detail
    report = dp.check(pairs, dp.Recipe(dp.Decode(), Moves(move, move)), device=device)
    assert report.ok and not report.unchecked


class Turns(dp.Stage):
    def apply(self, x, spec):
        return fn.flip(x, horizontal=1, vertical=1)

    def reference(self, samples, spec):
        return [x[::-1, ::-1] for x in samples]


class SaysItDoesNot(Turns):
    moves_pixels = False


class TurnsInsteadOfGrey(dp.Grayscale):
    apply = Turns.apply


@pytest.mark.parametrize(
    "stage", [Turns(), dp.RandomApply(Turns()), TurnsInsteadOfGrey()], ids=lambda s: s.name
)
def test_a_user_s_stage_must_say_what_becomes_of_masks(pairs, stage):
    recipe = dp.Recipe(dp.Decode(), stage)
    for use in dp.check, dp.Loader:
        with pytest.raises(ValueError, match=r"for_field\(\).*moves_pixels = False"):
            use(pairs, recipe)
    assert len(list(recipe.run(pairs.path))) == 3


def test_and_is_held_to_its_word(pairs, device):
    wrong = dp.check(pairs, dp.Recipe(dp.Decode(), SaysItDoesNot()), device=device).first_failure
    assert "the mask no longer lies on its image" in wrong.detail


class DrawsTwice(dp.Stage):
    def apply(self, x, spec):
        flip = fn.random.coin_flip()
        framed = fn.reshape(x, rel_shape=[1, 1, -1], layout="HWC")
        return fn.reshape(fn.flip(framed, horizontal=flip), shape=x.shape(), layout=spec.layout)

    def for_field(self, field, image):
        return self if field == "mask" else None


def test_a_stage_that_draws_anew_for_the_mask(pairs):
    assert not dp.check(pairs.subset([0, 1] * 8), dp.Recipe(dp.Decode(), DrawsTwice())).ok


class Recolours(dp.Stage):
    moves_pixels = False

    def __init__(self, change):
        self.change = change

    def apply(self, x, spec):
        return fn.cast(self.change(x), dtype=types.UINT8)


@pytest.mark.parametrize(
    "stage",
    [
        Recolours(lambda x: 255 - x),
        Recolours(lambda x: fn.gaussian_blur(x, sigma=3)),
        Recolours(lambda x: fn.noise.gaussian(x, stddev=40)),
        Recolours(lambda x: x * 0),
        Recolours(lambda x: fn.jpeg_compression_distortion(x, quality=10)),
        dp.RandAugment(4, 30),
        dp.TrivialAugmentWide(),
        dp.ColorJitter(0.9, 0.9, 0.9, 0.5),
        dp.RandomErasing(1, scale=(0.3, 0.9)),
        dp.RandomResizedCrop((5, 300), interpolation="lanczos"),
        dp.Resize(7),
    ],
    ids=lambda stage: stage.name,
)
def test_no_false_alarm(pairs, stage):
    dp.check(pairs.subset([0, 0, 0, 1] * 4), dp.Recipe(dp.Decode(), stage)).assert_ok()


def test_a_volume(tmp_path):
    write(
        tmp_path, {"x.npy": npy(noise(2, 20, 20, 20, dtype="f4")), "y.npy": npy(noise(20, 20, 20))}
    )
    data = dp.Files(["x.npy"], masks=["y.npy"], root=tmp_path, kind="arrays")
    for axis in 1, 2, 3:
        stage = Moves(lambda x, axis=axis: np.flip(x, axis), lambda x: np.flip(x, 0))
        assert dp.check(data, dp.Recipe(dp.DecodeArray(), stage)).ok == (axis == 1)
