"""Random patches of NIfTI volumes and their masks, as z-scores of the voxels that are not zero.

python samples/nifti_patches.py [VOLUMES MASKS]   # by default, made-up scans
"""

import sys
import tempfile
from pathlib import Path

import dali_norm.pipelines as dp
import nibabel
import numpy as np


def make_scans(root: Path) -> None:
    rng = np.random.default_rng(0)
    radius = np.linalg.norm(np.mgrid[-20:20, -24:24, -18:18], axis=0)
    for number in range(4):
        scan = rng.normal(600 + 200 * number, 80, radius.shape) * (radius < 15)
        for folder, voxels in ("scans", scan), ("masks", radius < 15):
            (root / folder).mkdir(exist_ok=True)
            volume = nibabel.Nifti1Image(voxels.astype(np.int16), np.eye(4))
            nibabel.save(volume, root / folder / f"{number}.nii.gz")


def load(volumes: Path, masks: Path) -> None:
    data = dp.Folder(volumes, kind="arrays", masks=masks)
    recipe = dp.Recipe(
        dp.DecodeArray(),
        dp.RandomCrop((24, 24, 24)),
        dp.RandomFlip(axis="D"),
        # Put this before the crop for the statistics of the whole scan.
        dp.Normalize(axis_names="DHW", mask="nonzero"),
    )
    dp.check(data, recipe, limit=2).assert_ok()
    for patches, ids in dp.Loader(data, recipe, batch_size=2):
        tissue, background = patches[ids > 0], patches[ids == 0]
        print(
            f"{tuple(patches.shape)}: tissue mean {tissue.mean():.2f}, stddev {tissue.std():.2f}; "
            f"background {background.abs().sum():g}"
        )


if len(sys.argv) > 2:
    load(Path(sys.argv[1]), Path(sys.argv[2]))
else:
    with tempfile.TemporaryDirectory() as scratch:
        make_scans(Path(scratch))
        load(Path(scratch, "scans"), Path(scratch, "masks"))
