"""The loader's benchmarks' files, made from the sample photos. Links repeat the distinct ones."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel
import numpy as np
import tifffile
from PIL import Image

PHOTOS = sorted((Path(__file__).parents[1] / "samples" / "photos").glob("*g"))
CLASS_FOLDERS = 8
_IMAGENET_SIZES = [(500, 375), (500, 375), (500, 333), (375, 500), (640, 480), (333, 500)]

Save = Callable[[int, Path], None]


def _write(root: Path, suffix: str, save: Save, distinct: int, files: int) -> None:
    paths = [root / str(n % CLASS_FOLDERS) / f"{n:06}{suffix}" for n in range(files)]
    for path in paths[:CLASS_FOLDERS]:
        path.parent.mkdir(parents=True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(save, range(min(files, distinct)), paths))
    for index in range(distinct, files):
        paths[index].hardlink_to(paths[index % distinct])


def _photo(index: int, size: tuple[int, int] | None, grain: int) -> Image.Image:
    """Grain makes it compress as a camera's does. With no size, it has one of ImageNet's."""
    rng, photo = (
        np.random.default_rng(index),
        Image.open(PHOTOS[index % len(PHOTOS)]).convert("RGB"),
    )
    size = size or _IMAGENET_SIZES[index % len(_IMAGENET_SIZES)]
    left, top = rng.uniform(0, 0.2, 2) * photo.size
    pixels = np.asarray(photo.resize(size, box=(left, top, *photo.size)))
    noise = rng.integers(-grain, grain + 1, pixels.shape, np.int16)
    return Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))


def _mask(index: int, size: tuple[int, int] | None) -> Image.Image:
    """Regions of up to 16 classes."""
    size = size or _IMAGENET_SIZES[index % len(_IMAGENET_SIZES)]
    coarse = _photo(index, (12, 9), 0).convert("L")
    return coarse.resize(size, Image.Resampling.BICUBIC).point(lambda level: level // 16)


def jpegs(
    root: Path, files: int, size: tuple[int, int] | None = None, progressive: bool = False
) -> None:
    """4:2:0 at quality 92. With `progressive`, one in five is."""

    def save(index: int, path: Path) -> None:
        photo = _photo(index, size, 12)
        photo.save(path, quality=92, progressive=progressive and index // 5 % 5 == 0)

    _write(root / "images", ".jpg", save, 16 if size else 600, files)


def jpegs_with_masks(root: Path, files: int) -> None:
    jpegs(root, files)
    _write(root / "masks", ".png", lambda n, path: _mask(n, None).save(path), 600, files)


def large_pngs_with_masks(root: Path, files: int) -> None:
    size = 2048, 1024
    _write(root / "images", ".png", lambda n, path: _photo(n, size, 2).save(path), 16, files)
    _write(root / "masks", ".png", lambda n, path: _mask(n, size).save(path), 16, files)


def small_pngs(root: Path, files: int) -> None:
    _write(root / "images", ".png", lambda n, path: _photo(n, (32, 32), 4).save(path), 256, files)


def band_tiffs(root: Path, files: int) -> None:
    def save(index: int, path: Path) -> None:
        bands = np.random.default_rng(index).integers(200, 4000, (120, 120, 12), np.uint16)
        tifffile.imwrite(path, bands, photometric="minisblack", planarconfig="contig")

    _write(root / "images", ".tif", save, 1024, files)


def volumes_with_masks(root: Path, files: int) -> None:
    shape = 155, 240, 240

    def save_scan(index: int, path: Path) -> None:
        np.save(path, np.random.default_rng(index).random((4, *shape), np.float32))

    def save_mask(index: int, path: Path) -> None:
        np.save(path, np.random.default_rng(index).integers(0, 4, shape, np.uint8))

    _write(root / "images", ".npy", save_scan, 4, files)
    _write(root / "masks", ".npy", save_mask, 4, files)


def brain_scans(root: Path, cases: int) -> None:
    """As BraTS keeps them: four .nii.gz of int16 and a mask for each case, on a ground of zeros."""
    axes = np.ogrid[-77:78, -120:120, -120:120]

    def within(*radii: float) -> np.ndarray:
        return np.less(sum((axis / n) ** 2 for axis, n in zip(axes, radii, strict=True)), 1)

    def save(index: int, path: Path) -> None:
        case, part = divmod(index, 5)
        if part < 4:
            tissue = np.random.default_rng(index).integers(300, 700, (155, 240, 240), np.int16)
            values = tissue * within(69, 85 + case, 69)
        else:
            values = np.roll(within(20, 25, 22).view(np.uint8), 5 * case, (0, 1, 2))
        nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), path)

    _write(root, ".nii.gz", save, 20, 5 * cases)
