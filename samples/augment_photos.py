"""Augments the sample photos with a recipe of its own, and saves a contact sheet.

python samples/augment_photos.py [NEW_FOLDER]
"""

import sys
import tempfile
from pathlib import Path

import dali_norm.pipelines as dp

PHOTOS = Path(__file__).parent / "photos"

recipe = dp.Recipe(
    dp.Decode(),
    dp.RandomResizedCrop(192, scale=(0.3, 1.0)),
    dp.RandomFlip(),
    dp.RandomApply(dp.ColorJitter(0.4, 0.4, 0.2, 0.1), 0.8),
    dp.RandomApply(dp.Grayscale(channels=3), 0.2),
    dp.InstanceNorm(output_layout="CHW"),
    dp.RandomErasing(0.25, value="random"),
)

out = Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp(prefix="augmented-"))
dp.check(PHOTOS, recipe).assert_ok()
dp.augment(PHOTOS, out, recipe, variants=3)
print(f"Saved {out / 'contact_sheet.png'}")
