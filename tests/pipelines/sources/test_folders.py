import json
import os

import dali_norm.pipelines as dp
import numpy as np
import pytest
from PIL import Image
from torchvision import datasets

from dali_norm import reference
from folders import assert_refused, cli, deep_png, encoded, names, photo, png, reasons, write

GOOD = encoded(photo(), "JPEG")
DECODE = dp.Recipe(dp.Decode())


def oriented(format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return encoded(photo(), format, exif=exif)


@pytest.fixture
def damaged(tmp_path):
    files = {
        "a/1.jpg": GOOD, "a/2.jpg": b"", "a/3.jpg": b"not a photo",
        "b/4.jpg": GOOD[: len(GOOD) * 3 // 4], "b/5.jpg": GOOD,
    }  # fmt: skip
    return write(tmp_path, files)


def test_bad_files_are_skipped_with_reasons(damaged):
    folder = dp.Folder(damaged, strict=False)
    assert (names(folder), folder.labels) == (["a/1.jpg", "b/5.jpg"], [0, 1])
    found = reasons(folder)
    assert list(found) == ["a/2.jpg", "a/3.jpg", "b/4.jpg"]
    assert "empty" in found["a/2.jpg"] and "not an image" in found["a/3.jpg"]
    assert "truncated" in found["b/4.jpg"]


@pytest.mark.parametrize("command", ["check", "stats"])
def test_commands_list_them_or_refuse_them(damaged, command):
    result = cli(command, damaged, "--json")
    assert result.exit_code == 0
    assert [sorted(file) for file in json.loads(result.stdout)["skipped"]] == [
        ["path", "reason"]
    ] * 3
    assert result.stderr.count("Skipped ") == 3
    assert_refused(
        cli(command, damaged, "--strict"), "3 files are unusable", "2.jpg (empty file; replace"
    )


def test_a_path_warns_of_what_it_skips(damaged):
    (damaged / "a" / "3.jpg").unlink()
    with pytest.warns(UserWarning, match=r"2 files are unusable.*2\.jpg"):
        assert len(list(DECODE.run(damaged))) == 2


def test_the_scan_can_be_turned_off(damaged):
    assert len(dp.Folder(damaged, scan=False)) == 5
    assert_refused(cli("check", damaged, "--no-scan"), "2.jpg is unusable (empty file)")


def test_only_what_cannot_be_read_is_skipped(tmp_path):
    bitmap = encoded(photo(), "BMP")
    bad = {
        "half.bmp": bitmap[: len(bitmap) // 2],
        "half.png": encoded(photo())[:900],
        "float.tif": encoded(photo().convert("F"), "TIFF"),
    }
    good = {
        "12_bits.pgm": b"P5 2 1 4095\n\x01\x00\x02\x00",
        "a.gif": encoded(photo(), "GIF"),
        "bilevel.tif": encoded(photo().convert("1"), "TIFF"),
        "gif.jpg": encoded(photo(), "GIF"),
        "grey_alpha.tif": encoded(photo().convert("LA"), "TIFF"),
        "z.jpg": GOOD,
    }
    write(tmp_path, bad | good)
    (tmp_path / "link.jpg").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.jpg")
    folder = dp.Folder(tmp_path, strict=False)
    assert names(folder) == list(good)
    assert set(reasons(folder)) == {*bad, "link.jpg", "pipe.jpg"}
    dp.check(folder, DECODE).assert_ok()


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    write(tmp_path, {"huge.png": png(side, side, 8, 0, [b"\0"]), "good.jpg": GOOD})
    assert "over the limit of 100,000,000 pixels" in reasons(dp.Folder(tmp_path))["huge.png"]
    assert_refused(cli("check", tmp_path / "good.jpg", "--max-pixels", 1000), "limit of 1,000")


def test_clutter_leaves_the_labels_alone(tmp_path):
    files = {
        ".ipynb_checkpoints/a.jpg": GOOD, "__MACOSX/cat/a.jpg": GOOD, ".DS_Store": b"x",
        "cat/._a.jpg": b"x", "cat/a.jpg": GOOD, "cat/notes.txt": b"x", "cover.jpg": GOOD,
        "dog/deep/er/b.JFIF": GOOD, "dog/c d é 猫.JPG": GOOD,
    }  # fmt: skip
    write(tmp_path, files)
    (tmp_path / "dog" / "loop").symlink_to(tmp_path)
    folder = dp.Folder(tmp_path)
    assert folder.classes == ["cat", "dog"]
    assert names(folder) == ["cat/a.jpg", "dog/c d é 猫.JPG", "dog/deep/er/b.JFIF"]
    assert folder.labels == [0, 1, 1]
    assert set(reasons(folder)) == {"cover.jpg", "dog/loop"}
    dp.check(folder).assert_ok()


def test_order_and_labels_are_image_folder_s(tmp_path):
    paths = "b/z.jpg", "b/m/1.jpg", "b/m-x/1.jpg", "b/m/n/1.jpg", "B/1.jpg", "10/1.jpg", "9/1.jpg"
    folder = dp.Folder(write(tmp_path, dict.fromkeys(paths, GOOD)))
    theirs = datasets.ImageFolder(str(tmp_path))
    assert list(zip(folder.files, folder.labels, strict=True)) == theirs.samples
    assert folder.classes == theirs.classes


def test_odd_names_are_read_and_stay_text(tmp_path):
    odd = "[red]x[bold]\x1b[2J\n" + os.fsdecode(b"\xff")
    write(tmp_path / "in", {f"{odd}.jpg": GOOD, f"{odd}.png": b""})
    result = cli("augment", tmp_path / "in", "--out", tmp_path / "out")
    assert result.exit_code == 0, result.output
    assert r"[red]x[bold]\x1b[2J\n\udcff.png: empty file" in result.stderr
    assert (tmp_path / "out" / f"{odd}.jpg.npy").exists()
    assert cli("stats", tmp_path / "in", "--out", tmp_path / "stats.json").exit_code == 0
    assert dp.Statistics.load(tmp_path / "stats.json").skipped[0].path.endswith(f"{odd}.png")


@pytest.mark.parametrize("command", ["check", "stats"])
def test_missing_and_empty_folders_get_one_line(tmp_path, command):
    assert_refused(cli(command, tmp_path / "missing"), "missing does not exist")
    assert_refused(cli(command, tmp_path), "holds no images")
    assert_refused(cli(command, write(tmp_path, {"a.jpg": b""})), "Nothing in", "empty file")


def test_every_kind_of_image_decodes_to_upright_rgb(tmp_path, device):
    translucent = photo()
    translucent.putalpha(photo().convert("L"))
    files = {
        "png.JPEG": encoded(photo()),
        "progressive.jpg": encoded(photo(), "JPEG", progressive=True),
        "trailer.jpg": GOOD + b"added by a phone",
        "a.bmp": encoded(photo(), "BMP"),
        "a.webp": encoded(photo(), "WEBP"),
        "a.ppm": encoded(photo(), "PPM"),
        **{f"{m}.jpg": encoded(photo().convert(m), "JPEG") for m in ("L", "CMYK")},
        **{f"{m}.png": encoded(translucent.convert(m)) for m in ("1", "L", "LA", "P", "RGBA")},
        **{f"exif{n}.jpg": oriented("JPEG", n) for n in range(1, 9)},
    }
    if device == "cpu":
        files |= {"a.tif": encoded(photo(), "TIFF"), "a.jp2": encoded(photo(), "JPEG2000")}
    folder = dp.Folder(write(tmp_path, files), strict=True)
    dp.check(folder, DECODE, device=device).assert_ok()
    shapes = {os.path.basename(path): x.shape for path, x in DECODE.run(folder, device=device)}
    turned = {f"exif{n}.jpg" for n in (5, 6, 7, 8)}
    assert shapes == {name: (48, 36, 3) if name in turned else (36, 48, 3) for name in files}


@pytest.mark.parametrize("recipe", [dp.standardize(), dp.full_depth(), dp.default(None)], ids=repr)
def test_sixteen_bits_are_kept(tmp_path, recipe, device):
    write(tmp_path, {"a.png": encoded(np.array([[1000, 1001]], np.uint16))})
    ((_, output),) = recipe.run(tmp_path, device=device)
    np.testing.assert_allclose(output, [[[-1, 1]]] * 3, atol=1e-5)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_sixteen_bit_colour(tmp_path, channels, device):
    pixels = np.random.default_rng(0).integers(0, 2**16, (37, 301, channels), np.uint16)
    rgb = pixels[..., :3] if channels > 2 else pixels[..., [0, 0, 0]]
    np.testing.assert_array_equal(reference.decode([deep_png(pixels)], bits=16)[0], rgb)
    write(tmp_path, {"a.png": deep_png(pixels)})
    for recipe in dp.validation(32), dp.Recipe(dp.Decode(bits=8)):
        dp.check(tmp_path, recipe, device=device).assert_ok()


def test_one_deep_file_deepens_the_rest(tmp_path, device):
    write(tmp_path, {"a.png": encoded(photo()), "b.png": encoded(np.array([[1000]], np.uint16))})
    (_, shallow), (_, deep) = DECODE.run(tmp_path, device=device)
    np.testing.assert_array_equal(shallow, np.asarray(photo()).astype(np.uint16) * 257)
    assert deep.tolist() == [[[1000] * 3]]
