"""Runs one stage on arrays, and shows what it drew."""

import dali_norm.pipelines as dp
import numpy as np
from nvidia.dali import Pipeline, fn, types

COUNT = 3000
BYTES = dp.DataSpec(layout="HWC")


def run(stage, x, count=COUNT, batches=1, spec=BYTES):
    """The stage's outputs for copies of `x`, or a function's images, and the values it drew."""
    with Pipeline(count, 1, None, seed=1) as pipeline:
        images = fn.external_source(x if callable(x) else lambda: [x] * count, layout=spec.layout)
        drawn = stage.draw(images, spec)
        drawn |= {name: types.Constant(np.array(False)) for name in stage.extra_fields}
        pipeline.set_outputs(stage.apply(images, spec, **drawn), *drawn.values())
    runs = [[np.array(batch.as_tensor()) for batch in pipeline.run()] for _ in range(batches)]
    outputs, *values = map(np.concatenate, zip(*runs, strict=True))
    return outputs, dict(zip(drawn, values, strict=True))
