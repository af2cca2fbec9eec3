"""Stages and recipes are equal when their arguments are, and `repr` shows those."""

import copy
import itertools
import pickle

import dali_norm.pipelines as dp
import numpy as np
import pytest
from dali_norm.pipelines.recipes.ready import READY
from nvidia.dali import types

STAGES = [
    dp.Read(), dp.Decode(), dp.Decode(8), dp.Decode(exact=False), dp.DecodeBands(),
    dp.DecodeArray("DHW"), dp.Resize(8), dp.Resize((8, 8)), dp.Resize(8, interpolation="bicubic"),
    dp.RandomResizedCrop(8), dp.CenterCrop(8), dp.RandomCrop(8), dp.RandomCrop(8, padding=1),
    dp.RandomFlip(), dp.RandomFlip(axis="H"), dp.Grayscale(), dp.ColorJitter(0.4),
    dp.RandAugment(), dp.TrivialAugmentWide(), dp.RandomErasing(value="random"), dp.MixUp(),
    dp.MixUp(0.2), dp.CutMix(), dp.RandomApply(dp.MixUp()), dp.RandomApply(dp.MixUp(), 0.1),
    dp.RandomChoice(dp.MixUp(), dp.CutMix()), dp.RandomChoice(dp.CutMix(), dp.MixUp()),
    dp.Normalize(), dp.Normalize("imagenet"), dp.Normalize("symmetric"),
    dp.Normalize(dp.Statistics([1], [2], None)), dp.Normalize(flip_probability=0.5),
    dp.Normalize(mean=[1, 2, 3]), dp.Normalize(mean=[1, 2, 4]), dp.Normalize(dtype=types.FLOAT16),
    dp.MinMax(), dp.InstanceNorm(), dp.BatchNorm(), dp.LRN(size=3), dp.Mean(), dp.Moments(),
    dp.DecodeBands(bands=(1, 0)), dp.DecodeArray(spacing=1), dp.RandomAffine(9), dp.RandomRot90(),
    dp.GaussianBlur(), dp.GaussianNoise(1), dp.RandomGamma(2), dp.RandomScaleShift(0.1, 1),
    dp.CropToForeground(), dp.RandomCrop(8, foreground=1), dp.Pad(1), dp.RGB(), dp.RandomInvert(),
    dp.RandomEqualize(), dp.RandomAutocontrast(), dp.RandomGrayscale(), dp.RandomPosterize(2),
    dp.RandomSolarize(2), dp.RandomAdjustSharpness(2), dp.RandomRotation(9), dp.ScaleJitter(8),
    dp.RandomRotation(9, expand=True), dp.RandomPerspective(), dp.RandomResize(2, 8),
    dp.RandomShortestSize(8), dp.Resize(None, max_size=8), dp.ResizeKeepingRatio(8),
    dp.CenterCropOrPad(8), dp.Compose(dp.RGB()), dp.Views(dp.RGB()), dp.MixUp(like="timm"),
    dp.RandomChoice(dp.MixUp(), dp.CutMix(), weights=[1, 2]), dp.Policy(dp.Operation("grey")),
    dp.Policy([dp.Operation("rotate", change=9, spread=np.inf)], interpolation=["nearest"] * 2),
]  # fmt: skip
VALUES = [*STAGES, *(make() for make in READY.values())]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_copy_is_equal_and_so_is_what_its_repr_makes(value):
    twins = copy.deepcopy(value), pickle.loads(pickle.dumps(value))
    for twin in *twins, eval(repr(value), vars(dp) | {"types": types}):
        assert twin == value and hash(twin) == hash(value)


def test_no_two_others_are_equal():
    assert not [pair for pair in itertools.combinations(VALUES, 2) if pair[0] == pair[1]]


def test_how_an_argument_is_written_does_not_count():
    assert dp.Resize([8, 9]) == dp.Resize(size=(8, 9))
    assert dp.Normalize(mean=np.float32([1, 2]), ddof=0) == dp.Normalize(mean=(1, 2))
    assert dp.Recipe(dp.Read(), dp.Decode()) == dp.Recipe(dp.Decode()) != dp.Recipe()
    assert dp.train(224) == dp.train() != dp.train(225)


class Gain(dp.Stage):
    def __init__(self, gain):
        self.gain = gain


def test_a_user_s_stage():
    assert Gain(np.ones(3)) == Gain(np.ones(3)) != Gain(np.zeros(3))
    assert repr(dp.Recipe(dp.RandomFlip(), Gain(2))) == (
        "Recipe(RandomFlip(probability=0.5, axis='W'), Gain(gain=2))"
    )
