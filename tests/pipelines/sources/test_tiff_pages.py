"""TIFFs of several pages, whole and cut."""

import io
import struct

import dali_norm.pipelines as dp
import numpy as np
import pytest
import tifffile

from folders import assert_same, decoded, noise, reasons, tiff, write

PAGE, STACK = noise(64, 80), noise(6, 64, 80, dtype="u2")


def pages(*arrays, **options):
    with tifffile.TiffWriter(buffer := io.BytesIO()) as writer:
        for values in arrays:
            values, own = values if isinstance(values, tuple) else (values, {})
            writer.write(values, metadata=None, **options, **own)
    return buffer.getvalue()


def reason_for(root, content, kind):
    good = tiff(STACK) if kind == "arrays" else tiff(PAGE)
    with pytest.warns(UserWarning, match=r"bad\.tif"):
        return reasons(dp.Folder(write(root, {"bad.tif": content, "good.tif": good}), kind=kind))[
            "bad.tif"
        ]


@pytest.mark.parametrize("kind", ["images", "bands", "arrays"])
@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
@pytest.mark.parametrize(
    "whole",
    [
        pytest.param(tiff(STACK, ome=True, metadata={"axes": "ZYX"}), id="OME"),
        pytest.param(tiff(STACK, imagej=True), id="ImageJ"),
        pytest.param(tiff(STACK), id="shaped"),
        pytest.param(tiff(STACK, bigtiff=True, compression="zlib"), id="compressed"),
        pytest.param(pages(*STACK), id="page by page"),
    ],
)
def test_a_cut_stack_is_skipped_as_truncated(tmp_path, whole, share, kind):
    assert "truncated" in reason_for(tmp_path, whole[: int(len(whole) * share)], kind)


@pytest.mark.parametrize("kind", ["images", "bands", "arrays"])
@pytest.mark.parametrize("marked", [0, 1])
def test_a_thumbnail_before_the_page(tmp_path, kind, marked):
    write(tmp_path, {"a.tif": pages((PAGE[::4, ::4], {"subfiletype": marked}), PAGE)})
    assert_same(np.atleast_3d(decoded(dp.Folder(tmp_path, kind=kind))["a.tif"])[..., 0], PAGE)


@pytest.mark.parametrize(
    ("arrays", "what"),
    [([PAGE, STACK[0], PAGE, STACK[1], PAGE], "type"), ([PAGE, PAGE[:, 3:], PAGE], "size")],
    ids=["type", "size"],
)
def test_pages_that_form_no_array(tmp_path, arrays, what):
    assert f"its pages differ in {what}" in reason_for(tmp_path, pages(*arrays), "arrays")


@pytest.mark.parametrize("kind", ["images", "bands"])
@pytest.mark.parametrize("compression", ["lzw", "zlib", "packbits"])
def test_a_strip_that_holds_too_few_rows(tmp_path, compression, kind):
    content = bytearray(tiff(PAGE[:32], compression=compression, rowsperstrip=64, metadata=None))
    tags = tifffile.TiffFile(io.BytesIO(content)).pages[0].tags
    for name in "ImageLength", "RowsPerStrip":
        struct.pack_into("<H", content, tags[name].valueoffset, 64)
    assert "damaged" in reason_for(tmp_path, bytes(content), kind)
