"""The training pipeline in stock DALI and in torchvision, as their manuals advise."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from nvidia.dali import Pipeline, fn, types
from nvidia.dali.plugin.pytorch import DALIGenericIterator
from torchvision import datasets, transforms
from torchvision.transforms import v2

CLASSES = 1000  # the length of a mixed label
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


def _train() -> tuple[Any, Any]:
    steps = transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()
    to_tensor = transforms.ToTensor(), transforms.Normalize(MEAN, STDDEV)
    return transforms.Compose([*steps, *to_tensor]), None


def _train_strong() -> tuple[Any, Any]:
    steps = v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.TrivialAugmentWide()
    to_tensor = v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STDDEV)
    mix = v2.RandomChoice(
        [v2.MixUp(alpha=0.2, num_classes=CLASSES), v2.CutMix(alpha=1.0, num_classes=CLASSES)]
    )
    each = v2.Compose([*steps, *to_tensor, v2.RandomErasing(0.1)])
    return each, lambda samples: mix(*torch.utils.data.default_collate(samples))


def torchvision_loader(
    root: Path, batch_size: int, workers: int, device: str, is_strong: bool
) -> Iterable[Any]:
    transform, collate = _train_strong() if is_strong else _train()
    data = datasets.ImageFolder(root, transform)
    # One long epoch, so that the workers never wait for the next.
    sampler = torch.utils.data.RandomSampler(data, num_samples=10**7)
    for batch in torch.utils.data.DataLoader(
        data, batch_size, sampler=sampler, num_workers=workers, collate_fn=collate,
        pin_memory=device == "gpu",
    ):  # fmt: skip
        yield [x.cuda(non_blocking=True) if device == "gpu" else x for x in batch]
