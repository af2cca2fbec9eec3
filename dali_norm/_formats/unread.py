"""Formats that people keep images in and that we do not read, so that a message can name them."""

import re
from typing import NamedTuple


class _Unread(NamedTuple):
    name: str
    signature: bytes
    extensions: tuple[str, ...]
    remedy: str


_PICTURES = (
    _Unread("DICOM", rb".{128}DICM", (".dcm", ".dicom"), "convert it to NIfTI, .npy or PNG"),
    _Unread("HEIC", rb".{4}ftyp(hei|hev|m[is]f1)", (".heic", ".heif"), "convert it to JPEG or PNG"),
    _Unread("JPEG XL", rb"\xff\x0a|\0\0\0\x0cJXL ", (".jxl",), "convert it to JPEG or PNG"),
    _Unread("OpenEXR", rb"\x76\x2f\x31\x01", (".exr",), "convert it to TIFF"),
)
_ARRAYS = (
    _Unread("NRRD", rb"NRRD000", (".nrrd",), "convert it to NIfTI"),
    _Unread("MetaImage", rb"ObjectType *=", (".mha", ".mhd"), "convert it to NIfTI"),
    _Unread("HDF5", rb"\x89HDF", (), "save its arrays as .npy"),
    _Unread("a zip or .npz archive", rb"PK\x03\x04", (), "unpack it"),
)
UNREAD_PICTURES = tuple(extension for format in _PICTURES for extension in format.extensions)
UNREAD_ARRAYS = tuple(e for format in (_PICTURES[0], *_ARRAYS) for e in format.extensions)


def unread_format(start: bytes) -> str | None:
    """The reason to skip a file that begins so, if it is in one of these formats."""
    for name, signature, _, remedy in (*_PICTURES, *_ARRAYS):
        if re.match(signature, start, re.DOTALL):
            return f"it is {name}, which is not read; {remedy}"
    return None
