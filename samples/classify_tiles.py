"""Statistics and training from multispectral GeoTIFFs with no-data.

python samples/classify_tiles.py [CLASS_FOLDERS]   # by default, made-up tiles of 6 bands
"""

import sys
import tempfile
from pathlib import Path

import dali_norm.pipelines as dp
import numpy as np
import tifffile
import torch
from torch import nn

COVERS = {"forest": (400, 600, 400, 3000, 1500, 700), "water": (600, 500, 300, 200, 100, 100)}


def make_tiles(root: Path) -> Path:
    """Each lies on the edge of a swath."""
    rng, nodata_tag = np.random.default_rng(0), (42113, "s", 0, "-9999", True)
    for cover, spectrum in COVERS.items():
        (root / cover).mkdir()
        for number in range(16):
            tile = rng.normal(spectrum, 150, (64, 64, 6)).astype(np.int16)
            tile[np.tri(64, k=-int(rng.integers(10, 40)), dtype=bool)] = -9999
            path = root / cover / f"{number}.tif"
            tifffile.imwrite(
                path, tile, photometric="minisblack", planarconfig="contig", extratags=[nodata_tag]
            )
    return root


def train(path: Path) -> None:
    training, held_out = dp.Folder(path, kind="bands").split(0.25)
    statistics = dp.compute_statistics(training)
    print("means of the valid pixels", np.round(statistics.mean))
    normalize = dp.Normalize(statistics, output_layout="CHW")  # it writes 0 for no-data
    turns = dp.RandomRot90(), dp.RandomFlip()
    recipe = dp.Recipe(dp.DecodeBands(), dp.RandomResizedCrop(32, (0.5, 1)), *turns, normalize)
    dp.check(training, recipe, limit=4).assert_ok()
    loader = dp.Loader(training, recipe, batch_size=8)

    torch.manual_seed(0)
    features = nn.Conv2d(len(statistics.mean), 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    model = nn.Sequential(*features, nn.Flatten(), nn.Linear(8, len(loader.classes)))
    model.to("cpu" if loader.device == "cpu" else "cuda")
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(5):
        for tiles, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(tiles), labels).backward()
            optimizer.step()

    batches = dp.Loader(
        held_out, dp.Recipe(dp.DecodeBands(), dp.Resize((32, 32)), normalize), shuffle=False
    )
    right = sum(int((model(tiles).argmax(1) == labels).sum()) for tiles, labels in batches)
    print(f"held out: {right} of {len(held_out)} right")


with tempfile.TemporaryDirectory() as scratch:
    train(Path(sys.argv[1]) if len(sys.argv) > 1 else make_tiles(Path(scratch)))
