"""From satellite tiles to their statistics, and on to normalized batches.

python samples/thirteen_bands.py [FOLDER]   # by default, made-up tiles of 13 bands
"""

import sys
import tempfile
from pathlib import Path

import dali_norm.pipelines as dp
import numpy as np
import tifffile


def make_tiles(root: Path) -> Path:
    rng = np.random.default_rng(0)
    for number in range(16):
        tile = rng.normal(np.linspace(900, 4000, 13), np.linspace(50, 600, 13), (64, 64, 13))
        tifffile.imwrite(
            root / f"{number}.tif",
            tile.astype(np.uint16),
            photometric="minisblack",
            planarconfig="contig",
        )
    return root


def load(path: Path) -> None:
    data = dp.Folder(path, kind="bands")
    statistics = dp.compute_statistics(data, percentiles=[2, 98])
    print("means", np.round(statistics.mean), "percentiles", statistics.percentiles, sep="\n")
    recipe = dp.Recipe(
        dp.DecodeBands(),
        dp.RandomCrop(32),
        dp.RandomFlip(axis="H"),
        dp.RandomFlip(),
        dp.Normalize(statistics, output_layout="CHW"),
    )
    for images, _ in dp.Loader(data, recipe, batch_size=8):
        print(f"{tuple(images.shape)}: mean {images.mean():.1f}, stddev {images.std():.1f}")


with tempfile.TemporaryDirectory() as scratch:
    load(Path(sys.argv[1]) if len(sys.argv) > 1 else make_tiles(Path(scratch)))
