"""Mistakes that get one short line, with the cause and the remedy."""

import re

import dali_norm.pipelines as dp
import numpy as np
import pytest
from nvidia.dali import Pipeline, fn

from folders import PHOTOS, assert_refused, cli, encoded, noise, npy, photo, reasons, tiff, write

ROCKET = PHOTOS / "rocket.jpg"
UNIT_SCALE = {"mean": (0.485, 0.456, 0.406), "stddev": (0.229, 0.224, 0.225)}


def run(*stages, data=ROCKET):
    return list(dp.Recipe(*stages).run(data))


def applied(prepare=lambda encoded: encoded, recipe=None, **options):
    with Pipeline(1, 1, None) as pipeline:
        files, _ = fn.readers.file(files=[str(ROCKET)])
        pipeline.set_outputs((recipe or dp.validation(8)).apply(prepare(files), **options))
    try:
        return pipeline.run()
    except RuntimeError as error:  # in a pipeline of the user's, DALI wraps the message
        raise ValueError(re.search("<<(.*?)>>", str(error))[1]) from error


def pretrained_of_a_transform():
    from torchvision import transforms

    return dp.pretrained(transforms.Compose([transforms.Resize(8)]))


MISTAKES = {
    "`device` is 'mixed'; expected 'cpu' or 'gpu'": lambda: applied(device="mixed"),
    "`device` is 'cuda'; expected 'cpu' or 'gpu'": lambda: applied(device="cuda"),
    "`device` is 'banana'; expected 'cpu' or 'gpu'": lambda: applied(device="banana"),
    "`backend` is 'cuda'; expected one of": lambda: applied(backend="cuda"),
    "given decoded data; expected the bytes": lambda: applied(fn.decoders.image),
    "is given decoded data": lambda: applied(
        lambda x: fn.resize(fn.decoders.image(x), size=[9, 9])
    ),
    "stored_dtype=": lambda: applied(recipe=dp.volumes()),
    r"expected Grayscale\(3\)": lambda: dp.RandomApply(dp.Grayscale(), 0.2),
    r"Grayscale\(3\), which": lambda: dp.RandomChoice(dp.Grayscale(), dp.RandomFlip()),
    r"3 channels, but the images have 1.*Grayscale\(3\)": lambda: run(
        dp.Decode(), dp.Grayscale(), dp.Normalize("imagenet")
    ),
    r"uint8 on the 0-255 scale.*statistics='imagenet'": lambda: run(
        dp.Decode(), dp.Normalize(**UNIT_SCALE)
    ),
    r"uint16 on the 0-65535 scale": lambda: run(dp.Decode(16), dp.Normalize(**UNIT_SCALE)),
    "in row 0, .* bytes of data; expected the path": lambda: dp.Files([ROCKET.read_bytes()] * 2),
    "`data` is .* bytes of data": lambda: dp.Loader(ROCKET.read_bytes()),
    "has a ndarray in row 0; expected a path": lambda: dp.Files([noise(99, 99, 3)]),
    "`model` is a Compose.*convert": pretrained_of_a_transform,
    "`stddev` has nan": lambda: run(dp.Decode(), dp.Normalize(mean=0, stddev=np.nan)),
    "`gamma` has nan": lambda: run(dp.Decode(), dp.InstanceNorm(gamma=[1, np.nan, 1])),
    "`num_threads` is 10000; expected at most": lambda: dp.Loader(ROCKET, num_threads=10**4),
    "`batch_size` is 10000000000; expected at": lambda: dp.Loader(ROCKET, batch_size=10**10),
    "`seed` is .*; expected at most": lambda: dp.Loader(ROCKET, seed=2**70),
    "`operations` is 4294967297": lambda: dp.RandAugment(2**32 + 1),
    "`size` is 100000; expected at most": lambda: dp.RandomCrop(100_000, pad_if_needed=True),
    "`padding` is 4294967296": lambda: dp.RandomCrop(8, padding=2**32),
    "9223372036854775813 in row 1.*int64": lambda: dp.Files([ROCKET] * 2, [0, 2**63 + 5]),
    "in row 0; expected an integer that": lambda: dp.Files([ROCKET], np.uint64([2**63 + 5])),
    "`labels` has values near 1e.09": lambda: dp.Files([ROCKET] * 2, [1e9, 1e9 + 0.5]),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake(words):
    with pytest.raises((ValueError, TypeError), match=words) as caught:
        MISTAKES[words]()
    assert len(str(caught.value)) < 300 and "\n" not in str(caught.value)


def test_numbers_on_the_unit_scale_where_they_are_meant(tmp_path):
    ((_, y),) = run(dp.Decode(), dp.Normalize(**UNIT_SCALE, unit_scale_warning=False))
    assert y.mean() > 100
    run(dp.Decode(), dp.MinMax(), dp.Normalize(**UNIT_SCALE))
    write(tmp_path, {"a.npy": npy(noise(4, 5, dtype="i2"))})
    with pytest.raises(ValueError, match="seem to be on the 0-1 scale"):
        run(dp.DecodeArray(), dp.Normalize(mean=0.5, stddev=0.5), data=tmp_path)


@pytest.mark.parametrize("command", ["check", "augment"])
def test_a_size_that_would_take_all_the_memory(tmp_path, command):
    out = ["--out", tmp_path / "out"] * (command == "augment")
    assert_refused(cli(command, ROCKET, "--size", 100_000, *out), "at most 100,000,000 pixels")
    assert not any(tmp_path.iterdir())


def cmyk_with_alpha():
    return tiff(noise(8, 8, 5, dtype="u2"), photometric="separated", extrasamples=["unassalpha"])


@pytest.mark.parametrize(
    ("name", "content", "what"),
    [
        ("a.dcm", bytes(128) + b"DICM" + bytes(99), "it is DICOM"),
        ("a.jpg", bytes(128) + b"DICM" + bytes(99), "it is DICOM"),
        ("a.heic", b"\0\0\0\x18ftypheic" + bytes(99), "it is HEIC"),
        ("a.jxl", b"\xff\x0a" + bytes(99), "it is JPEG XL"),
        (
            "a.jpg",
            encoded(photo(), "JPEG").replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c"),
            "it is 12-bit JPEG",
        ),
        ("a.tif", cmyk_with_alpha(), "CMYK with alpha"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_a_whole_file_of_a_kind_that_is_not_read(tmp_path, name, content, what):
    write(tmp_path, {name: content})
    with pytest.raises(ValueError, match=what):
        dp.Folder(tmp_path)
    with pytest.warns(UserWarning, match=what):
        folder = dp.Folder(write(tmp_path, {"good.png": encoded(photo())}))
    assert "damaged" not in reasons(folder)[name]
