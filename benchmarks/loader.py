"""Images per second from a folder of JPEGs to tensors, beside a torchvision DataLoader.

python benchmarks/loader.py [--device cpu|gpu] [--seconds 25]
"""

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import dali_norm.pipelines as dp
import numpy as np
import torch
from dali_norm.pipelines.runtime import choose_device, default_threads
from nvidia.dali import fn
from PIL import Image
from torchvision import datasets, transforms

PHOTOS = Path(__file__).parents[1] / "samples" / "photos"
IMAGENET = dp.PRESETS["imagenet"]
DISTINCT_FILES, BATCHES_PER_EPOCH, ROUNDS = 256, 128, 7


class StockNormalize(dp.Stage):
    def apply(self, x: Any, spec: dp.DataSpec, **drawn: Any) -> Any:
        scaled = IMAGENET.rescaled((0, 255))
        return fn.crop_mirror_normalize(
            x, mean=list(scaled.mean), std=list(scaled.stddev), mirror=fn.random.coin_flip()
        )


def make_folder(root: Path, files: int) -> None:
    """JPEGs of ImageNet's typical size, 500 x 375. Links repeat them, for long epochs."""
    rng = np.random.default_rng(0)
    photos = [Image.open(file).convert("RGB") for file in dp.Folder(PHOTOS).files]
    paths = [root / str(index % 8) / f"{index}.jpg" for index in range(files)]
    for index, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        if index >= DISTINCT_FILES:
            path.hardlink_to(paths[index % DISTINCT_FILES])
            continue
        photo = photos[index % len(photos)]
        left, top = rng.uniform(0, 0.2, 2) * photo.size
        photo.resize((500, 375), box=(left, top, *photo.size)).save(path, quality=90)


def torchvision_loader(root: Path, batch_size: int, device: str) -> Any:
    steps = transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()
    to_tensor = transforms.ToTensor(), transforms.Normalize(IMAGENET.mean, IMAGENET.stddev)
    return torch.utils.data.DataLoader(
        datasets.ImageFolder(root, transforms.Compose([*steps, *to_tensor])),
        batch_size,
        shuffle=True,
        num_workers=default_threads(),
        pin_memory=device == "gpu",
        persistent_workers=True,
    )


def endless(loader: Iterable[Any], device: str) -> Iterator[Any]:
    while True:
        for images, _ in loader:
            yield images.cuda(non_blocking=True) if device == "gpu" else images


def images_per_second(
    batches: Iterator[Any], prefetched: int, seconds: float, burst: int = 1
) -> float:
    # What was prefetched while another loader ran would count as free.
    for _ in itertools.islice(batches, prefetched):
        pass
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        for images in itertools.islice(batches, burst):
            count += len(images)
    if images.is_cuda:
        torch.cuda.synchronize()
    return count / (time.perf_counter() - start)


def measure(root: Path, device: str, batch_size: int, seconds: float) -> dict[str, list[float]]:
    # First, so that its workers are forked before DALI starts threads and CUDA.
    theirs = endless(torchvision_loader(root, batch_size, device), device)
    next(theirs)
    workers = default_threads()  # which deliver their batches at about the same time
    their_rates = [images_per_second(theirs, 2 * workers - 1, seconds / 4, burst=workers)]
    del theirs

    folder = dp.Folder(root, scan=False)
    dp.check(folder, "train", device=device, limit=8).assert_ok()
    recipes = {
        "dali_norm train pipeline": dp.train(),
        "no normalization": dp.Recipe(dp.Decode(), dp.RandomResizedCrop(224)),
        "stock normalization": dp.Recipe(dp.Decode(), dp.RandomResizedCrop(224), StockNormalize()),
        "decode alone": dp.Recipe(dp.Decode()),
    }
    loaders = {
        name: endless(dp.Loader(folder, recipe, batch_size=batch_size, device=device), device)
        for name, recipe in recipes.items()
    }
    rates: dict[str, list[float]] = {name: [] for name in loaders}
    # In turns, so that a drift in the machine's speed touches all alike.
    for _, name in itertools.product(range(ROUNDS), loaders):
        rates[name].append(images_per_second(loaders[name], 4, seconds * 3 / 16 / ROUNDS))
    return rates | {"torchvision DataLoader": their_rates}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"])
    parser.add_argument("--seconds", type=float, default=22, help="spent on timing, in all")
    options = parser.parse_args()
    device = choose_device(options.device, "plugin")
    batch_size = 256 if device == "gpu" else 32
    with tempfile.TemporaryDirectory() as root:
        make_folder(Path(root), batch_size * BATCHES_PER_EPOCH)
        rates = measure(Path(root), device, batch_size, options.seconds)
    name = torch.cuda.get_device_name() if device == "gpu" else "CPU"
    print(f"{name}, {default_threads()} threads or workers, batches of {batch_size}\n")
    print("| Pipeline | Images/s | Range | Against no normalization |\n|---|---|---|---|")
    baseline = statistics.median(rates["no normalization"])
    for name, values in rates.items():
        median, spread = statistics.median(values), f"{min(values):,.0f} to {max(values):,.0f}"
        print(f"| {name} | {median:,.0f} | {spread} | {median / baseline:.1%} |")


if __name__ == "__main__":
    main()
