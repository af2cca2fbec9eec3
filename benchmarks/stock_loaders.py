"""The loader's benchmarks in stock DALI. Each graph takes the data's folder and the device."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from nvidia.dali import Pipeline, fn, types

MEAN, STDDEV = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CROP = {"random_area": [0.08, 1.0], "random_aspect_ratio": [3 / 4, 4 / 3]}
SEED = 1  # readers and crops with the same one stay in step

Graph = Callable[[Path, str], tuple[Any, Any]]


def batches_of(
    graph: Graph, root: Path, batch_size: int, threads: int, device: str
) -> Iterator[Any]:
    pipeline = Pipeline(batch_size, threads, 0 if device == "gpu" else None, prefetch_queue_depth=4)
    with pipeline:
        pipeline.set_outputs(*(_on(device, node) for node in graph(root, device)))
    while True:
        stream = torch.cuda.current_stream() if device == "gpu" else None
        x, y = (torch.from_dlpack(batch.as_tensor()) for batch in pipeline.run(stream))
        yield x, y


def _on(device: str, x: Any) -> Any:
    return x.gpu() if device == "gpu" else x


def files_in(folder: Path, **options: Any) -> Any:
    return fn.readers.file(
        file_root=str(folder), random_shuffle=True, initial_fill=64, seed=SEED, **options
    )


def decoder_options(device: str, is_exact: bool = True) -> dict[str, Any]:
    """Preallocation hints change nothing once the buffers have grown."""
    tuned = {"device": "mixed", "hw_decoder_load": 1.0, "jpeg_fancy_upsampling": is_exact}
    return tuned if device == "gpu" else {}


def _normalized(x: Any, flip: Any, **crop: Any) -> Any:
    return fn.crop_mirror_normalize(
        x, mirror=flip, mean=[255 * v for v in MEAN], std=[255 * v for v in STDDEV],
        dtype=types.FLOAT16 if x.device == "gpu" else types.FLOAT, output_layout="CHW", **crop,
    )  # fmt: skip


def _ids(mask: Any, flip: Any) -> Any:
    return fn.cast(fn.squeeze(fn.flip(mask, horizontal=flip), axes=[2]), dtype=types.INT64)


def decoding_crops(root: Path, device: str) -> tuple[Any, Any]:
    files, labels = files_in(root / "images")
    # With Pillow's chroma, DALI would decode a crop on the CPU.
    x = fn.decoders.image_random_crop(files, **CROP, **decoder_options(device, is_exact=False))
    x = fn.resize(x, size=(224, 224))
    return _normalized(x, fn.random.coin_flip()), labels


def from_shards(root: Path, device: str) -> tuple[Any, Any]:
    paths = sorted(map(str, root.glob("*.tar")))
    files, labels = fn.readers.webdataset(
        paths=paths, index_paths=[f"{path[:-3]}idx" for path in paths], ext=["jpg", "cls"],
        random_shuffle=True,
    )  # fmt: skip
    x = fn.decoders.image_random_crop(files, **CROP, **decoder_options(device, is_exact=False))
    return _normalized(fn.resize(x, size=(224, 224)), fn.random.coin_flip()), labels


def decoding_whole(root: Path, device: str) -> tuple[Any, Any]:
    files, labels = files_in(root / "images")
    x = fn.random_resized_crop(
        fn.decoders.image(files, **decoder_options(device)), size=(224, 224), **CROP
    )
    return _normalized(x, fn.random.coin_flip()), labels


def resized_pairs(root: Path, device: str) -> tuple[Any, Any]:
    x = fn.decoders.image(files_in(root / "images")[0], **decoder_options(device))
    mask = _on(device, fn.decoders.image(files_in(root / "masks")[0], output_type=types.GRAY))
    crop, flip = {"size": (512, 512), "seed": SEED, **CROP}, fn.random.coin_flip()
    mask = fn.random_resized_crop(mask, interp_type=types.INTERP_NN, antialias=False, **crop)
    return _normalized(fn.random_resized_crop(x, **crop), flip), _ids(mask, flip)


def cropped_pairs(root: Path, device: str) -> tuple[Any, Any]:
    x, y = (fn.random.uniform(range=[0, 1]) for _ in range(2))
    crop, flip = {"crop": (768, 768), "crop_pos_x": x, "crop_pos_y": y}, fn.random.coin_flip()
    image = fn.decoders.image_crop(files_in(root / "images")[0], **crop)
    mask = fn.decoders.image_crop(files_in(root / "masks")[0], output_type=types.GRAY, **crop)
    return _normalized(_on(device, image), flip), _ids(_on(device, mask), flip)


def padded_crops(root: Path, device: str) -> tuple[Any, Any]:
    files, labels = files_in(root / "images")
    start = fn.random.uniform(values=list(range(-4, 5)), shape=[2], dtype=types.INT32)
    x = fn.slice(
        _on(device, fn.decoders.image(files)), start=start, shape=(32, 32), axis_names="HW",
        out_of_bounds_policy="pad",
    )  # fmt: skip
    return _normalized(x, fn.random.coin_flip()), labels


def z_scored_bands(root: Path, device: str) -> tuple[Any, Any]:
    files, labels = files_in(root / "images")
    x = _on(device, fn.decoders.image(files, output_type=types.ANY_DATA, dtype=types.UINT16))
    return fn.normalize(fn.transpose(x, perm=[2, 0, 1]), axes=[1, 2]), labels


def patches(root: Path, device: str) -> tuple[Any, Any]:
    start = fn.cast(fn.random.uniform(range=[0, 1], shape=[3]) * [27, 112, 112], dtype=types.INT32)

    def patch(folder: str, axes: list[int]) -> Any:
        files = sorted(map(str, (root / folder).glob("*/*.npy")))
        return fn.readers.numpy(
            files=files,
            shuffle_after_epoch=True,
            roi_start=start,
            roi_shape=[128] * 3,
            roi_axes=axes,
        )

    return patch("images", [1, 2, 3]), fn.cast(
        _on(device, patch("masks", [0, 1, 2])), dtype=types.INT64
    )
