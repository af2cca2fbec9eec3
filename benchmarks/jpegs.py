"""A folder of JPEGs like ImageNet's: sides of 333 to 640, and about 112 kB each."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

PHOTOS = Path(__file__).parents[1] / "samples" / "photos"
DISTINCT_FILES = 768
_SIZES = [(500, 375), (500, 375), (500, 333), (375, 500), (640, 480), (333, 500)]
_GRAIN = 5


def make_jpegs(root: Path, files: int) -> None:
    """Photos with added grain, two thirds 4:4:4 and one third 4:2:0. Links repeat them."""
    photos = [Image.open(file).convert("RGB") for file in sorted(PHOTOS.glob("*g"))]
    paths = [root / str(index % 8) / f"{index:06}.jpg" for index in range(files)]
    for path in paths[:8]:
        path.parent.mkdir(parents=True)

    def save(index: int) -> None:
        rng = np.random.default_rng(index)
        photo = photos[index % len(photos)]
        left, top = rng.uniform(0, 0.2, 2) * photo.size
        pixels = np.array(photo.resize(_SIZES[rng.integers(6)], box=(left, top, *photo.size)))
        grainy = (pixels + rng.normal(0, _GRAIN, pixels.shape)).clip(0, 255).astype(np.uint8)
        Image.fromarray(grainy).save(paths[index], quality=94, subsampling=2 * (index % 3 == 0))

    with ThreadPoolExecutor() as pool:
        list(pool.map(save, range(min(files, DISTINCT_FILES))))
    for index in range(DISTINCT_FILES, files):
        paths[index].hardlink_to(paths[index % DISTINCT_FILES])
