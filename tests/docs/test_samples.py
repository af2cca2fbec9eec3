import re

import pytest
from PIL import Image

from folders import ROOT, python, two_ranks


def test_augment_photos(tmp_path):
    python("samples/augment_photos.py", tmp_path)
    assert len(list(tmp_path.glob("*.npy"))) == 15
    assert Image.open(tmp_path / "contact_sheet.png").width > 600


def test_per_sample_statistics():
    found = re.findall(r"mean (\S+), stddev (\S+)", python("samples/per_sample_statistics.py"))
    assert [tuple(map(float, pair)) for pair in found] == [pytest.approx((0, 1), abs=0.03)] * 3


def test_undo_normalization():
    assert python("samples/undo_normalization.py").count(": 0 values changed") == 3


def test_serialize_pipeline():
    assert "same tensor: True" in python("samples/serialize_pipeline.py")


@pytest.mark.parametrize("launch", [python, two_ranks])
def test_train_classifier(launch):
    assert launch("samples/train_classifier.py").splitlines()[-1] == "epoch 3: 21 of 21 right"


@pytest.mark.parametrize(
    ("script", "last_line"),
    [
        ("fine_tune_from_table", "held out: 12 of 12 right"),
        ("segment", r"pixel accuracy (9[5-9]|100)%"),
        ("thirteen_bands", r"\(8, 13, 32, 32\): mean -?0.0, stddev 1.0"),
        ("segment_volumes", r"held-out Dice 0\.9\d"),
        ("classify_tiles", "held out: 8 of 8 right"),
        ("nifti_patches",
         r"\(2, 24, 24, 24\): tissue mean -?0.00, stddev 1.00; background 0"),
    ],
)  # fmt: skip
def test_data_as_people_have_it(script, last_line):
    assert re.fullmatch(last_line, python(f"samples/{script}.py").splitlines()[-1])


@pytest.mark.parametrize("script", ["segment_volumes", "classify_tiles"])
def test_the_manual_has_the_same_program(script):
    program = (ROOT / f"samples/{script}.py").read_text().split('"""\n\n', 1)[1]
    assert f"```py\n{program}```" in (ROOT / "docs/scientific-programs.md").read_text()
