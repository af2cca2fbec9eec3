"""The nearest that stock DALI has to DeiT's and DINO's recipes. It has no mixing, and no noise."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.auto_aug.rand_augment import rand_augment

from stock_loaders import CROP, MEAN, STDDEV, decoder_options, files_in


def batches_of(
    graph: Callable[..., Any], root: Path, batch_size: int, num_threads: int, device: str
) -> Iterator[Any]:
    pipeline = pipeline_def(graph, enable_conditionals=True)(
        root, device, batch_size=batch_size, num_threads=num_threads,
        device_id=0 if device == "gpu" else None, prefetch_queue_depth=4,
    )  # fmt: skip
    pipeline.build()
    while True:
        stream = torch.cuda.current_stream() if device == "gpu" else None
        *views, labels = (torch.from_dlpack(batch.as_tensor()) for batch in pipeline.run(stream))
        yield views, labels


def _normalized(x: Any) -> Any:
    return fn.crop_mirror_normalize(
        x, mirror=fn.random.coin_flip(), mean=[255 * v for v in MEAN],
        std=[255 * v for v in STDDEV], output_layout="CHW",
    )  # fmt: skip


def _around(middle: float, most: float) -> Any:
    return fn.random.uniform(range=[middle - most, middle + most])


def deit(root: Path, device: str) -> tuple[Any, Any]:
    files, labels = files_in(root / "images")
    x = fn.decoders.image_random_crop(files, **CROP, **decoder_options(device, is_exact=False))
    x = fn.resize(x, size=(224, 224), interp_type=types.INTERP_CUBIC)
    x = _normalized(rand_augment(x, n=2, m=9, shape=(224, 224), fill_value=124))
    sides = fn.random.uniform(range=[0.15, 0.55], shape=[2]) * fn.random.coin_flip(probability=0.25)
    corner = fn.random.uniform(range=[0, 0.45], shape=[2])
    return fn.erase(x, anchor=corner, shape=sides, axis_names="HW", normalized=True), labels


def _view(x: Any, size: int, area: list[float], blurred: float, solarized: float = 0) -> Any:
    x = fn.random_resized_crop(x, size=size, random_area=area, interp_type=types.INTERP_CUBIC)
    # One operator, with factors of 1 where it is not chosen, is faster than a branch.
    jitters, keeps = (fn.random.coin_flip(probability=0.8) for _ in range(2))
    x = fn.color_twist(
        x, brightness=1 + jitters * _around(0, 0.4), contrast=1 + jitters * _around(0, 0.4),
        saturation=keeps * (1 + jitters * _around(0, 0.2)), hue=jitters * _around(0, 36),
    )  # fmt: skip
    if blurred == 1 or fn.random.coin_flip(probability=blurred, dtype=types.BOOL):
        x = fn.gaussian_blur(x, sigma=fn.random.uniform(range=[0.1, 2]))
    if solarized and fn.random.coin_flip(probability=solarized, dtype=types.BOOL):
        levels = [min(level, 255 - level) for level in range(256)]
        x = fn.lookup_table(x, keys=list(range(256)), values=levels, dtype=types.UINT8)
    return _normalized(x)


def dino(root: Path, device: str) -> tuple[Any, ...]:
    files, labels = files_in(root / "images")
    x = fn.decoders.image(files, **decoder_options(device))
    views = [_view(x, 224, [0.4, 1], 1), _view(x, 224, [0.4, 1], 0.1, 0.2)]
    for _ in range(8):
        views.append(_view(x, 96, [0.05, 0.4], 0.5))
    return *views, labels
