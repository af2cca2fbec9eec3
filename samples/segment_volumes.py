"""Trains a 3-D segmentation with MONAI's loss, on made-up cases of four NIfTI scans each."""

import tempfile
from pathlib import Path

import dali_norm.pipelines as dp
import nibabel
import numpy as np
import torch
from monai.losses import DiceCELoss
from torch import nn

SCANS = {"t1": -100, "t1ce": 300, "t2": 150, "flair": 400}  # what a lesion adds to each


def make_case(folder: Path, rng: np.random.Generator) -> None:
    """A brain with a lesion, on a scanner's grid."""
    affine, places = np.diag([-1.2, -1.2, 2, 1]), np.mgrid[-24:24:1.2, -24:24:1.2, -24:24:2]
    brain = np.linalg.norm(places, axis=0) < 21
    lesion = np.linalg.norm(places.T - rng.uniform(-7, 7, 3), axis=3).T < 7
    volumes = {name: rng.normal(600 + gain * lesion, 60) * brain for name, gain in SCANS.items()}
    folder.mkdir()
    for name, voxels in {**volumes, "seg": lesion}.items():
        nibabel.save(nibabel.Nifti1Image(voxels.astype("i2"), affine), folder / f"{name}.nii.gz")


def train(cases: list[Path]) -> None:
    data = dp.Files(
        [[case / f"{name}.nii.gz" for name in SCANS] for case in cases],
        masks=[case / "seg.nii.gz" for case in cases],
        kind="arrays",
        mask_fill=0,  # Dice has no class to ignore
    )
    training, held_out = data.split(0.25)
    recipe = dp.patches(24, decode=dp.DecodeArray(orientation="RAS", spacing=1.5))
    dp.check(training, recipe, limit=2).assert_ok()
    loader = dp.Loader(training, recipe, batch_size=2, cache="1GB")

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv3d(4, 8, 3, padding=1), nn.ReLU(), nn.Conv3d(8, 2, 1))
    model.to("cpu" if loader.device == "cpu" else "cuda")
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    loss = DiceCELoss(to_onehot_y=True, softmax=True)
    for _ in range(15):
        for patches, masks in loader:
            optimizer.zero_grad()
            loss(model(patches), masks[:, None]).backward()
            optimizer.step()

    whole = dp.Recipe(*recipe.stages[:4])  # up to the z-score
    scores = []
    for volume, mask in dp.Loader(held_out, whole, batch_size=1, shuffle=False):
        found = model(volume).argmax(1)
        scores.append(float(2 * (found * mask).sum() / (found + mask).sum()))
    print(f"held-out Dice {np.mean(scores):.2f}")


with tempfile.TemporaryDirectory() as scratch:
    folders, generator = [Path(scratch, str(n)) for n in range(8)], np.random.default_rng(0)
    for folder in folders:
        make_case(folder, generator)
    train(folders)
