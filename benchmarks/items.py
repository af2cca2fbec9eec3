"""PyTorch data sets through `Samples`, beside a `DataLoader` that does the same work."""

import io
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dali_norm.pipelines as dp
import numpy as np
import torch
from dali_norm.pipelines.devices import choose_device
from nvidia.dali import types
from PIL import Image
from torchvision.datasets import ImageFolder

import torch_loaders
from jobs import JOBS
from rates import endless, in_turns, parser_for, print_table


class Pictures:
    """As torchvision's CIFAR10 keeps them."""

    def __init__(self, root: Path) -> None:
        self._pixels = np.stack([np.asarray(Image.open(path)) for path in root.glob("*/*")] * 5)

    def __len__(self) -> int:
        return len(self._pixels)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        return Image.fromarray(self._pixels[index]), index % 10


def contents(root: Path) -> ImageFolder:
    """As from LMDB or HDF5."""
    return ImageFolder(root, loader=lambda path: Path(path).read_bytes())


def _opened(item: Image.Image | bytes) -> Image.Image:
    return Image.open(io.BytesIO(item)) if isinstance(item, bytes) else item


DATA_SETS: dict[str, tuple[Callable[[Path], Any], str, Callable[[Image.Image], np.ndarray]]] = {
    "32x32 Pillow images, from memory": (Pictures, "small-png", torch_loaders.padded_crop),
    "JPEGs as bytes": (contents, "jpeg", torch_loaders.resized_crop),
    "`ImageFolder`, which decodes them": (ImageFolder, "jpeg", torch_loaders.resized_crop),
}


class Transformed(torch.utils.data.Dataset):
    def __init__(self, dataset: Any, transform: Callable[[Image.Image], np.ndarray]) -> None:
        self._dataset, self._transform = dataset, transform

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        item, label = self._dataset[index]
        return self._transform(_opened(item)), label


def main() -> None:
    options = parser_for(__doc__, seconds=9).parse_args()
    device, threads, rows = choose_device(options.device, "plugin"), options.threads, {}
    with tempfile.TemporaryDirectory() as scratch:
        for title, (make, name, transform) in DATA_SETS.items():
            job = JOBS[name]
            dataset = make(job.root_in(options.data or Path(scratch)) / "images")
            recipe = job.recipe(types.FLOAT16 if device == "gpu" else types.FLOAT)
            data = dp.Samples(dataset, workers=threads)
            settings = job.batch_size, threads, device
            theirs = torch_loaders.loaded(
                Transformed(dataset, transform), torch_loaders.normalized, *settings
            )
            with dp.Loader(
                data, recipe, batch_size=job.batch_size, num_threads=threads, device=device
            ) as loader:
                both = {"`DataLoader`": theirs, "`Samples`": endless(loader)}
                rows[title] = in_turns(both, options.seconds)
    card = torch.cuda.get_device_name() if device == "gpu" else "CPU"
    print_table(f"Samples a second; {card}, {threads} threads", rows)


if __name__ == "__main__":
    main()
