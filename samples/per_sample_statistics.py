"""Normalizes each image with a mean and stddev of its own, supplied from outside the pipeline."""

from pathlib import Path

import numpy as np
from nvidia.dali import Pipeline, fn

import dali_norm as dn

PHOTOS = Path(__file__).parent / "photos"
# As a camera's calibration table might give them: (mean, stddev), per RGB channel.
CALIBRATION = {
    "chelsea.png": ([148, 111, 87], [32, 32, 37]),
    "coffee.png": ([159, 86, 51], [63, 61, 53]),
    "rocket.jpg": ([52, 61, 82], [36, 30, 30]),
}
means, stddevs = np.array(list(CALIBRATION.values()), dtype=np.float32).swapaxes(0, 1).copy()

with Pipeline(batch_size=len(CALIBRATION), num_threads=2, device_id=None) as pipeline:
    encoded, _ = fn.readers.file(file_root=str(PHOTOS), files=list(CALIBRATION))
    mean, stddev = fn.external_source(lambda: (means, stddevs), num_outputs=2)
    pipeline.set_outputs(dn.normalize(fn.decoders.image(encoded), mean=mean, stddev=stddev))

(normalized,) = pipeline.run()
for name, sample in zip(CALIBRATION, normalized, strict=True):
    image = np.array(sample)
    print(f"{name}: mean {image.mean():.2f}, stddev {image.std():.2f}")
