"""The loader's benchmarks as a tuned `DataLoader`. Pictures are bytes until they reach the GPU."""

import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
import torch
from PIL import Image, ImageOps
from torchvision.transforms import RandomResizedCrop

from stock_loaders import MEAN, STDDEV


class Work(NamedTuple):
    sample: Callable[[Path], tuple[np.ndarray, Any]]  # in a worker
    finish: Callable[[torch.Tensor], torch.Tensor]  # of a batch of images, on its device


class _Files(torch.utils.data.Dataset):
    def __init__(self, root: Path, work: Work) -> None:
        self._files, self._work = sorted(root.glob("images/*/*")), work

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> Any:
        return self._work.sample(self._files[index])


def batches_of(work: Work, root: Path, batch_size: int, workers: int, device: str) -> Iterator[Any]:
    return loaded(_Files(root, work), work.finish, batch_size, workers, device)


def loaded(
    data: Any, finish: Callable[[Any], Any], batch_size: int, workers: int, device: str
) -> Iterator[Any]:
    # One long epoch, so that the workers never wait for the next.
    sampler = torch.utils.data.RandomSampler(data, num_samples=10**8)
    for batch in torch.utils.data.DataLoader(
        data, batch_size, sampler=sampler, num_workers=workers, pin_memory=device == "gpu"
    ):
        x, y = (x.cuda(non_blocking=True) if device == "gpu" else x for x in batch)
        yield finish(x), y.long()


def _mask_of(path: Path, suffix: str) -> Path:
    return (path.parents[2] / "masks" / path.parent.name / path.name).with_suffix(suffix)


def _flipped(*pictures: Image.Image) -> list[np.ndarray]:
    flips = random.random() < 0.5
    return [np.array(ImageOps.mirror(picture) if flips else picture) for picture in pictures]


def normalized(x: torch.Tensor) -> torch.Tensor:
    gains = [1 / (255 * stddev) for stddev in STDDEV]
    dtype = torch.float16 if x.is_cuda else torch.float32
    x = x.permute(0, 3, 1, 2).to(dtype, memory_format=torch.contiguous_format)
    for channel, (mean, gain) in enumerate(zip(MEAN, gains, strict=True)):
        x[:, channel].sub_(255 * mean).mul_(gain)
    return x


def _random_box(image: Image.Image) -> tuple[int, int, int, int]:
    top, left, height, width = RandomResizedCrop.get_params(image, [0.08, 1], [3 / 4, 4 / 3])
    return left, top, left + width, top + height


def resized_crop(image: Image.Image) -> np.ndarray:
    crop = image.crop(_random_box(image)).resize((224, 224), Image.Resampling.BILINEAR)
    return _flipped(crop)[0]


def _resized_pair(path: Path) -> tuple[np.ndarray, np.ndarray]:
    box = _random_box(image := Image.open(path))
    x, y = _flipped(
        image.crop(box).resize((512, 512), Image.Resampling.BILINEAR),
        Image.open(_mask_of(path, ".png")).crop(box).resize((512, 512), Image.Resampling.NEAREST),
    )
    return x, y


def _cropped_pair(path: Path) -> tuple[np.ndarray, np.ndarray]:
    pair = Image.open(path), Image.open(_mask_of(path, ".png"))
    left, top = (random.randint(0, side - 768) for side in pair[0].size)
    x, y = _flipped(*(picture.crop((left, top, left + 768, top + 768)) for picture in pair))
    return x, y


def padded_crop(image: Image.Image) -> np.ndarray:
    left, top = random.randint(-4, 4), random.randint(-4, 4)
    return _flipped(image.crop((left, top, left + 32, top + 32)))[0]


def _labelled(transform: Callable[[Image.Image], np.ndarray]) -> Callable[[Path], Any]:
    return lambda path: (transform(Image.open(path)), int(path.parent.name))


def _z_scored(x: torch.Tensor) -> torch.Tensor:
    x = x.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    return torch.nn.functional.instance_norm(x, eps=0)


def _patch(path: Path) -> tuple[np.ndarray, np.ndarray]:
    scan, mask = (np.load(file, mmap_mode="r") for file in (path, _mask_of(path, ".npy")))
    starts = (random.randint(0, side - 128) for side in mask.shape)
    window = ..., *(slice(start, start + 128) for start in starts)
    return np.array(scan[window]), np.array(mask[window])


RESIZED_CROPS = Work(_labelled(resized_crop), normalized)
RESIZED_PAIRS = Work(_resized_pair, normalized)
CROPPED_PAIRS = Work(_cropped_pair, normalized)
PADDED_CROPS = Work(_labelled(padded_crop), normalized)
Z_SCORED_BANDS = Work(lambda path: (tifffile.imread(path), int(path.parent.name)), _z_scored)
PATCHES = Work(_patch, lambda x: x)
