"""No sample is left out in silence."""

import warnings

import dali_norm.pipelines as dp
import numpy as np
import pytest

from folders import cli, encoded, noise, npy, photo, tiff, write

GOOD = encoded(photo(), "JPEG")


def with_bad_files(root, good, bad):
    files = {f"{n}.jpg": GOOD for n in range(good)}
    return write(root, files | {f"bad{n}.jpg": GOOD[:300] for n in range(bad)})


@pytest.mark.parametrize(("good", "bad"), [(1, 2), (57, 3)])
def test_a_few_are_skipped_with_one_warning_that_names_them(tmp_path, good, bad):
    with pytest.warns(UserWarning, match=rf"{bad} files are unusable.*bad0\.jpg") as warned:
        data = dp.Folder(with_bad_files(tmp_path, good, bad))
        report = dp.check(data.subset([0]))
    assert len(data) == good and [w.filename for w in warned] == [__file__]
    assert str(report).endswith(f"{bad} unusable files were skipped.")


@pytest.mark.parametrize(("good", "bad"), [(1, 3), (56, 3)])
def test_more_are_refused_unless_not_strict(tmp_path, good, bad):
    with_bad_files(tmp_path, good, bad)
    for use in dp.Folder, dp.Loader, dp.check, dp.compute_statistics:
        with pytest.raises(ValueError, match=f"Only {good} of .*3 like .*damaged.*strict=False"):
            use(tmp_path)
    with pytest.warns(UserWarning, match="3 files are unusable"):
        assert len(dp.Folder(tmp_path, strict=False)) == good


def test_the_command_line_lists_them_all_and_goes_on(tmp_path):
    result = cli("check", with_bad_files(tmp_path, 1, 8))
    assert (result.exit_code, result.stderr.count("Skipped ")) == (0, 8)
    assert "8 unusable files were skipped" in " ".join(result.stdout.split())


def test_a_table_with_the_wrong_extension(tmp_path):
    write(tmp_path, {f"{n}.jpg": GOOD for n in range(9)})
    with pytest.raises(ValueError, match=r"1 of 9 .*8 like .*there is '1\.jpg', so correct its"):
        dp.Files(["0.jpg", *(f"{n}.png" for n in range(1, 9))], root=tmp_path)


def test_a_table_with_backslashes(tmp_path):
    files = [f"{name}/{n}.jpg" for name, count in (("cat", 2), ("dog", 4)) for n in range(count)]
    write(tmp_path, dict.fromkeys(files, GOOD))
    listed = [file.replace("dog/", "dog\\") for file in files]
    with pytest.raises(ValueError, match=r"class 'dog'.*replace its backslashes"):
        dp.Files(listed, [file[:3] for file in files], root=tmp_path)


def test_a_class_of_one_bad_file_is_not_lost(tmp_path):
    write(tmp_path, {f"cat/{n}.jpg": GOOD for n in range(50)} | {"dog/0.jpg": b""})
    with pytest.raises(ValueError, match="Nothing would be left of the class 'dog'"):
        dp.Folder(tmp_path)


def test_rows_point_into_the_list_as_it_was_given(tmp_path):
    files = {f"{n}.png": encoded(np.full((4, 4), n, np.uint8)) for n in range(8)}
    write(tmp_path, files | {"1.png": b"damaged"})
    with pytest.warns(UserWarning, match=r"1\.png"):
        data = dp.Files(list(files), root=tmp_path)
    for part in data, *data.split(0.3), data.subset([5, 0]):
        batches = list(dp.Loader(part, dp.Recipe(dp.Decode()), batch_size=3))
        rows = [row for batch in batches for row in batch.rows.tolist()]
        assert rows == [value for b in batches for value in b.images[:, 0, 0, 0].tolist()]
        assert sorted(rows) == sorted(part.rows)


@pytest.mark.parametrize(
    ("classes", "remedy"),
    [
        (["train", "val"], "path of one of them"),
        (["Training", "Testing", "docs"], "path of one of them"),
        (["train2017", "val2017"], "path of one of them"),
        (["train"], "path of one of them"),
        (["images", "masks"], "masks="),
        (["train_images", "train_labels"], "masks="),
    ],
)
def test_folders_that_are_no_classes_are_refused(tmp_path, classes, remedy):
    write(tmp_path, {f"{name}/a.jpg": GOOD for name in classes})
    with pytest.raises(ValueError, match=f"{remedy}.*name them in classes="):
        dp.Folder(tmp_path)
    assert dp.Folder(tmp_path, classes=classes).classes == classes


@pytest.mark.parametrize("classes", [["bus", "train", "truck"], ["mask", "no_mask"]])
def test_classes_that_only_share_a_word_with_those(tmp_path, classes):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert len(dp.Folder(write(tmp_path, {f"{c}/a.jpg": GOOD for c in classes}))) > 1


@pytest.mark.parametrize("dtype", ["f8", "i8", "i4", "u4"])
@pytest.mark.parametrize(("name", "kind"), [("x.npy", "arrays"), ("x.tif", "bands")])
def test_values_that_float32_would_flatten_are_refused(tmp_path, dtype, name, kind):
    save = npy if kind == "arrays" else tiff
    values = (1e9 + noise(20, 30) / 16).astype(dtype)
    write(tmp_path, {name: save(values), f"plain{name}": save(noise(20, 30, dtype="f4"))})
    with pytest.raises(ValueError, match=rf"{name}.*lose their detail.*subtract their offset"):
        dp.Folder(tmp_path, kind=kind)
    write(tmp_path, {name: save(values - 10**9)})
    assert len(dp.Folder(tmp_path, kind=kind)) == 2
