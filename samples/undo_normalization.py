"""Normalizes the photos with their `moments`, and uses the same moments to get them back."""

from pathlib import Path

import numpy as np
from nvidia.dali import Pipeline, fn, types

import dali_norm as dn

PHOTOS = Path(__file__).parent / "photos"
FILES = ["chelsea.png", "coffee.png", "rocket.jpg"]

with Pipeline(batch_size=len(FILES), num_threads=2, device_id=None) as pipeline:
    encoded, _ = fn.readers.file(file_root=str(PHOTOS), files=FILES)
    images = fn.decoders.image(encoded)
    mean, stddev = dn.moments(images, axis_names="HW")
    normalized = dn.normalize(images, mean=mean, stddev=stddev)
    restored = dn.normalize(
        normalized, axis_names="HW", mean=0, stddev=1, scale=stddev, shift=mean, dtype=types.UINT8
    )
    pipeline.set_outputs(images, restored)

for name, before, after in zip(FILES, *pipeline.run(), strict=True):
    print(f"{name}: {np.count_nonzero(np.array(before) != np.array(after))} values changed")
