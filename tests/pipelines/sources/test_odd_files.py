"""Valid files that DALI's decoder refuses, misreads or crashes on."""

import io
import json
import struct
import warnings

import dali_norm.pipelines as dp
import nibabel
import numpy as np
import pytest
import tifffile
from nvidia.dali import Pipeline
from PIL import Image

import dali_norm as dn
from folders import (
    PHOTOS,
    assert_refused,
    assert_same,
    cli,
    decoded,
    deep_png,
    encoded,
    names,
    noise,
    npy,
    photo,
    python,
    reasons,
    tiff,
    write,
)

COLOUR, DEEP = noise(21, 34, 3), noise(21, 34, 3, dtype=np.uint16)
GREY = noise(21, 34, seed=1)
JPEG = encoded(COLOUR, "JPEG")
JPEG_PIXELS = np.array(Image.open(io.BytesIO(JPEG)))
STRAY_BYTE = JPEG.replace(b"\xff\xdb", b"\0\xff\xdb", 1)
PRIMARIES = np.uint8([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 255]]])


def thrice(grey):
    return grey[..., None].repeat(3, axis=2)


def sixteen_bit_bmp(green_bits):
    """Of PRIMARIES. Five bits of green are the default, and six need bit fields."""
    fields = 31 << 5 + green_bits, 2**green_bits - 1 << 5, 31
    table = struct.pack("<3I", *fields) if green_bits == 6 else b""
    rows = struct.pack("<4H", fields[2], sum(fields), *fields[:2])
    header = struct.pack("<3I2H6I", 40, 2, 2, 1, 16, 3 * bool(table), len(rows), 0, 0, 0, 0)
    start = 14 + len(header) + len(table)
    return struct.pack("<2s3I", b"BM", start + len(rows), 0, start) + header + table + rows


def webp_with_a_jpeg_s_exif():
    exif = Image.Exif()
    exif[274] = 8
    file = encoded(COLOUR, "WEBP", lossless=True, exif=exif)
    chunk = struct.pack("<4sI", b"EXIF", len(exif.tobytes())) + exif.tobytes()
    content = file[8:].rpartition(b"EXIF")[0] + chunk
    return struct.pack("<4sI", b"RIFF", len(content)) + content


def planar(pixels, **options):
    return tiff(np.moveaxis(pixels, 2, 0), photometric="rgb", planarconfig="separate", **options)


ODD = {
    "stray byte.jpg": (STRAY_BYTE, JPEG_PIXELS),
    "xmp.jpg": (
        encoded(COLOUR, "JPEG", xmp=b'<rdf:Description tiff:Orientation="8"/>'),
        JPEG_PIXELS,
    ),
    "broken exif.jpg": (
        encoded(COLOUR, "JPEG", dpi=(96, 96), exif=b"Exif" + bytes(30)),
        JPEG_PIXELS,
    ),
    "planar deep.tif": (planar(DEEP), DEEP),
    "planar alpha.tif": (planar(np.dstack([COLOUR, GREY]), extrasamples=["unassalpha"]), COLOUR),
    "white is zero.tif": (tiff(DEEP[..., 1], photometric="miniswhite"), thrice(~DEEP[..., 1])),
    "lzma.tif": (tiff(COLOUR, compression="lzma"), COLOUR),
    "big.tif": (tiff(COLOUR, bigtiff=True, byteorder=">"), COLOUR),
    "four bits.pgm": (b"P5\n34 21\n15\n" + (GREY % 16).tobytes(), thrice(GREY % 16 * 17)),
    "deep.ppm": (b"P6\n34 21\n65535\n" + DEEP.astype(">u2").tobytes(), DEEP),
    "555.bmp": (sixteen_bit_bmp(5), PRIMARIES),
    "565.bmp": (sixteen_bit_bmp(6), PRIMARIES),
    "turned.webp": (webp_with_a_jpeg_s_exif(), np.rot90(COLOUR)),
    "profile.png": (encoded(COLOUR, icc_profile=bytes(3 << 20)), COLOUR),
    "still.png": (
        encoded(
            GREY,
            save_all=True,
            default_image=True,
            append_images=[Image.fromarray(~GREY), Image.fromarray(GREY // 2)],
        ),
        thrice(GREY),
    ),
    "codestream.j2k": (encoded(GREY, "JPEG2000", no_jp2=True), thrice(GREY)),
}


@pytest.mark.parametrize("scan", [True, False])
@pytest.mark.parametrize("name", ODD)
def test_an_odd_file_gives_its_pixels_beside_a_plain_one(tmp_path, name, scan, device):
    content, pixels = ODD[name]
    plain = DEEP if pixels.dtype == np.uint16 else COLOUR
    write(tmp_path, {"0.png": deep_png(plain) if plain is DEEP else encoded(plain), name: content})
    folder = dp.Folder(tmp_path, strict=True, scan=scan)
    found = decoded(folder, device)
    assert_same(found[name], pixels)
    assert_same(found["0.png"], plain)
    dp.check(folder, dp.train(8), device=device).assert_ok()


def test_dali_still_gets_ordinary_files():
    assert not dp.Folder(PHOTOS).contents.needs_numpy


@pytest.mark.parametrize("scan", ["--scan", "--no-scan"])
def test_a_stray_byte_among_good_jpegs(tmp_path, scan, device):
    write(tmp_path, {f"{n:03}.jpg": STRAY_BYTE if n == 77 else JPEG for n in range(201)})
    for command, count in ("stats", "images"), ("check", "files"):
        result = cli(command, tmp_path, scan, "--json", "--device", device)
        assert (result.exit_code, json.loads(result.stdout)[count]) == (0, 201)
    loader = dp.Loader(dp.Folder(tmp_path, scan=scan == "--scan"), dp.train(8), device=device)
    assert sum(len(labels) for _, labels in loader) == 201


@pytest.mark.parametrize("content", [STRAY_BYTE, ODD["lzma.tif"][0]], ids=["jpeg", "tiff"])
def test_a_file_that_turns_odd_after_the_scan(tmp_path, content, device):
    folder = dp.Folder(write(tmp_path, {f"{n:02}.jpg": JPEG for n in range(40)}))
    write(tmp_path, {"35.jpg": content})
    assert_same(decoded(folder, device)["35.jpg"], JPEG_PIXELS if content is STRAY_BYTE else COLOUR)


def test_jpeg_2000_cut_after_its_header(tmp_path, device):
    whole = encoded(COLOUR, "JPEG2000")
    cuts = {f"{n}.jp2": whole[:n] for n in (whole.index(b"\xff\x90"), 90, len(whole) - 300)}
    folder = dp.Folder(write(tmp_path, {"a.jpg": JPEG, "b.jp2": whole, **cuts}), strict=False)
    assert list(decoded(folder, device)) == ["a.jpg", "b.jp2"]
    assert {name: reason[:7] for name, reason in reasons(folder).items()} == dict.fromkeys(
        cuts, "damaged"
    )


FOUR = noise(21, 34, 4, dtype=np.uint16)
THIRTEEN = noise(21, 34, 13, dtype=np.uint16)
GREY_BANDS = {"photometric": "minisblack", "planarconfig": "contig"}
BANDS = {
    "imagej": (tiff(FOUR.transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"}), FOUR),
    "ome": (
        tiff(FOUR.transpose(2, 0, 1), ome=True, photometric="minisblack", metadata={"axes": "CYX"}),
        FOUR,
    ),
    "infrared": (tiff(FOUR, photometric="rgb", extrasamples=["unspecified"]), FOUR),
    "two": (tiff(FOUR[..., :2], **GREY_BANDS), FOUR[..., :2]),
    "thirteen": (tiff(THIRTEEN, **GREY_BANDS), THIRTEEN),
    "thirteen planar": (
        tiff(THIRTEEN.transpose(2, 0, 1), photometric="minisblack", planarconfig="separate"),
        THIRTEEN,
    ),
    **{
        dtype: (tiff(noise(5, 6, dtype=dtype)), noise(5, 6, 1, dtype=dtype))
        for dtype in ("i1", "i2", "i4", "u4", "f2", "f4")
    },
}


@pytest.mark.parametrize("name", BANDS)
def test_bands_are_all_read_or_the_file_is_skipped_for_them(tmp_path, name, device):
    content, values = BANDS[name]
    write(tmp_path, {"a.tif": content})
    bands = dp.Folder(tmp_path, kind="bands")
    assert_same(decoded(bands, device)["a.tif"], values)
    recipe = dp.Recipe(
        dp.DecodeBands(), dp.RandomCrop(4), dp.RandomFlip(), dp.Normalize(axis_names="HW")
    )
    dp.check(bands, recipe, device=device).assert_ok()
    assert 'kind="bands"' in reasons(dp.Folder(write(tmp_path, {"b.jpg": JPEG})))["a.tif"]


def test_pictures_keep_their_own_bands(tmp_path):
    for mode, bands in ("L", 1), ("LA", 2), ("RGB", 3), ("RGBA", 4):
        write(tmp_path, {f"{mode}/a.png": encoded(photo().convert(mode))})
        found = decoded(dp.Folder(tmp_path / mode, kind="bands"))["a.png"]
        assert_same(found, np.reshape(photo().convert(mode), (36, 48, bands)))
    with pytest.raises(ValueError, match=r"number of bands: .*L/a.png has 1, .*LA/a.png has 2"):
        dp.Folder(tmp_path, kind="bands")


def test_a_stack_is_an_array_and_a_thumbnail_is_no_stack(tmp_path, device):
    stack, with_thumbnail = noise(5, 21, 34, dtype=np.uint16), io.BytesIO()
    with tifffile.TiffWriter(with_thumbnail) as writer:
        writer.write(COLOUR)
        writer.write(COLOUR[::4, ::4], subfiletype=1)
    write(tmp_path, {"stack.tif": tiff(stack), "photo.tif": with_thumbnail.getvalue()})
    images = dp.Folder(tmp_path)
    assert_same(decoded(images, device)["photo.tif"], COLOUR)
    assert 'kind="arrays"' in reasons(images)["stack.tif"]
    for name, expected in ("stack.tif", stack), ("photo.tif", COLOUR):
        assert_same(decoded(dp.Folder(tmp_path / name, kind="arrays"), device)[name], expected)
    assert names(dp.Folder(write(tmp_path, {"a.npy": npy(stack)}), kind="arrays")) == ["a.npy"]


def test_a_hyperstack_has_its_channels_first(tmp_path):
    stack = noise(5, 2, 7, 9, dtype=np.uint16)
    write(tmp_path, {"a.tif": tiff(stack, imagej=True, metadata={"axes": "ZCYX"})})
    assert_same(decoded(dp.Folder(tmp_path, kind="arrays"))["a.tif"], stack.swapaxes(0, 1))


@pytest.mark.parametrize("extension", [".nii", ".nii.gz"])
@pytest.mark.parametrize("shape", [(5, 6, 7), (5, 6, 7, 2)])
@pytest.mark.parametrize("slope", [None, 0.5])
def test_nifti_is_what_nibabel_gives(tmp_path, extension, shape, slope, device):
    volume = nibabel.Nifti1Image(noise(*shape, dtype=np.int16), np.diag([-1, 2, 3, 1]))
    volume.header.set_slope_inter(slope, slope and -1024)
    nibabel.save(volume, tmp_path / f"a{extension}")
    whole = (tmp_path / f"a{extension}").read_bytes()
    folder = dp.Folder(write(tmp_path, {f"cut{extension}": whole[:-30]}), kind="arrays")
    expected = nibabel.load(tmp_path / f"a{extension}").get_fdata()
    expected = np.moveaxis(expected, 3, 0) if len(shape) == 4 else expected
    (found,) = decoded(folder, device).values()
    assert_same(found, expected.astype(np.float32 if slope else np.int16))
    assert reasons(folder)[f"cut{extension}"].startswith("damaged")
    dp.check(folder, "volumes", device=device).assert_ok()


def test_npy_headers_of_other_writers(tmp_path, device):
    values = noise(3, 4, 5, dtype=np.int16)
    header = b"{'shape': (3, 4, 5), 'fortran_order': False, 'descr': '<i2'}".ljust(117) + b"\n"
    second_version = io.BytesIO()
    np.lib.format.write_array(second_version, values, (2, 0))
    files = {
        "keys.npy": b"\x93NUMPY\1\0" + struct.pack("<H", 118) + header + values.tobytes(),
        "plain.npy": npy(values),
        "second.npy": second_version.getvalue(),
    }
    found = decoded(dp.Folder(write(tmp_path, files), kind="arrays"), device)
    assert_same(np.stack([found[name] for name in files]), np.stack([values] * 3))


def test_float64_that_float32_would_flatten_is_refused(tmp_path):
    values = 1e9 + np.random.default_rng(0).normal(size=(4, 5, 6))
    with pytest.raises(ValueError, match=r"a\.npy \(its float64 values lose their detail"):
        dp.Folder(write(tmp_path, {"a.npy": npy(values)}), kind="arrays")
    with Pipeline(1, 1, None), pytest.raises(ValueError, match="float64, and loses detail"):
        dn.normalize(values)
    with warnings.catch_warnings(), Pipeline(1, 1, None):
        warnings.simplefilter("error", UserWarning)
        dp.Folder(write(tmp_path, {"a.npy": npy(values - 1e9)}), kind="arrays")
        dn.normalize(values - 1e9)


def test_with_no_scan_a_deeper_file_is_not_cut(tmp_path, device):
    folder = dp.Folder(
        write(tmp_path, {"a.png": encoded(COLOUR), "b.png": deep_png(DEEP)}), scan=False
    )
    with pytest.raises(ValueError, match=r"b\.png is unusable \(16 bits.*Decode\(bits=16\)"):
        decoded(folder, device)
    assert_same(list(dp.Recipe(dp.Decode(16)).run(folder, device=device))[1][1], DEEP)


def test_with_no_scan_a_wider_array_is_not_cut(tmp_path):
    write(tmp_path, {"a.npy": npy(GREY), "b.npy": npy(DEEP[..., 0])})
    assert_refused(cli("check", tmp_path, "--no-scan", "--pipeline", "volumes"), "b.npy", "uint16")


OUT_OF_MEMORY = """
import functools, resource, subprocess, sys
import dali_norm.pipelines as dp
# A worker can start under this limit, but not decode. This process, with DALI, is already past it.
limit = functools.partial(resource.setrlimit, resource.RLIMIT_AS, (500 << 20, -1))
subprocess.Popen = functools.partial(subprocess.Popen, preexec_fn=limit)
try:
    dp.Folder(sys.argv[1])
except MemoryError as error:
    print(error)
"""


def test_a_lack_of_memory_is_not_the_file_s_fault(tmp_path):
    write(tmp_path, {"a.jpg": JPEG, "large.jpg": encoded(photo(9000, 9000), "JPEG")})
    assert "not enough memory to decode" in python("-c", OUT_OF_MEMORY, tmp_path)
    assert len(dp.Folder(tmp_path, strict=True)) == 2


OUT_OF_HANDLES = """
import os, resource, sys
import dali_norm.pipelines as dp
resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 1, 4096))
try:
    dp.Folder(sys.argv[1])
except OSError as error:
    print(error)
"""


def test_nor_is_a_lack_of_file_handles(tmp_path):
    assert "Too many open files" in python("-c", OUT_OF_HANDLES, write(tmp_path, {"a.jpg": JPEG}))


PEAK_OF_CHECK = """
import re, sys
import dali_norm.pipelines as dp
dp.check(sys.argv[1], sys.argv[2], device="cpu").assert_ok()
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.parametrize("pipeline", ["default", "validation"])
def test_checking_24_megapixels_takes_under_a_gigabyte(tmp_path, pipeline):
    write(tmp_path, {"a.jpg": encoded(photo(6000, 4000), "JPEG")})
    assert int(python("-c", PEAK_OF_CHECK, tmp_path, pipeline)) * 1024 < 1e9
