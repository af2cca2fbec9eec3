"""DeiT's and DINO's recipes from JPEG files, beside their libraries and stock DALI's nearest."""

import argparse
import contextlib
import functools
import os
import random
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import dali_norm.pipelines as dp
import torch
from dali_norm.pipelines.devices import choose_device
from PIL import Image, ImageFilter
from timm.data import Mixup, create_transform
from timm.data.random_erasing import RandomErasing
from torchvision.datasets import ImageFolder
from torchvision.transforms import InterpolationMode, v2

import stock_transforms
from jobs import JOBS
from rates import Batches, endless, in_turns, parser_for, print_table, rate
from stock_loaders import MEAN, STDDEV

DEIT: dict[str, Any] = {
    "is_training": True,
    "auto_augment": "rand-m9-mstd0.5-inc1",
    "interpolation": "bicubic",
}


def deit() -> dp.Recipe:
    transform = create_transform(224, re_prob=0.25, re_mode="pixel", **DEIT)
    return dp.convert(transform, Mixup(0.8, 1.0))


def dino_views(blur: Any, *ending: Any) -> list[v2.Compose]:
    def view(size: int, scale: tuple[float, float], blurred: float, *more: Any) -> v2.Compose:
        return v2.Compose([
            v2.RandomResizedCrop(size, scale, interpolation=InterpolationMode.BICUBIC),
            v2.RandomHorizontalFlip(), v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
            v2.RandomGrayscale(0.2), v2.RandomApply([blur], blurred), *more, v2.ToImage(), *ending,
        ])  # fmt: skip

    second = view(224, (0.4, 1), 0.1, v2.RandomSolarize(128, 0.2))
    return [view(224, (0.4, 1), 1), second, *[view(96, (0.05, 0.4), 0.5)] * 8]


def dino() -> dp.Recipe:
    ending = v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STDDEV)
    return dp.convert(views=dino_views(v2.GaussianBlur(17), *ending))


def _pillows_blur(image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))


def _bytes_from(root: Path, transform: Any, batch_size: int, device: str) -> Iterator[Any]:
    """Normalized on the device, as timm's own prefetcher does."""
    data = ImageFolder(root / "images", transform)
    sampler = torch.utils.data.RandomSampler(data, num_samples=10**8)
    mean, stddev = (255 * torch.tensor(x).view(3, 1, 1) for x in (MEAN, STDDEV))
    place = "cuda" if device == "gpu" else "cpu"
    for views, labels in torch.utils.data.DataLoader(
        data, batch_size, sampler=sampler, num_workers=_workers(), pin_memory=device == "gpu"
    ):
        mean, stddev = mean.to(place), stddev.to(place)
        moved = (
            x.to(place, non_blocking=True) for x in (views if isinstance(views, list) else [views])
        )
        yield [(x - mean) / stddev for x in moved], labels.to(place, non_blocking=True)


def _workers() -> int:
    return max(len(os.sched_getaffinity(0)) - 1, 2)


def by_timm(root: Path, batch_size: int, device: str) -> Batches:
    erase = RandomErasing(0.25, mode="pixel", device="cuda" if device == "gpu" else "cpu")
    transform, mixup = create_transform(224, use_prefetcher=True, **DEIT), Mixup(0.8, 1.0)
    for (images,), labels in _bytes_from(root, transform, batch_size, device):
        yield mixup(erase(images), labels)


def by_pillow(root: Path, batch_size: int, device: str) -> Batches:
    views = dino_views(_pillows_blur, v2.ToPureTensor())
    return _bytes_from(root, lambda image: [view(image) for view in views], batch_size, device)


class Row(NamedTuple):
    batch_size: int
    converted: Callable[[], dp.Recipe]
    ready: Callable[[], dp.Recipe]
    stock: Callable[..., Any]
    library: Callable[[Path, int, str], Batches]


ROWS = {
    "DeiT": Row(256, deit, dp.train, stock_transforms.deit, by_timm),
    "DINO, batch 64": Row(64, dino, dp.multi_crop, stock_transforms.dino, by_pillow),
    "DINO, batch 256": Row(256, dino, dp.multi_crop, stock_transforms.dino, by_pillow),
}


def _first_views(batches: Batches) -> Batches:
    for images, labels in batches:
        yield images[0] if isinstance(images, list) else images, labels


def dali_rates(row: Row, root: Path, options: argparse.Namespace) -> dict[str, float]:
    settings = {
        "batch_size": row.batch_size,
        "num_threads": options.threads,
        "device": options.device,
    }
    with contextlib.ExitStack() as stack:
        loaders = {
            name: endless(stack.enter_context(dp.Loader(root / "images", recipe(), **settings)))
            for name, recipe in [("Converted", row.converted), ("Ready", row.ready)]
        }
        loaders["Stock DALI"] = stock_transforms.batches_of(row.stock, root, **settings)
        return in_turns({name: _first_views(own) for name, own in loaders.items()}, options.seconds)


def main() -> None:
    parser = parser_for(__doc__, seconds=3)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--no-library", action="store_true")
    options = parser.parse_args()
    device = options.device = choose_device(options.device, "plugin")
    table: dict[str, dict[str, float]] = {name: {} for name in options.rows}
    with tempfile.TemporaryDirectory() as scratch:
        root = JOBS["jpeg"].root_in(options.data or Path(scratch))

        # First, so that its workers are forked before DALI starts threads. They deliver in bursts,
        # and their rate does not depend on the batch size.
        @functools.cache
        def library_rate(library: Callable[[Path, int, str], Batches]) -> float:
            batches = _first_views(library(root, 32, device))
            return rate(batches, options.seconds, _workers(), _workers())

        for name in [] if options.no_library else table:
            table[name]["Library"] = library_rate(ROWS[name].library)
        for name in table:
            table[name] = dali_rates(ROWS[name], root, options) | table[name]
    card = torch.cuda.get_device_name() if device == "gpu" else "CPU"
    print_table(f"Files a second; {card}, {options.threads} threads", table)


if __name__ == "__main__":
    main()
