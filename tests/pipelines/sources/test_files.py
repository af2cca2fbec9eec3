"""Lists of files, classes, splits and subsets."""

import collections
import warnings

import dali_norm.pipelines as dp
import numpy as np
import pandas
import pytest

from folders import encoded, names, photo, reasons, write

GOOD = encoded(photo(), "JPEG")


@pytest.fixture
def files(tmp_path):
    write(tmp_path, {f"{n}.jpg": GOOD for n in range(4)})
    return [tmp_path / f"{n}.jpg" for n in range(4)]


def test_a_table_s_columns(tmp_path, files):
    table = pandas.DataFrame(
        {"id": ["2.jpg", "gone.jpg", "0.jpg", "1.jpg"], "pet": ["dog", "eel", "cat", "dog"]},
        index=[7, 5, 3, 1],
    )
    for column in table.pet, table.pet.astype("category"):
        data = dp.Files(table.id, column, root=tmp_path, strict=False)
        assert (names(data), data.labels) == (["2.jpg", "0.jpg", "1.jpg"], [1, 0, 1])
        assert (data.classes, data.rows) == (["cat", "dog", "eel"], [0, 2, 3])
        assert reasons(data) == {"gone.jpg": "No such file or directory"}
    rows = pandas.DataFrame({"a": [1, 0, 0, 1], "b": [0, 0, 1, 1]})
    assert dp.Files(files, rows).labels == [[1, 0], [0, 0], [0, 1], [1, 1]]
    with pytest.raises(ValueError, match="in row 1"):
        dp.Files(files, pandas.Series([1, None, 2, 3], dtype="Int64"))


def test_files_go_wherever_a_folder_does(tmp_path, files):
    data = dp.Files(files)
    dp.check(data, "train").assert_ok()
    assert dp.compute_statistics(data) == dp.compute_statistics(tmp_path)
    dp.augment(data, tmp_path / "out")
    assert len(list((tmp_path / "out").rglob("*.jpg.npy"))) == 4


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        ({"labels": [0, 1]}, "`labels` has 2 rows; expected one for each of the 4"),
        ({"labels": ["a", "b", float("nan"), "a"]}, "nan in row 2"),
        ({"labels": [0.5, 1, np.inf, 2]}, "inf in row 2"),
        ({"labels": [0, 1, None, 2]}, "None in row 2"),
        ({"labels": [[1, 2], [1, 2], [1], [1, 2]]}, "in row 2"),
        ({"labels": list("abca"), "classes": ["a", "b"]}, "'c' in row 2"),
        ({"labels": [0, 1, 2, 0], "classes": ["a", "b"]}, "2 in row 2"),
        ({"classes": ["a", "a"]}, "'a' twice"),
        ({"masks": ["a.png"]}, "`masks` has 1 rows"),
        ({"root": "nowhere"}, "not a folder"),
        ({"files": []}, "`files` is empty"),
        ({"files": "a.jpg"}, "expected a sequence of paths"),
        ({"files": ["a.jpg", 3]}, "3 in row 1"),
    ],
)
def test_bad_columns_are_refused(files, arguments, fragment):
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=fragment):
        dp.Files(**{"files": files} | arguments)


def test_a_list_in_place_of_a_path_is_pointed_to_files(files):
    with pytest.raises(TypeError, match="use Files"):
        dp.check(files)


def test_classes_fix_the_labels_of_a_folder_that_lacks_one(tmp_path):
    write(tmp_path, {"cat/a.jpg": GOOD, "eel/a.jpg": GOOD})
    folder = dp.Folder(tmp_path, classes=["eel", "dog", "cat"])
    assert (folder.classes, folder.labels) == (["eel", "dog", "cat"], [2, 0])
    with pytest.raises(ValueError, match="class folder 'eel', which `classes` lacks"):
        dp.Folder(tmp_path, classes=["cat", "dog"])


def test_whole_floats_are_class_numbers(files):
    labels = pandas.Series([2, None, 0, 1, 2]).dropna()
    data = dp.Files(files, labels, classes=["cat", "dog", "eel"])
    assert data.labels == [2, 0, 1, 2]
    (batch,) = dp.Loader(data, dp.train_strong(8))
    assert batch.labels.shape == (4, 3) and batch.labels.sum(1).tolist() == pytest.approx([1] * 4)
    assert not dp.Files(files, labels).classes


def test_numbers_in_text_order_warn_once(tmp_path):
    classes, fragment = ["1", "2", "10"], "key=int"
    write(tmp_path, {f"{name}/a.jpg": GOOD for name in classes})
    with pytest.warns(UserWarning, match=fragment) as warned:
        dp.Folder(tmp_path).split(0.5)
    assert len(warned) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        dp.Folder(tmp_path, classes=classes)
        dp.Files([tmp_path / classes[0] / "a.jpg"] * 3, ["train", "truck", "bus"])


def test_a_split_is_by_class_and_repeats(files):
    labels = [0] * 50 + [1] * 10 + [2] * 39 + [3]
    data = dp.Files(files * 25, labels)
    first, second = data.split(0.2, seed=1)
    assert collections.Counter(second.labels) == {0: 10, 1: 2, 2: 8}
    assert sorted(first.rows + second.rows) == list(range(100)) == data.rows
    assert first.classes == second.classes == data.classes
    assert second.rows == data.split(0.2, seed=1)[1].rows != data.split(0.2)[1].rows
    assert len(dp.Files(files * 25, np.linspace(0, 1, 100)).split(0.2)[1]) == 20
    for fraction in 0, 1, 20, 0.001:
        with pytest.raises(ValueError, match="`fraction`"):
            data.split(fraction)


def test_subsets(files):
    data = dp.Files(files, [5, 6, 7, 8])
    assert data.subset([3, 0, 3]).labels == [8, 5, 8]
    assert data.subset(np.array(data.labels) > 6).subset([-1]).files == [str(files[3])]
    for indices in [4], [], [True], [0.5]:
        with pytest.raises((ValueError, TypeError), match="`indices`"):
            data.subset(indices)


def test_a_subset_has_the_depth_of_its_own_files_and_a_split_that_of_the_whole(tmp_path, files):
    write(tmp_path, {"deep.png": encoded(np.full((36, 48), 1000, np.uint16))})
    data, decode = dp.Folder(tmp_path), dp.Recipe(dp.Decode())
    shallow = data.subset(range(4))
    assert {x.dtype.name for _, x in decode.run(shallow)} == {"uint8"}
    assert dp.compute_statistics(shallow) == dp.compute_statistics(dp.Files(files))
    for part in data.split(0.2):
        assert {x.dtype.name for _, x in decode.run(part)} == {"uint16"}
