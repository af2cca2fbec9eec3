"""Serialized training recipes, which hold `norm_stages` operators and their operations' numbers.

Never rewrite a file in stored/. This stores the recipe below under a new name:
`PYTHONPATH=tests/support python tests/released/test_stored_recipes.py NAME`.
"""

import sys
from pathlib import Path

import dali_norm.pipelines as dp
import numpy as np
import pytest
from nvidia.dali import Pipeline, fn

from folders import assert_same, encoded, photo
from harness import Target, arrays, source

STORED = Path(__file__).with_name("stored")
BATCH = 32
NUMBERED = [
    ("identity", 0), ("shear_x", 0.3), ("shear_y", 0.3), ("translate_x", 3), ("translate_y", 3),
    ("rotate", 20), ("brightness", 0.5), ("saturation", 0.5), ("contrast", 0.5), ("sharpness", 0.2),
    ("posterize", 3), ("solarize", 99), ("auto_contrast", 0), ("equalize", 0), ("hue", 0.3),
]  # fmt: skip


def outputs(pipeline, file):
    pipeline.feed_input("file", [file] * BATCH)
    return np.array(pipeline.run()[0].as_tensor())


@pytest.mark.parametrize("path", sorted(STORED.glob("*.recipe")), ids=lambda path: path.name)
def test_a_stored_recipe_gives_its_answers(path):
    assert b"norm_stages" in path.read_bytes()
    with np.load(f"{path}.npz") as stored:
        pipeline = Pipeline.deserialize(filename=str(path), prefetch_queue_depth=1)
        ours = outputs(pipeline, stored["png"])
        np.testing.assert_allclose(ours, stored["outputs"], atol=1e-5, equal_nan=False)


def test_the_operations_keep_their_numbers(device):
    from dali_norm.pipelines.stages.pixel_operations import OPERATIONS, retouched

    x, (names, amounts) = np.array(photo()) // 2 + 20, zip(*NUMBERED, strict=True)
    assert OPERATIONS[: len(names)] == names

    def graph():
        numbers = source(np.arange(len(names), dtype=np.int32)[:, None])
        images = source([x] * len(names), "HWC", device)
        return fn.plugin.norm_stages.retouch(images, numbers, source(np.float32(amounts)[:, None]))

    ours = arrays(Target("plugin", device).pipeline(graph, len(names)).run()[0])
    assert len({y.tobytes() for y in ours}) == len(names)
    for y, (name, amount) in zip(ours, NUMBERED, strict=True):
        assert_same(y, retouched(x, name, float(np.float32(amount))))


def store(name):
    *strong, _ = dp.train_strong(10).stages  # a mixer needs labels
    more = dp.ColorJitter(0.4, 0.4, 0.4, 0.1), dp.RandAugment()
    recipe = dp.Recipe(*strong[:4], *more, *strong[4:], dp.RandomErasing(value="random"))
    with Pipeline(BATCH, 1, None, seed=1, prefetch_queue_depth=1) as pipeline:
        pipeline.set_outputs(recipe.apply(fn.external_source(name="file")))
    with open(STORED / f"{name}.recipe", "xb") as stored:
        stored.write(pipeline.serialize())
    file = np.frombuffer(encoded(photo()), np.uint8)
    np.savez_compressed(STORED / f"{name}.recipe.npz", png=file, outputs=outputs(pipeline, file))


if __name__ == "__main__":
    from nvidia.dali._utils import dali_trace

    # DALI would store this machine's paths, for its error messages.
    dali_trace.set_tracing(enabled=False)
    store(sys.argv[1])
