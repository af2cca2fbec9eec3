"""Files that Pillow and tifffile write from known pixels, whole and damaged.

DALI_NORM_FILES sets how many are drawn. Each follows from its number alone.
"""

import functools
import io
import os
import random
from dataclasses import dataclass

import dali_norm.pipelines as dp
import numpy as np
import pytest
from PIL import Image, ImageOps

from folders import assert_same, decoded, encoded, noise, reasons, tiff, write

FILES_PER_FOLDER = 100
FOLDERS = range(int(os.environ.get("DALI_NORM_FILES", 600)) // FILES_PER_FOLDER)
MODES = {
    "PNG": ["1", "L", "LA", "P", "RGB", "RGBA", "I;16"],
    "BMP": ["1", "L", "P", "RGB"],
    "PPM": ["1", "L", "RGB", "I;16"],
    "TIFF": ["1", "L", "LA", "P", "RGB", "RGBA", "I;16", "CMYK"],
    "WEBP": ["RGB", "RGBA"],
    "JPEG2000": ["L", "LA", "RGB", "RGBA", "I;16"],
    "GIF": ["P"],
    "JPEG": ["L", "RGB", "RGB", "CMYK"],
}
# From how an image is stored to how it is seen, by EXIF orientation.
TURNS = [
    None, lambda x: x, np.fliplr, lambda x: np.rot90(x, 2), np.flipud, lambda x: x.swapaxes(0, 1),
    lambda x: np.rot90(x, -1), lambda x: np.rot90(x, 2).swapaxes(0, 1), np.rot90,
]  # fmt: skip


@dataclass
class Case:
    content: bytes
    rgb: np.ndarray | None  # None if it must be skipped for its bands
    bands: np.ndarray | None = None
    is_jpeg: bool = False


def rgb_of(pixels):
    return pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., [0, 0, 0]]


def by_pillow(rng, sides, seed):
    format = rng.choice([*MODES, "JPEG", "PNG"])
    mode = rng.choice(MODES[format])
    pixels = noise(
        *sides, Image.getmodebands(mode), dtype="u2" if mode == "I;16" else "u1", seed=seed
    )
    image = Image.frombytes(mode, sides[::-1], pixels.tobytes())
    if mode == "P":
        image.putpalette(noise(256, 3, seed=seed).tobytes())
    options = {
        "PNG": {"compress_level": rng.randrange(10)},
        "TIFF": {"compression": rng.choice([None, "tiff_lzw", "packbits", "tiff_adobe_deflate"])},
        "WEBP": {"lossless": True, "exact": True},
        "JPEG2000": {"no_jp2": rng.random() < 0.5},
        "JPEG": {
            "quality": rng.randint(5, 100), "subsampling": rng.randrange(3),
            "progressive": rng.random() < 0.3, "restart_marker_blocks": rng.choice([0, 0, 3]),
        },
    }.get(format, {})  # fmt: skip
    exif = Image.Exif()
    exif[274] = (
        rng.choice([1, rng.randint(1, 8)]) if format in ("PNG", "TIFF", "WEBP", "JPEG") else 1
    )
    if exif[274] > 1:
        options["exif"] = exif
    content = encoded(image, format, **options)
    if format == "JPEG":
        return Case(
            content,
            np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB")),
            is_jpeg=True,
        )
    is_direct = mode not in ("1", "P", "CMYK")
    rgb, turn = rgb_of(pixels) if is_direct else np.array(image.convert("RGB")), TURNS[exif[274]]
    # WebP leaves out an alpha that is all opaque.
    return Case(content, turn(rgb), turn(pixels) if is_direct and format != "WEBP" else None)


@functools.cache
def can_write(codec):
    try:
        tiff(noise(2, 2), compression=codec)
    except (ImportError, KeyError):  # without imagecodecs
        return False
    return True


def by_tifffile(rng, sides, seed):
    dtype = rng.choice(["u1", "u1", "u2", "u2", "i1", "i2", "u4", "i4", "f2", "f4"])
    photometric = rng.choice(["rgb", "minisblack", "miniswhite"])
    extras = rng.choice(
        [[], [], ["unassalpha"], ["unspecified"], ["unspecified"] * rng.randint(2, 12)]
    )
    pixels = noise(*sides, (3 if photometric == "rgb" else 1) + len(extras), dtype=dtype, seed=seed)
    planes = rng.choice(["contig", "separate"]) if pixels.shape[2] > 1 else None
    codecs = list(filter(can_write, ("zlib", "lzma", "lzw", "zstd", "packbits")))
    compression, orientation = rng.choice([None, *codecs]), rng.choice([1, rng.randint(1, 8)])
    content = tiff(
        {"contig": pixels, "separate": np.moveaxis(pixels, 2, 0), None: pixels[..., 0]}[planes],
        photometric=photometric,
        planarconfig=planes,
        extrasamples=extras,
        compression=compression,
        predictor=compression in ("zlib", "lzw") and dtype[0] != "f" and rng.random() < 0.5,
        byteorder=rng.choice("<>"),
        bigtiff=rng.random() < 0.2,
        extratags=[(274, "H", 1, orientation, True)],
        metadata=rng.choice([None, {}]),
        **rng.choice([{}, {"tile": (16, 32)}, {"rowsperstrip": rng.randint(1, 9)}]),
    )
    pixels = TURNS[orientation](pixels)
    if dtype not in ("u1", "u2") or "unspecified" in extras:
        return Case(content, None, pixels)
    return Case(content, rgb_of(~pixels if photometric == "miniswhite" else pixels), pixels)


def draw(number):
    rng = random.Random(number)
    sides = tuple(rng.choice([1, 2, 3, 16, *(rng.randint(4, 70) for _ in range(8))]) for _ in "HW")
    return rng.choice([by_pillow, by_pillow, by_tifffile])(rng, sides, number)


def damaged(content, number):
    rng, data = random.Random(f"damage {number}"), bytearray(content)
    # Half of the time near the start, where the headers are.
    place = rng.randrange(rng.choice([len(data), min(len(data), 200)]))
    count = rng.choice([1, 1, 4, 50])
    span, new = rng.choice([
        (slice(place, None), b""), (slice(place, place + count), b""),
        (slice(place, place), rng.randbytes(count)),
        (slice(place, place + count), rng.randbytes(count)),
        (slice(place, place + count), bytes(count)), (slice(place, place + count), b"\xff" * count),
    ])  # fmt: skip
    data[span] = new
    return bytes(data)


def cases_of(folder):
    numbers = range(folder * FILES_PER_FOLDER, (folder + 1) * FILES_PER_FOLDER)
    return {number: draw(number) for number in numbers}


def at_depth(pixels, dtype):
    return pixels.astype(dtype) * 257 if pixels.dtype != dtype else pixels


@pytest.mark.parametrize("folder", FOLDERS)
def test_whole_files_give_their_pixels_beside_damaged_ones(tmp_path, folder, device):
    cases = cases_of(folder)
    write(tmp_path, {f"{n}.png": case.content for n, case in cases.items()})
    write(tmp_path, {f"{n} damaged.png": damaged(case.content, n) for n, case in cases.items()})
    source = dp.Folder(tmp_path, max_pixels=10**6, strict=False)
    found, skipped = decoded(source, device), reasons(source)
    assert len(found) + len(skipped) == 2 * len(cases) and all(skipped.values())
    for number, case in cases.items():
        name = f"{number}.png"
        if case.rgb is None:
            assert 'kind="bands"' in skipped[name], name
            continue
        assert name in found, skipped[name]
        expected = at_depth(case.rgb, found[name].dtype)
        levels = 4 * (case.is_jpeg and device == "gpu") * (np.iinfo(expected.dtype).max // 255)
        assert found[name].shape == expected.shape, name
        assert np.abs(found[name].astype(int) - expected).max() <= levels, name


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_damaged_file_that_is_kept_decodes_as_the_reference_does(tmp_path, folder):
    write(tmp_path, {f"{n}.png": damaged(case.content, n) for n, case in cases_of(folder).items()})
    dp.check(
        dp.Folder(tmp_path, max_pixels=10**6, strict=False), dp.Recipe(dp.Decode()), device="cpu"
    ).assert_ok()


@pytest.mark.parametrize("folder", FOLDERS)
def test_bands_are_the_file_s_own(tmp_path, folder):
    alike = {}
    for number, case in cases_of(folder).items():
        if case.bands is not None:
            alike.setdefault((case.bands.dtype, case.bands.shape[2]), {})[f"{number}.png"] = case
    for cases in alike.values():
        write(tmp_path, {name: case.content for name, case in cases.items()})
        for name, values in decoded(
            dp.Files(cases, root=tmp_path, kind="bands", strict=True), "cpu"
        ).items():
            assert_same(values, cases[name].bands)
