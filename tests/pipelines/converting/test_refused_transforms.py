"""What cannot be reproduced is refused by name."""

import functools
import subprocess
import sys

import dali_norm.pipelines as dp
import pytest
import torch
import torchvision.transforms as v1
from timm.data import Mixup, create_transform
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from folders import environment


class MyFlip(v2.RandomHorizontalFlip):
    pass


class Resize:
    size, max_size, interpolation = 9, None, "bilinear"

    def __call__(self, x):
        return x


def replaced():
    transform = v2.RandomInvert()
    transform.transform = lambda x, params: x
    return transform


def hooked():
    transform = v1.CenterCrop(9)
    transform.register_forward_hook(lambda *_: None)
    return transform


TENSOR, FLOATS = v2.ToImage(), v1.ToTensor()
CASES = [
    ([v2.AugMix()], "AugMix: no stage does"),
    ([v1.RandomOrder([v1.Pad(1)])], "RandomOrder: no stage does"),
    ([v1.Lambda(abs)], "Lambda: no stage does"),
    ([lambda x: x], "<lambda>: no stage does"),
    ([Resize()], "Resize: no stage does"),
    ([MyFlip()], "MyFlip: it is a subclass of RandomHorizontalFlip"),
    ([replaced()], "RandomInvert: a method of it was replaced"),
    ([hooked()], "CenterCrop: .*hook"),
    ([v2.Resize(9, InterpolationMode.BOX)], "Resize: `interpolation` is 'box'"),
    ([TENSOR, v2.Resize(9, antialias=False)], "Resize: `antialias` is off"),
    ([TENSOR, v2.Resize(9, InterpolationMode.NEAREST)], "Resize: on a tensor .*'nearest'"),
    ([FLOATS, v2.ColorJitter(0.4)], "ColorJitter: it is given floats"),
    ([FLOATS, v2.ToPILImage()], "ToPILImage: it is given floats"),
    ([FLOATS, v2.ToDtype(torch.uint8, True)], "ToDtype: it is given floats"),
    ([TENSOR, v2.ToDtype(torch.float64)], "ToDtype: its `dtype` is torch.float64"),
    ([v2.Normalize([0], [1])], "Normalize: it is given bytes"),
    ([FLOATS, v2.Normalize([0, 0], [1, 1])], "Normalize: .* for 2 channels"),
    ([v2.RandomErasing()], "RandomErasing: it is given a Pillow image"),
    ([TENSOR, v2.RandomErasing(value="random")], "RandomErasing: .*cannot hold"),
    ([TENSOR, v2.GaussianNoise(clip=False)], "GaussianNoise: with `clip` off"),
    ([v2.Pad(1, {tv_tensors.Mask: 255, "others": 0})], "Pad: .*`mask_fill`"),
    ([v2.RandomApply([FLOATS])], "RandomApply: its options give images of different types"),
    ([v2.RandomApply([v2.Grayscale()])], "RandomApply: .*Grayscale"),
    ([v1.RandomCrop(9, 1, True, padding_mode="reflect")], "RandomCrop: with `padding` and"),
    ([create_transform(is_training=True, auto_augment="augmix-m5")], "AugMixAugment: no stage"),
    ([create_transform(is_training=True, train_crop_mode="rkrc")], "`random_scale_prob` is 0.5"),
    ([FLOATS, Mixup(mode="elem")], "Mixup: its `mode` is 'elem'; expected 'batch'"),
    ([FLOATS, Mixup(cutmix_minmax=(0.1, 0.5))], "Mixup: its `cutmix_minmax`"),
    ([Mixup()], "Mixup: it is given bytes"),
]


@pytest.mark.parametrize(("transforms", "message"), CASES, ids=[case[1] for case in CASES])
def test_by_name(transforms, message):
    with pytest.raises(ValueError, match=message):
        dp.convert(*transforms)


def test_all_at_once_and_each_once(thumbnails):
    transform = v2.Compose([
        v2.RandomApply([v2.JPEG(50)]), v2.Resize(9, InterpolationMode.HAMMING), v2.JPEG(9),
        v2.Lambda(FLOATS), v2.Normalize([0], [1]),
    ])  # fmt: skip
    with pytest.raises(ValueError, match="cannot be converted") as caught:
        dp.Loader(thumbnails, transform)
    lines = str(caught.value).splitlines()[1:]
    assert [line.split(":")[0] for line in lines] == ["- JPEG", "- Resize", "- Lambda"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (dp.convert, "no transform"),
        (lambda: dp.convert(FLOATS, views=[]), "no transform"),
        (lambda: dp.convert(views=FLOATS), "`views` is one transform"),
        (lambda: dp.convert(FLOATS, views=[Mixup()]), "A view has a mixer"),
    ],
)
def test_a_wrong_call(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_too_few_classes(thumbnails):
    with pytest.raises(ValueError, match="has 2 `classes`; expected the data's 3"):
        dp.Loader(thumbnails, dp.convert(v2.Resize((9, 9)), FLOATS, Mixup(num_classes=2)))


def test_the_libraries_stay_optional():
    code = "import sys, dali_norm.pipelines; assert not {'timm', 'torchvision'} & {*sys.modules}"
    assert subprocess.run([sys.executable, "-Pc", code], env=environment()).returncode == 0


OWN, MAKER = Resize(), functools.partial(dp.train, 9)


def test_by_module_and_name(thumbnails):
    assert dp.Loader(thumbnails, f"{__name__}:MAKER").recipe == dp.train(9)
    with pytest.raises(ValueError, match="Resize: no stage does"):
        dp.Loader(thumbnails, f"{__name__}:OWN")
