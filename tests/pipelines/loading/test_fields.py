"""A table's other columns follow their samples."""

import os

import dali_norm.pipelines as dp
import numpy as np
import pandas
import pytest
import torch

from folders import encoded, write

DECODE = dp.Recipe(dp.Decode())


@pytest.fixture
def files(tmp_path):
    write(tmp_path, {f"{n}.png": encoded(np.full((4, 4), n, np.uint8)) for n in range(8)})
    return [tmp_path / f"{n}.png" for n in range(8)]


def test_through_skipping_splits_subsets_shuffling_and_padding(files, device):
    numbers = range(8)
    table = pandas.DataFrame(
        {"caption": [f"photo {n}" for n in numbers], "weight": np.float16(numbers)}, numbers[::-1]
    )
    files[1].write_bytes(b"damaged")
    with pytest.warns(UserWarning, match="1.png"):
        data = dp.Files(files, fields={"caption": table.caption, "weight": table.weight})
    os.remove(files[6])
    for part in data, data.split(0.3)[0], data.subset([5, 0, 0, 3]):
        assert part.fields["caption"] == [f"photo {row}" for row in part.rows]
        options = {"rank": 1, "world_size": 2, "on_error": "pad", "device": device}
        for batch in dp.Loader(part, DECODE, batch_size=2, **options):
            shown = batch.images[:, 0, 0, 0]
            assert batch.fields["caption"] == [f"photo {n}" for n in shown.tolist()]
            assert batch.fields["weight"].equal(shown.half())


@pytest.mark.parametrize(
    ("column", "dtype"),
    [
        ([1, 2**40], torch.int64),
        ([0.1, 2], torch.float64),
        ([True, False], torch.bool),
        (np.array([1, 2], ">i2"), torch.int16),
        ([np.float32(1), np.float32(2)], torch.float32),
        ([[1, 2, 3], [4, 5, 6]], torch.int64),
        (pandas.Series([np.uint8([1, 2]), np.uint8([3, 4])]), torch.uint8),
        (pandas.DataFrame({"a": [0.5, 1], "b": [2.0, 3]}), torch.float64),
        (pandas.Series([3, 4], dtype="Int64"), torch.int64),
        (torch.ones(2, 3, 3, dtype=torch.bfloat16, requires_grad=True), torch.bfloat16),
        (list(torch.eye(2)), torch.float32),
    ],
    ids=lambda value: str(value)[6:] if isinstance(value, torch.dtype) else "",
)
def test_numbers_and_rows_of_one_length_keep_their_type(files, column, dtype):
    (batch,) = dp.Loader(dp.Files(files[:2], fields={"x": column}), DECODE, shuffle=False)
    rows = column.to_numpy() if hasattr(column, "to_numpy") else column
    assert batch.fields["x"].dtype == dtype
    assert batch.fields["x"].tolist() == [x.tolist() if hasattr(x, "tolist") else x for x in rows]


@pytest.mark.parametrize(
    "column",
    [
        ["a", "007"], [b"\0", b""], [[1], [2, 3]], [1, None], [1, "2"], [["a"], ["b"]],
        [{"a": 1}, {}], [-1, 2**63 + 1], [2**70, 1], list(pandas.date_range("2020", periods=2)),
    ],
    ids=lambda column: str(column)[:20],
)  # fmt: skip
def test_anything_else_comes_as_a_list(files, column):
    (batch,) = dp.Loader(dp.Files(files[:2], fields={"x": column}), DECODE, shuffle=False)
    assert batch.fields["x"] == column and isinstance(batch.fields["x"], list)


def test_they_move_with_the_batch_and_may_have_any_name(files):
    (batch,) = dp.Loader(
        dp.Files(files, fields={"label": range(8), "image": list("abcdefgh")}),
        DECODE,
    )
    moved = batch.to("meta", torch.float16)
    assert moved.fields["label"].is_meta and moved.fields["label"].dtype == torch.int64
    assert moved.fields["image"] == batch.fields["image"] and not batch.labels.any()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"x": [1]}, "field 'x' has 1 rows; expected one for each of the 8"),
        ({"x": "abcdefgh"}, "field 'x' is 'abcdefgh'; expected a sequence"),
        ({"x": set(range(8))}, "expected a sequence"),
        ({"x": 3}, "expected a sequence"),
        (["x"], "expected a dict"),
    ],
)
def test_bad_columns(files, fields, words):
    with pytest.raises((TypeError, ValueError), match=words):
        dp.Files(files, fields=fields)


def test_weights_by_name(files):
    data = dp.Files(files, fields={"weight": [0] * 7 + [2], "caption": ["a"] * 8})
    (batch,) = dp.Loader(data.subset([7, 0, 1]), DECODE, weights="weight")
    assert batch.rows.tolist() == [7] * 3
    for name, words in ("wait", "one of 'balanced', 'weight', 'caption'"), ("caption", "a number"):
        with pytest.raises(ValueError, match=words):
            dp.Loader(data, weights=name)


def test_the_loop_gets_what_collate_fn_returns(files):
    failures = [KeyError("once")]

    def collate(batch):
        if batch.rows[0] == 4 and failures:
            raise failures.pop()
        return {"pixel_values": batch.images[:, 0, 0, 0].tolist()}

    batches = iter(
        dp.Loader(dp.Files(files), DECODE, batch_size=4, shuffle=False, collate_fn=collate)
    )
    assert next(batches) == {"pixel_values": [0, 1, 2, 3]}
    with pytest.raises(KeyError):
        next(batches)
    assert list(batches) == [{"pixel_values": [4, 5, 6, 7]}]
