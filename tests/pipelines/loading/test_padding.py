"""No loop gets a NaN from padding, and no evaluation counts it."""

import os

import dali_norm.pipelines as dp
import numpy as np
import pytest
import torch

from folders import encoded, noise, write


@pytest.fixture
def files(tmp_path):
    write(tmp_path, {f"{n}.png": encoded(np.full((8, 8, 3), n, np.uint8)) for n in range(9)})
    write(tmp_path, {f"mask{n}.png": encoded(np.full((8, 8), n, np.uint8)) for n in range(9)})
    return [tmp_path / f"{n}.png" for n in range(9)]


def with_masks(files, **options):
    return dp.Files(files, range(9), masks=[f.with_stem(f"mask{f.stem}") for f in files], **options)


def last_batch(data, recipe=None, batch_size=3, **options):
    recipe = recipe or dp.Recipe(dp.Decode())
    *_, batch = dp.Loader(data, recipe, batch_size=batch_size, rank=1, world_size=2, **options)
    assert batch.padding.tolist() == [False] * (len(batch.padding) - 1) + [True]
    return batch


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize(
    "labels", [np.arange(9.0), noise(9, 2, dtype="f4")], ids=["floats", "rows"]
)
def test_float_labels_train_to_finite_weights(files, labels, shuffle, device):
    batch = last_batch(dp.Files(files, labels), shuffle=shuffle, device=device).to("cpu")
    assert batch.labels.tolist() == labels[batch.rows].tolist()
    model, targets = torch.nn.Linear(192, labels[0].size), batch.labels.reshape(2, -1)
    torch.nn.functional.mse_loss(model(batch.images.flatten(1).float()), targets).backward()
    assert model.weight.grad.isfinite().all()


@pytest.mark.parametrize(
    "options",
    [{}, {"shuffle": False, "weights": [1] * 9}, {"shuffle": False, "batch_size": 2}],
    ids=["shuffled", "weighted", "padding alone"],
)
def test_where_it_keeps_its_label_and_mask(files, options, device):
    batch = last_batch(with_masks(files), device=device, **options)
    numbers = batch.images[:, 0, 0, 0].tolist()
    assert batch.labels.tolist() == batch.masks[:, 0, 0].tolist() == batch.rows.tolist() == numbers


@pytest.mark.parametrize(("fill", "mask"), [(dp.PADDING_LABEL, dp.PADDING_LABEL), (255, 0)])
def test_an_evaluation_ignores_it(files, fill, mask, device):
    batch = last_batch(with_masks(files, mask_fill=fill), shuffle=False, device=device)
    assert batch.labels.tolist() == [7, dp.PADDING_LABEL]
    assert [x.unique().tolist() for x in batch.masks] == [[7], [mask]]


def test_a_mixed_label_stays_zero(files, device):
    recipe = dp.Recipe(dp.Decode(), dp.CutMix())
    batch = last_batch(dp.Files(files, range(9)), recipe, device=device)
    assert batch.labels.sum(1).tolist() == pytest.approx([1, 0])


@pytest.mark.parametrize("batch_size", [1, 9])
def test_a_failed_file_takes_all_of_its_stand_in_s_fields(files, batch_size, device):
    loader = dp.Loader(
        with_masks(files),
        dp.Recipe(dp.Decode()),
        batch_size=batch_size,
        on_error="pad",
        device=device,
    )
    os.remove(files[4])
    with pytest.warns(UserWarning, match=r"4\.png"):
        batches = list(loader)
    assert sum(int(batch.padding.sum()) for batch in batches) == 1
    for batch in batches:
        numbers = batch.images[:, 0, 0, 0].tolist()
        assert batch.labels.tolist() == batch.masks[:, 0, 0].tolist() == numbers
        assert batch.rows.tolist() == batch.indices.tolist() == numbers
