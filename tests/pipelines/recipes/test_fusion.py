"""Fusion, conditionals, and recipes inside a user's own pipeline."""

import os
import random

import dali_norm.pipelines as dp
import numpy as np
import pytest
from dali_norm.pipelines.recipes.plan import plan_for
from dali_norm.pipelines.stages.maps import SpatialMap
from nvidia.dali import Pipeline, fn, pipeline_def, types
from PIL import Image

import dali_norm as dn
from folders import assert_same, class_folders, encoded, noise, tiff, write


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return dp.Folder(class_folders(tmp_path_factory.mktemp("classes"), 12))


def flip_and_normalize(**keywords):
    flips = dp.RandomFlip(axis="H"), dp.RandomFlip()
    return dp.Recipe(dp.Decode(), dp.CenterCrop(8), *flips, dp.Normalize(**keywords))


@pytest.mark.parametrize(
    ("keywords", "is_fused"),
    [
        ({"statistics": "imagenet", "output_layout": "CHW"}, True),
        ({"axis_names": "HW", "mask": "nonzero"}, True),
        ({"mean": noise(8, 8, 3), "stddev": 2}, False),
        ({"roi_start": [0, 3, 0]}, False),
        ({"mirror": True}, False),
        ({"flip_probability": 0.5}, False),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_a_flip_is_fused_where_that_changes_nothing(folder, keywords, is_fused, device):
    recipe = flip_and_normalize(**keywords)
    report = dp.check(folder, recipe, device=device)
    report.assert_ok()
    assert [row.name for row in report.stages] == [stage.name for stage in recipe.stages]
    plan = plan_for(folder, recipe.stages, device, "plugin")
    assert (plan.groups[-1].operator is not None) == is_fused


CROP, FLIP, RESIZE, SUPPLIED = (
    dp.CenterCrop((9, 30)), dp.RandomFlip(), dp.Resize(13, interpolation="bicubic"),
    dp.Normalize("imagenet", output_layout="CHW", dtype=types.FLOAT16),
)  # fmt: skip


@pytest.mark.parametrize(
    ("stages", "operators"),
    [
        (dp.train(16).stages[2:], 1),
        (dp.validation(16).stages[2:], 1),
        ([RESIZE, dp.RandomCrop(11, padding=3), FLIP, SUPPLIED], 1),
        ([dp.RandomCrop(6), RESIZE, CROP, FLIP, SUPPLIED], 1),
        ([dp.Resize((20, 12)), dp.RandomCrop(9), SUPPLIED], 1),
        ([dp.RandomCrop(8, padding=2), FLIP, SUPPLIED], 1),
        ([CROP, RESIZE, SUPPLIED], 1),  # the crop may pad, so it stays apart
        ([FLIP, RESIZE, CROP], 1),
        ([RESIZE, CROP, dp.CenterCrop(12), SUPPLIED], 2),
        ([RESIZE, FLIP, CROP, SUPPLIED], 2),
        ([RESIZE, dp.RandomResizedCrop(7), FLIP, FLIP, SUPPLIED], 2),
        ([RESIZE, CROP, dp.Normalize(mean=3)], 1),
    ],
    ids=lambda value: value if isinstance(value, int) else "+".join(s.name for s in value),
)
def test_runs_of_stages_become_resample(folder, stages, operators, device):
    recipe = dp.Recipe(dp.Decode(), *stages)
    dp.check(folder, recipe, device=device).assert_ok()
    with Pipeline(1, 1, None) as pipeline:
        pipeline.set_outputs(recipe.apply(fn.readers.file(files=folder.files)[0]))
    assert pipeline.serialize().count(b"plugin__norm__Resample") == operators


@pytest.mark.parametrize("backend", ["numba", "python"])
@pytest.mark.parametrize("name", ["train", "validation"])
def test_every_backend_gives_the_same_crops(folder, name, backend):
    recipe = getattr(dp, name)(16)
    dp.check(folder, recipe, backend=backend).assert_ok()
    plugin, other = (dict(recipe.run(folder, device="cpu", backend=b)) for b in ("plugin", backend))
    for path in folder.files:
        np.testing.assert_allclose(other[path], plugin[path], atol=1e-5, equal_nan=False)


def test_a_wrong_fusion_is_found(folder, monkeypatch):
    monkeypatch.setattr(SpatialMap, "then", lambda self, other: other if other.size else self)
    recipe = dp.Recipe(dp.Decode(), dp.Resize((8, 8)), dp.RandomFlip(1))
    wrong = dp.check(folder, recipe).first_failure
    assert wrong.name == "random_flip" and wrong.detail.startswith("fused with resize")


def test_a_plan_needs_no_graph_and_each_stage_is_built_once(folder, monkeypatch):
    plan = plan_for(folder, dp.train_strong().stages, "gpu", "plugin")
    assert Pipeline.current() is None
    fused = [([s.stage.name for s in group.steps], group.operator) for group in plan.groups]
    assert [group for group in fused if group[1]] == [
        (["random_resized_crop", "random_flip"], "resample")
    ]
    calls, resample = [], dn.resample
    monkeypatch.setattr(dn, "resample", lambda *x, **kw: calls.append(kw) or resample(*x, **kw))
    dp.Loader(folder, "validation", backend="python")
    assert len(calls) == 1


class SometimesNegative(dp.Stage):
    def draw(self, x, spec):
        return {"chosen": fn.random.coin_flip(dtype=types.BOOL)}

    def apply(self, x, spec, chosen):
        if chosen:
            x = fn.cast(255 - x, dtype=types.UINT8)
        return x

    def reference(self, samples, spec, chosen):
        return [255 - x if flag else x for x, flag in zip(samples, chosen, strict=True)]


CONDITIONAL = dp.Recipe(
    dp.Decode(), dp.CenterCrop(8), SometimesNegative(), dp.RandomApply(SometimesNegative()),
    dp.Normalize(),
)  # fmt: skip


@pytest.mark.parametrize("backend", ["plugin", "numba", "python"])
def test_a_stage_may_use_conditionals(folder, backend):
    dp.check(folder, CONDITIONAL, backend=backend).assert_ok()


def test_conditionals_resume_exactly(folder, device):
    first, second = (dp.Loader(folder, CONDITIONAL, batch_size=4, device=device) for _ in "12")
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert next(batches).images.equal(next(iter(second)).images)


@pytest.mark.parametrize("has_conditionals", [False, True])
def test_in_a_pipeline_of_one_s_own(folder, has_conditionals):
    @pipeline_def(batch_size=2, num_threads=1, device_id=None, enable_conditionals=has_conditionals)
    def own():
        return CONDITIONAL.apply(fn.readers.file(files=folder.files)[0])

    outputs = np.array(own().run()[0].as_tensor())
    np.testing.assert_allclose(outputs.std(axis=(1, 2, 3)), 1, rtol=1e-5)


class Passes(dp.Stage):
    def apply(self, x, spec):
        return fn.copy(x)


def test_odd_files_are_read_after_a_stage_on_their_bytes(tmp_path):
    pixels = noise(9, 7, 3)
    write(tmp_path, {"a.png": encoded(pixels), "b.tif": tiff(pixels, compression="lzma")})
    outputs = [x for _, x in dp.Recipe(Passes(), dp.Decode()).run(tmp_path)]
    assert_same(np.stack(outputs), np.stack([pixels] * 2))


def drawn_stage(rng, bits):
    """Each leaves at least 12 pixels a side."""
    side, pair = rng.randint(12, 40), (rng.randint(12, 40), rng.randint(12, 40))
    # In 16 bits, Pillow's nearest breaks ties in another way than for a mask.
    filters = ["bilinear", "bicubic"] + ["nearest"] * (bits == 8)
    size, filter = rng.choice([side, pair]), rng.choice(filters)
    return rng.choice(
        [
            dp.Resize(size, interpolation=filter), dp.RandomResizedCrop(size, interpolation=filter),
            dp.CenterCrop(size), dp.RandomCrop(12), dp.RandomCrop(size, 3, pad_if_needed=True),
            dp.RandomFlip(), dp.RandomFlip(), dp.RandomFlip(axis="H"),
        ]
    )  # fmt: skip


@pytest.mark.parametrize("seed", range(int(os.environ.get("DALI_NORM_EXAMPLES", 30))))
def test_drawn_runs_of_maps_compose_for_images_and_masks(folder, seed, tmp_path):
    rng = random.Random(seed)
    ids = {f"{n}.png": encoded(np.array(Image.open(f))[..., 0]) for n, f in enumerate(folder.files)}
    masks = [write(tmp_path, ids) / name for name in list(ids)[:4]]
    data = dp.Files(folder.files[:4], masks=masks, mask_fill=rng.choice([0, 255]))
    last = dp.Normalize(rng.choice([None, "imagenet"]), flip_probability=rng.choice([0, 0.5]))
    bits = rng.choice([8, 16])
    stages = [drawn_stage(rng, bits) for _ in range(rng.randint(2, 6))] + [last] * rng.randint(0, 1)
    dp.check(data, dp.Recipe(dp.Decode(bits), *stages), device="cpu").assert_ok()
