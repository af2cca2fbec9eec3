"""The training pipeline in stock DALI and in torchvision, as their manuals advise."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from nvidia.dali import Pipeline, fn, types
from nvidia.dali.plugin.pytorch import DALIGenericIterator
from torchvision import datasets, transforms

MEAN, STDDEV = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CROP = {"random_area": [0.08, 1.0], "random_aspect_ratio": [3 / 4, 4 / 3]}
# Preallocation hints change nothing once the buffers have grown.
TUNED = {"device": "mixed", "hw_decoder_load": 1.0}


def stock_loader(root: Path, batch_size: int, threads: int, device: str, how: str) -> Iterable[Any]:
    """`how` is "fastest", "exact" (Pillow's chroma) or "cached"."""
    pipeline = Pipeline(batch_size, threads, 0 if device == "gpu" else None, prefetch_queue_depth=4)
    decoder: dict[str, Any] = dict(TUNED) if device == "gpu" else {}
    with pipeline:
        files, labels = fn.readers.file(
            file_root=str(root),
            random_shuffle=True,
            skip_cached_images=how == "cached",
            name="files",
        )
        if how == "fastest":
            x = fn.resize(fn.decoders.image_random_crop(files, **CROP, **decoder), size=(224, 224))
        else:
            if how == "cached":
                decoder |= {"cache_size": 8000, "cache_type": "threshold"}
            x = fn.decoders.image(files, jpeg_fancy_upsampling=True, **decoder)
            x = fn.random_resized_crop(x, size=(224, 224), **CROP)
        x = fn.crop_mirror_normalize(
            x, mirror=fn.random.coin_flip(), mean=[255 * v for v in MEAN],
            std=[255 * v for v in STDDEV], dtype=types.FLOAT16, output_layout="CHW",
        )  # fmt: skip
        pipeline.set_outputs(x, labels.gpu() if device == "gpu" else labels)
    batches = DALIGenericIterator(pipeline, ["x", "y"], reader_name="files", auto_reset=True)
    while True:
        for (batch,) in batches:
            yield batch["x"], batch["y"].view(-1)


def torchvision_loader(root: Path, batch_size: int, workers: int, device: str) -> Iterable[Any]:
    steps = transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()
    to_tensor = transforms.ToTensor(), transforms.Normalize(MEAN, STDDEV)
    data = datasets.ImageFolder(root, transforms.Compose([*steps, *to_tensor]))
    # One long epoch, so that the workers never wait for the next.
    sampler = torch.utils.data.RandomSampler(data, num_samples=10**7)
    for batch in torch.utils.data.DataLoader(
        data, batch_size, sampler=sampler, num_workers=workers, pin_memory=device == "gpu"
    ):
        yield [x.cuda(non_blocking=True) if device == "gpu" else x for x in batch]
