"""Trains a segmentation on images and masks, by default on drawn discs.

python samples/segment.py [IMAGES MASKS NUMBER_OF_CLASSES]
"""

import sys
import tempfile
from pathlib import Path

import dali_norm.pipelines as dp
import numpy as np
import torch
from PIL import Image
from torch import nn


def draw_discs(root: Path) -> None:
    rng = np.random.default_rng(0)
    for number in range(32):
        rows, columns = np.ogrid[: rng.integers(40, 64), : rng.integers(40, 64)]
        mask = np.hypot(rows - rng.integers(40), columns - rng.integers(40)) < 20
        image = rng.integers(0, 130, (*mask.shape, 3)) + mask[..., None] * [120, 60, 0]
        for folder, pixels in ("images", image), ("masks", mask):
            (root / folder).mkdir(exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(root / folder / f"{number}.png")


def train(images: Path, masks: Path, classes: int) -> None:
    data = dp.Folder(images, masks=masks)
    recipe = dp.Recipe(
        dp.Decode(),
        dp.RandomCrop(48, pad_if_needed=True),
        dp.RandomFlip(),
        dp.Normalize("imagenet", output_layout="CHW"),
    )
    dp.check(data, recipe, limit=4).assert_ok()  # the masks too
    loader = dp.Loader(data, recipe, batch_size=8)

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, classes, 1))
    model.to("cpu" if loader.device == "cpu" else "cuda")
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    for _ in range(10):
        for pixels, ids in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(pixels), ids).backward()  # ignores padded pixels
            optimizer.step()

    right = [(model(pixels).argmax(1) == ids)[ids != dp.PADDING_LABEL] for pixels, ids in loader]
    print(f"pixel accuracy {torch.cat(right).float().mean():.0%}")


if len(sys.argv) > 3:
    train(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
else:
    with tempfile.TemporaryDirectory() as scratch:
        draw_discs(Path(scratch))
        train(Path(scratch, "images"), Path(scratch, "masks"), 2)
