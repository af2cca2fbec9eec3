"""Serializes the validation pipeline, and runs it in a new process as Triton's DALI backend would.

That process never imports dali_norm. It needs only the plugin's library.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from nvidia.dali import Pipeline, fn, plugin_manager, types

PHOTO = Path(__file__).parent / "photos" / "rocket.jpg"


def serve(library: str, model: str, result: str) -> None:
    plugin_manager.load_library(library)
    pipeline = Pipeline.deserialize(filename=model, prefetch_queue_depth=1)
    pipeline.feed_input("ENCODED", [np.fromfile(PHOTO, np.uint8)])
    (images,) = pipeline.run()
    np.save(result, np.array(images[0]))


def export_and_compare(folder: Path) -> None:
    import dali_norm.pipelines as dp

    import dali_norm as dn

    recipe, model, result = dp.validation(), folder / "model.dali", folder / "result.npy"
    with Pipeline(batch_size=8, num_threads=2, device_id=None) as pipeline:
        encoded = fn.external_source(name="ENCODED", dtype=types.UINT8, ndim=1)
        pipeline.set_outputs(recipe.apply(encoded))
    pipeline.serialize(filename=str(model))

    subprocess.run([sys.executable, __file__, dn.plugin_path(), model, result], check=True)
    ((_, expected),) = recipe.run(PHOTO, device="cpu")
    print(f"The new process gave the same tensor: {np.array_equal(np.load(result), expected)}")


if len(sys.argv) > 1:
    serve(*sys.argv[1:])
else:
    with tempfile.TemporaryDirectory() as scratch:
        export_and_compare(Path(scratch))
