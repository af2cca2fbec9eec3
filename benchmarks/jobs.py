"""Each kind of data that the loader is measured on, and how each loader works on it."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import dali_norm.pipelines as dp
from nvidia.dali import types

import data_sets
import stock_loaders as stock
import torch_loaders as plain


class Job(NamedTuple):
    title: str
    folder: str  # which jobs may share
    write: Callable[[Path], None]
    batch_size: int
    recipe: Callable[[types.DALIDataType], dp.Recipe]  # given the type for normalized pictures
    stock: Sequence[stock.Graph]  # the fastest counts
    plain: plain.Work | None

    def root_in(self, folder: Path) -> Path:
        """Writes the files, unless they are there."""
        if not (folder / self.folder).exists():
            self.write(draft := folder / f"{self.folder}.draft")
            draft.rename(folder / self.folder)
        return folder / self.folder

    def data(self, root: Path) -> dp.Folder:
        masks = root / "masks" if (root / "masks").exists() else None
        return dp.Folder(root / "images", masks=masks, kind=self.recipe(types.FLOAT).kind)


def _cropping(crop: dp.Stage) -> Callable[[types.DALIDataType], dp.Recipe]:
    def recipe(dtype: types.DALIDataType) -> dp.Recipe:
        normalize = dp.Normalize("imagenet", output_layout="CHW", dtype=dtype)
        return dp.Recipe(dp.Decode(), crop, dp.RandomFlip(), normalize)

    return recipe


_PHOTOS = Job(
    "4:2:0 JPEGs of about 500x375, `train`, batch 256", "jpegs",
    functools.partial(data_sets.jpegs, files=6144), 256, lambda dtype: dp.train(dtype=dtype),
    [stock.decoding_crops, stock.decoding_whole], plain.RESIZED_CROPS,
)  # fmt: skip
JOBS = {
    "jpeg": _PHOTOS,
    "jpeg-32": _PHOTOS._replace(title="The same, batch 32", batch_size=32),
    "progressive": _PHOTOS._replace(
        title="One in five progressive", folder="progressive",
        write=functools.partial(data_sets.jpegs, files=6144, progressive=True),
    ),
    "12-megapixel": _PHOTOS._replace(
        title="12-megapixel JPEGs, batch 32", folder="12-megapixel", batch_size=32,
        write=functools.partial(data_sets.jpegs, files=96, size=(4000, 3000)),
    ),
    "masks": Job(
        "JPEGs with PNG masks, random resized crops of 512, batch 32", "masks",
        functools.partial(data_sets.jpegs_with_masks, files=1536), 32,
        lambda dtype: dp.train(512, dtype=dtype), [stock.resized_pairs], plain.RESIZED_PAIRS,
    ),
    "large-png": Job(
        "2048x1024 PNGs with masks, crops of 768, batch 8", "large-png",
        functools.partial(data_sets.large_pngs_with_masks, files=96), 8,
        _cropping(dp.RandomCrop(768)), [stock.cropped_pairs], plain.CROPPED_PAIRS,
    ),
    "small-png": Job(
        "32x32 PNGs, padded crops, batch 512", "small-png",
        functools.partial(data_sets.small_pngs, files=10240), 512,
        _cropping(dp.RandomCrop(32, padding=4)), [stock.padded_crops], plain.PADDED_CROPS,
    ),
    "bands": Job(
        "120x120x12 uint16 TIFFs, z-scored, batch 256", "bands",
        functools.partial(data_sets.band_tiffs, files=3072), 256,
        lambda _: dp.Recipe(dp.DecodeBands(), dp.Normalize(axis_names="HW", output_layout="CHW")),
        [stock.z_scored_bands], plain.Z_SCORED_BANDS,
    ),
    "patches": Job(
        "128^3 patches of 4x155x240x240 `.npy`, with masks, batch 2", "patches",
        functools.partial(data_sets.volumes_with_masks, files=16), 2,
        lambda _: dp.Recipe(dp.DecodeArray(), dp.RandomCrop((128, 128, 128))),
        [stock.patches], plain.PATCHES,
    ),
    "strong": _PHOTOS._replace(
        title="The first row's files, `train_strong`", stock=[], plain=None,
        recipe=lambda dtype: dp.train_strong(dtype=dtype),
    ),
}  # fmt: skip
