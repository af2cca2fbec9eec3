"""Well-known recipes, as their users write them with torchvision and timm."""

import torch
import torchvision.transforms as v1
from timm.data import Mixup, create_transform
from torchvision.transforms import InterpolationMode, v2

MEAN, STDDEV = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BILINEAR, BICUBIC = InterpolationMode.BILINEAR, InterpolationMode.BICUBIC


def _preset(t, geometry, on_tensors, last=()):
    """The frame of torchvision's reference scripts for classification."""
    to_floats = t.ToDtype(torch.float, scale=True) if t is v2 else t.ConvertImageDtype(torch.float)
    steps = [t.PILToTensor(), *geometry] if on_tensors else [*geometry, t.PILToTensor()]
    ending = [v2.ToPureTensor()] * (t is v2)
    return t.Compose([*steps, to_floats, t.Normalize(MEAN, STDDEV), *last, *ending])


def training_preset(t=v2, policy=None, on_tensors=False, size=224):
    policies = {
        None: [],
        "ra": [t.RandAugment(interpolation=BILINEAR, magnitude=9)],
        "ta_wide": [t.TrivialAugmentWide(interpolation=BILINEAR)],
        "imagenet": [t.AutoAugment(t.AutoAugmentPolicy("imagenet"), interpolation=BILINEAR)],
    }
    crop = t.RandomResizedCrop(size, interpolation=BILINEAR, antialias=True)
    geometry = [crop, t.RandomHorizontalFlip(0.5), *policies[policy]]
    return _preset(t, geometry, on_tensors, [t.RandomErasing(p=0.1)] * bool(policy))


def evaluation_preset(t=v2, on_tensors=False, interpolation=BILINEAR):
    geometry = [t.Resize(256, interpolation=interpolation, antialias=True), t.CenterCrop(224)]
    return _preset(t, geometry, on_tensors)


def deit(size=224):
    return create_transform(
        size, is_training=True, color_jitter=0.3, auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic", re_prob=0.25, re_mode="pixel", re_count=1,
    )  # fmt: skip


def deit_mixup(classes=1000):
    return Mixup(0.8, 1.0, label_smoothing=0.1, num_classes=classes)


def simclr(size=224):
    return v1.Compose([
        v1.RandomResizedCrop(size), v1.RandomHorizontalFlip(),
        v1.RandomApply([v1.ColorJitter(0.8, 0.8, 0.8, 0.2)], p=0.8), v1.RandomGrayscale(p=0.2),
        v1.RandomApply([v1.GaussianBlur(size // 20 * 2 + 1)], p=0.5), v1.ToTensor(),
    ])  # fmt: skip


def dino(large=224, small=96, count=8):
    colours = v2.Compose([
        v2.RandomHorizontalFlip(), v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8),
        v2.RandomGrayscale(p=0.2),
    ])  # fmt: skip
    ending = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STDDEV)]

    def view(size, scale, blur, *more):
        crop = v2.RandomResizedCrop(size, scale=scale, interpolation=BICUBIC)
        blurring = v2.RandomApply([v2.GaussianBlur(17, (0.1, 2.0))], p=blur)
        return v2.Compose([crop, colours, blurring, *more, *ending])

    second = view(large, (0.4, 1.0), 0.1, v2.RandomSolarize(128, p=0.2))
    return [view(large, (0.4, 1.0), 1.0), second, *[view(small, (0.05, 0.4), 0.5)] * count]


def cifar():
    return v1.Compose([
        v1.RandomCrop(32, padding=4), v1.RandomHorizontalFlip(), v1.ToTensor(),
        v1.Normalize((0.4914, 0.4822, 0.4465), (0.247, 0.243, 0.261)),
    ])  # fmt: skip
