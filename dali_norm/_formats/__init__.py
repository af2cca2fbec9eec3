"""File formats, one class each. They are the reference for decoding, and decode what DALI cannot.

Nothing here imports DALI, so that the scan's workers start quickly.
"""

from typing import BinaryIO

from .format import Format, UnusableFileError
from .jpeg import Jpeg
from .jpeg2000 import Jpeg2000
from .nifti import Nifti
from .npy import Npy
from .picture import Picture
from .png import Png
from .pnm import Pnm
from .tiff import Tiff
from .unread import unread_format

__all__ = ["Format", "UnusableFileError", "open_format"]

_FORMATS = Jpeg, Png, Tiff, Npy, Pnm, Jpeg2000, Nifti
_SIGNATURE_BYTES = 352


def open_format(file: BinaryIO) -> Format:
    """Goes by the content, since names lie. Pillow is left to recognize the rest."""
    start = file.read(_SIGNATURE_BYTES)
    file.seek(0)
    known = next((format for format in _FORMATS if format.signature.match(start)), None)
    if known is None and (reason := unread_format(start)):
        raise UnusableFileError(reason)
    return (known or Picture)(file)
