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
    dp.LRN(size=15, axis_names="HW", alpha=1, beta=0.5, k=100),  # evens out the lighting
    dp.InstanceNorm(output_layout="CHW"),
)

out = Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp(prefix="augmented-"))
dp.check(PHOTOS, recipe).assert_ok()
dp.augment(PHOTOS, out, recipe)
print(f"Saved {out / 'contact_sheet.png'}")
