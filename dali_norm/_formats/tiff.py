"""TIFF, by tifffile. Pillow converts the other colour spaces, and has some more codecs."""

import contextlib
import copy
import functools
import math
import re
from typing import Any, BinaryIO

import numpy as np

from .format import (
    MASK_VIEW,
    OPEN_AXES,
    Format,
    StoredMask,
    UnusableFileError,
    as_rgb,
    known_orientation,
    refuse_unless_numbers,
    refuse_unless_pixels,
    stretched,
    upright,
)
from .packing import Codec, Packing, packing_of
from .picture import Picture
from .tiff_gaps import LERC, absent_blocks, lerc_page, masked_out
from .tiff_pages import full_size_series, refuse_truncation, refusing_damage

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK = 0, 1, 2, 3, 5
_COLOURS = {_WHITE_IS_ZERO: 1, _BLACK_IS_ZERO: 1, _PALETTE: 1, _CMYK: 4}  # the others have 3
_PREMULTIPLIED, _ALPHA = 1, 2
_INTERLEAVED = 1
_JPEG = (6, 7)
_LOSSY = (*_JPEG, 33007, 34892)
_ORIENTATION, _GDAL_NODATA = 274, 42113
_AXES = {"C": "C", "S": "C", "T": "F", "Y": "H", "X": "W"}  # any other is a depth
_UNCOMPRESSED = 1
# LZW, deflate, PackBits and Zstandard too. libtiff gives tifffile's values for them.
_FOR_LIBTIFF = (_UNCOMPRESSED, 5, 8, 32946, 32773, 50000)


class _ByPillow(Picture):
    def __init__(self, file: BinaryIO, page: Any) -> None:
        super().__init__(file)
        self._page = page

    def _why_unknown(self) -> str | None:
        page = self._page
        colours = "CMYK" if page.photometric == _CMYK else getattr(page.photometric, "name", "?")
        alpha = " with alpha" * bool(page.extrasamples)
        return f'it is {page.bitspersample}-bit {colours}{alpha}; kind="bands" reads its channels'

    def _open(self) -> Any:
        image = super()._open()
        image.seek(self._page.treeindex[0])
        if image.tag_v2.offset != self._page.offset:
            raise UnusableFileError("its full-size page is nested in a thumbnail; save it alone")
        # Pillow turns a TIFF upright as it loads, and must not go by XMP.
        image.info.pop("xmp", None)
        return image

    def _stored(self) -> np.ndarray:
        pixels = super()._stored()
        is_cut = pixels.itemsize == 1 and max(self._image.tag_v2.get(258, (1,))) == 16
        return self._with_low_bytes(pixels) if is_cut else pixels


class Tiff(Format):
    signature = re.compile(rb"II[*+]\0|MM\0[*+]")

    @functools.cached_property
    def _tiff(self) -> Any:
        import tifffile

        self.file.seek(0)
        with refusing_damage():
            tiff = tifffile.TiffFile(self.file, name="file.tif", _multifile=False)
        if not tiff.pages:
            raise UnusableFileError("damaged: it has no page")
        return tiff

    @functools.cached_property
    def _parts(self) -> list[Any]:
        return full_size_series(self._tiff)

    @property
    def _page(self) -> Any:
        return self._parts[0].keyframe

    @functools.cached_property
    def _stack(self) -> dict[int, str]:
        """The axes of `_values` that run over pages or slices, by index."""
        return {i: name for i, (name, n) in enumerate(self._axes) if name not in "YXS" and n > 1}

    @functools.cached_property
    def _axes(self) -> list[tuple[str, int]]:
        series = self._parts[0]
        return [("I", len(self._parts)), *zip(series.axes, series.shape, strict=True)]

    @property
    def extents(self) -> tuple[int, ...]:
        stack = [self._axes[axis][1] for axis in self._stack]
        # Each three or four bands cost what a photo of this size does.
        photos = math.ceil(self._page.samplesperpixel / 4)
        return self._page.imagewidth, self._page.imagelength, *stack, *[photos] * (photos > 1)

    @property
    def orientation(self) -> int:
        return known_orientation(self._page.tags.valueof(_ORIENTATION))

    @property
    def _stack_size(self) -> int:
        return math.prod(self._axes[axis][1] for axis in self._stack)

    def _refuse_truncation(self) -> None:
        refuse_truncation(self._tiff, self._parts, self._stack_size)

    @functools.cached_property
    def _stored(self) -> np.ndarray:
        refuse_unless_numbers(self._page.shape, np.dtype(self._page.dtype or "V"))
        if self._page.compression == LERC:
            return self._joined([values for values, _ in self._lerc_pages])
        with refusing_damage():
            parts = [series.asarray(maxworkers=1) for series in self._parts]
        return parts[0][None] if len(parts) == 1 else np.stack(parts)

    @functools.cached_property
    def _pages(self) -> list[Any]:
        return [page for series in self._parts for page in series.pages]

    @functools.cached_property
    def _lerc_pages(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return list(map(lerc_page, self._pages))

    def _joined(self, of_pages: list[np.ndarray]) -> np.ndarray:
        return np.reshape(of_pages, [extent for _, extent in self._axes])

    @property
    def nodata(self) -> float | None:
        with contextlib.suppress(ValueError):
            return float(str(self._page.tags.valueof(_GDAL_NODATA)).replace(",", "."))
        return None

    def missing(self, view: str) -> np.ndarray | None:
        page, masked = self._page, None if self._stack else masked_out(self._tiff, self._page)
        if page.compression == LERC:
            gaps = [own for _, own in self._lerc_pages]
        elif masked is not None or not all(all(own.databytecounts) for own in self._pages):
            gaps = list(map(absent_blocks, self._pages))
        else:
            return None
        as_values = copy.copy(self)
        vars(as_values)["_stored"] = self._joined(gaps if masked is None else [gaps[0] | masked])
        flags = getattr(as_values, view)()
        return flags.view(bool) if flags.any() else None

    def _values(self) -> np.ndarray:
        """Upright, with the stack's axes first and then Y, X and the samples of a pixel."""
        values, names = self._stored, "".join(name for name, _ in self._axes)
        values = np.moveaxis(
            values,
            [names.index(name) for name in "YXS" if name in names],
            range(-2 - ("S" in names), 0),
        )
        rows, columns = self._page.imagelength, self._page.imagewidth
        values = values.reshape(*(self._axes[axis][1] for axis in self._stack), rows, columns, -1)
        turned = upright(np.moveaxis(values, (-3, -2), (0, 1)), self.orientation)
        values = np.moveaxis(turned, (0, 1), (-3, -2))
        return values.astype(np.uint8) if values.dtype == bool else values

    @property
    def _only_pillow_reads(self) -> bool:
        """Whether tifffile lacks the codec of a page whose values Pillow keeps."""
        import tifffile

        page = self._page
        has_codec = page.compression in tifffile.TIFF.DECOMPRESSORS
        is_simple = page.planarconfig == _INTERLEAVED and page.samplesperpixel <= 4
        is_kept = page.bitspersample in (1, 8) or page.photometric != _WHITE_IS_ZERO
        return not has_codec and is_simple and is_kept and not self._stack

    def _refuse_stack(self, allowed: str = "") -> None:
        names = "".join(self._stack.values())
        if names not in ("", allowed):
            remedy = 'channels; kind="bands" reads it'
            if names != "C":
                remedy = 'pages; kind="arrays" reads it, and its stage\'s layout= names the axes'
            raise UnusableFileError(f"a stack of {self._stack_size} {remedy}")

    def _refuse_other_bands(self) -> None:
        page = self._page
        extra = page.samplesperpixel - _COLOURS.get(page.photometric, 3)
        # Old files have alpha beside RGB without saying so.
        marks = page.extrasamples or (_ALPHA,) * (page.photometric == _RGB)
        if extra > 1 or (extra == 1 and tuple(marks) not in [(_ALPHA,), (_PREMULTIPLIED,)]):
            raise UnusableFileError(
                f'{page.samplesperpixel} bands, more than colour and alpha; kind="bands" reads them'
            )

    @property
    def _palette(self) -> np.ndarray:
        colours = self._page.colormap.T
        # The table has 16 bits, but some writers put bytes in it.
        return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)

    def image(self) -> np.ndarray:
        page = self._page
        self._refuse_truncation()
        self._refuse_stack()
        self._refuse_other_bands()
        refuse_unless_pixels(np.dtype(page.dtype or "V"))
        if page.photometric > _PALETTE or page.compression in _JPEG or self._only_pillow_reads:
            return _ByPillow(self.file, page).image()
        values = self._values()
        if page.photometric == _PALETTE:
            return self._palette[values[..., 0]]
        values = stretched(values, 2**page.bitspersample - 1)
        white = np.iinfo(values.dtype).max
        if page.extrasamples == (_PREMULTIPLIED,):
            alpha = values[..., -1:].astype(np.uint32)
            straight = values.astype(np.uint32) * white // np.maximum(alpha, 1) * (alpha > 0)
            values = np.minimum(straight, white).astype(values.dtype)
        return as_rgb(white - values if page.photometric == _WHITE_IS_ZERO else values)

    def bands(self) -> np.ndarray:
        self._refuse_truncation()
        self._refuse_stack(allowed="C")
        if self._only_pillow_reads:
            return _ByPillow(self.file, self._page)._stored()  # noqa: SLF001
        values = self._values()
        return np.moveaxis(values, 0, 2).reshape(*values.shape[1:3], -1) if self._stack else values

    @functools.cached_property
    def _may_be_slices(self) -> bool:
        """tifffile saves any three or four slices as the planes of a colour picture."""
        page, described = self._page, (self._tiff.shaped_metadata or [{"axes": ""}])[0]
        is_planar = page.samplesperpixel > 1 and page.planarconfig != _INTERLEAVED
        return is_planar and page.photometric == _RGB and "axes" not in described

    @functools.cached_property
    def _array_axes(self) -> list[tuple[int, str]]:
        """Those of `_values` in the order of `array`, each with its name."""
        axes = list(enumerate([*self._stack.values(), *"YXS"]))
        *stack, rows, columns, samples = axes
        if self._page.samplesperpixel == 1:
            return [*sorted(stack, key=lambda axis: axis[1] != "C"), rows, columns]
        if self._may_be_slices:
            return [*stack, samples, rows, columns]
        is_picture = not stack and self._page.planarconfig == _INTERLEAVED
        return axes if is_picture else [samples, *stack, rows, columns]

    @property
    def axes(self) -> str:
        if self._may_be_slices:
            return OPEN_AXES
        names = [name for _, name in self._array_axes]
        layout = "".join(_AXES.get(name, "D") for name in names)
        is_declared = any(name in "CSTZ" for name in names) and len(set(layout)) == len(layout)
        return layout if is_declared else ""

    def array(self) -> np.ndarray:
        if not self._stack and self._page.samplesperpixel == 1:
            return self.bands()[..., 0]
        self._refuse_truncation()
        values = self._values() if self._page.samplesperpixel > 1 else self._values()[..., 0]
        return values.transpose([axis for axis, _ in self._array_axes])

    def mask(self) -> StoredMask:
        page = self._page
        is_lossy = page.compression in _LOSSY
        if self._stack and is_lossy:
            raise UnusableFileError("JPEG compression has blurred its ids; save the stack without")
        if self._stack:
            return StoredMask(self.array())
        values = self.image() if page.photometric > _PALETTE else self.bands()
        palette = self._palette if page.photometric == _PALETTE else None
        return StoredMask(values, True, palette, is_lossy)

    def packing(self, view: str) -> Packing | None:
        page, series = self._page, self._parts[0]
        is_simple = page.photometric <= _PALETTE and page.fillorder == page.imagedepth == 1
        if not is_simple or page.compression not in _FOR_LIBTIFF or self._only_pillow_reads:
            return None
        if len(self._parts) > 1 or page.bitspersample != 8 * page.dtype.itemsize:
            return None
        if view == MASK_VIEW:
            mask = self.mask()
            if mask.is_picture and mask.values.shape[2] > 1:
                return None
            values = mask.values[..., 0] if mask.is_picture else mask.values
        else:
            values = getattr(self, view)()
        if series.dataoffset is not None and page.predictor == 1:
            found = packing_of(values, self._stored, Codec.RAW, series.dataoffset)
            return found and found._replace(dtype=page.dtype.newbyteorder(self._tiff.byteorder).str)
        is_first = not self._stack and page.offset == self._tiff.pages[0].offset
        # tifffile and libtiff differ on a missing strip, and on differences of floats.
        is_whole = all(page.databytecounts) and (page.predictor, page.dtype.kind) != (2, "f")
        return packing_of(values, self._stored, Codec.TIFF) if is_first and is_whole else None

    def channels(self) -> int | None:
        if self.axes == OPEN_AXES:
            return None
        return dict(self._axes).get("C", 1) * self._page.samplesperpixel
