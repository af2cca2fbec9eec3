"""Contact sheets, and the picture of a check."""

import math
import os
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dali_norm.reference import absolute_error

from ..checking.report import Report, StageResult
from ..terminal import printable
from ..writing import whole_file
from .slices import as_dhw, centre_of, is_volume, side_by_side, three_slices, with_mask

_TILE, _MARGIN, _LINE = 224, 10, 18
_INK, _WRONG_INK = "#202020", "#c01010"

Tile = tuple[Image.Image, str]


def _is_spatial(sample: np.ndarray, layout: str) -> bool:
    return "H" in layout and "W" in layout and len(layout) == sample.ndim


def as_hwc(sample: np.ndarray, layout: str) -> np.ndarray:
    """The middle of any other axis. Without H and W, the last two axes or rows of the flat data."""
    if sample.size == 0:
        return np.zeros((1, 1, 1))
    if not _is_spatial(sample, layout):
        side = math.isqrt(sample.size)
        sample = sample if sample.ndim > 1 else np.resize(sample, (side, side))
        layout = "HW".rjust(sample.ndim, "D")
    if "C" not in layout:
        sample, layout = sample[..., None], f"{layout}C"
    picture = np.moveaxis(sample, [layout.index(name) for name in "HWC"], [-3, -2, -1])
    while picture.ndim > 3:
        picture = picture[len(picture) // 2]
    return picture


def as_image(shares: np.ndarray) -> Image.Image:
    """One or three channels of 0 for black to 1 for white. NaN is white."""
    levels = np.rint(255 * np.nan_to_num(shares.clip(0, 1), copy=False, nan=1)).astype(np.uint8)
    return Image.fromarray(levels if levels.shape[2] == 3 else levels[..., 0])


def _span(sample: np.ndarray) -> tuple[float, float]:
    finite = sample[np.isfinite(sample)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0, 1)


def thumbnail(image: Image.Image, panels: int = 1) -> Image.Image:
    scale = _TILE / max(image.width / panels, image.height)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    return image.resize(size, Image.Resampling.BOX)


def _values_tile(sample: np.ndarray, layout: str, span: tuple[float, float]) -> Image.Image:
    """Stretches `span` from black to white."""
    picture, (low, high) = as_hwc(sample, layout), span
    picture = picture if picture.shape[2] == 3 else picture[..., :1]
    return thumbnail(as_image((picture.astype(np.float64) - low) / (high - low or 1)))


def _sheet(tiles: Sequence[Tile], columns: int, wrong_rows: Sequence[int] = ()) -> Image.Image:
    font = ImageFont.load_default(13)
    lines = max(caption.count("\n") + 1 for _, caption in tiles)
    widest = max(_TILE, *(image.width for image, _ in tiles))
    width, height = widest + _MARGIN, _TILE + _MARGIN + lines * _LINE
    rows = math.ceil(len(tiles) / columns)
    sheet = Image.new("RGB", (columns * width + _MARGIN, rows * height + _MARGIN), "white")
    draw = ImageDraw.Draw(sheet)
    for index, (image, caption) in enumerate(tiles):
        row, column = divmod(index, columns)
        left, top = _MARGIN + column * width, _MARGIN + row * height
        for number, line in enumerate(caption.split("\n")):
            while font.getlength(line) > widest:
                line = f"...{line[4:]}"
            ink = _WRONG_INK if row in wrong_rows else _INK
            draw.text((left, top + number * _LINE), line, fill=ink, font=font)
        sheet.paste(image, (left, top + lines * _LINE))
    return sheet


def _label(name: str) -> str:
    # Pillow's built-in font has no glyphs beyond ASCII.
    return printable(name).encode("ascii", "backslashreplace").decode()


def contact_sheet(
    files: Sequence[tuple[str, Sequence[Image.Image]]], captions: Sequence[str]
) -> Image.Image:
    """Each file's name, with thumbnails of its original and then those of the `captions`."""
    tiles = [
        tile
        for name, images in files
        for tile in zip(images, [_label(name), *captions], strict=True)
    ]
    panels = math.ceil(tiles[0][0].width / _TILE)
    in_a_row = max(round(math.sqrt(len(tiles) / panels) / len(files[0][1])), 1)
    return _sheet(tiles, in_a_row * len(files[0][1]))


def _peaks(errors: np.ndarray, layout: str) -> np.ndarray:
    """Shrinks by taking maxima, where a thumbnail would lose a single wrong element."""
    if not _is_spatial(errors, layout) or not errors.size:
        return errors
    step = math.ceil(max(errors.shape[layout.index(name)] for name in "HW") / _TILE)
    for axis, name in enumerate(layout):
        if name in "HW":
            errors = np.maximum.reduceat(errors, np.arange(0, errors.shape[axis], step), axis)
        elif name != "C" or errors.shape[axis] != 3:
            errors = errors.max(axis, keepdims=True)
    return errors


def _sample_tile(sample: np.ndarray, stage: StageResult) -> Image.Image:
    """A volume is cut through a wrong element, or else through its foreground."""
    layout = stage.layout
    if not is_volume(sample, layout):
        return _values_tile(sample, layout, _span(stage.reference))
    mask = None if stage.mask is None else as_dhw(stage.mask, layout.replace("C", ""))
    centre = centre_of(as_dhw(sample, layout).shape, mask)
    channel = tuple(slice(None) if axis in "DHW" else slice(1) for axis in layout)
    if stage.element and not stage.ok:
        at = np.subtract(stage.element, stage.corner or 0)
        centre = [at[layout.index(axis)] for axis in "DHW"]
        channel = tuple(
            slice(None) if a in "DHW" else slice(n, n + 1) for a, n in zip(layout, at, strict=True)
        )
    low, high = _span(stage.reference[channel] if stage.reference.ndim == sample.ndim else sample)
    shares = (three_slices(as_dhw(sample[channel], layout), centre) - low) / (high - low or 1)
    return thumbnail(with_mask(as_image(shares[..., None]), mask, centre), panels=3)


def _errors_tile(errors: np.ndarray, layout: str, white: float) -> Image.Image:
    if not is_volume(errors, layout):
        return _values_tile(_peaks(errors, layout), layout, (0, white))
    others = tuple(axis for axis, name in enumerate(layout) if name not in "DHW")
    volume = as_dhw(errors.max(others, keepdims=True), layout)
    peaks = side_by_side([_peaks(volume.max(axis), "HW") for axis in range(3)], np.nan)
    return thumbnail(as_image(peaks[..., None] / white), panels=3)


def _stage_tiles(stage: StageResult) -> list[Tile]:
    name, output = _label(stage.name), _sample_tile(stage.output, stage)
    if not stage.checked:
        blank = Image.new("RGB", (1, 1), "white")
        why = stage.detail if stage.ok else "its reference fails"
        return [(output, f"{name}: output"), (blank, f"unchecked:\n{why}"), (blank, "")]
    if stage.compared == "by distribution":
        found = f"distance {stage.max_error:.2f}, allowed {stage.tolerance:.2f}"
        return [
            (output, f"{name}: one of ours"),
            (_sample_tile(stage.reference, stage), "one of the transform's"),
            (Image.new("RGB", (1, 1), "white"), f"{'ok' if stage.ok else 'WRONG'}\n{found}"),
        ]
    same_shape = stage.output.shape == stage.reference.shape
    errors = absolute_error(stage.output, stage.reference) if same_shape else np.full(1, np.inf)
    white = max(stage.tolerance, stage.max_error if stage.max_error < math.inf else 0) or 1
    verdict = "ok" if stage.ok else "WRONG"
    return [
        (output, f"{name}: output\n{_label(os.path.basename(stage.file))}"),
        (
            _sample_tile(stage.reference, stage),
            f"reference\n{stage.reference.shape}" + f" from {stage.corner}" * bool(stage.corner),
        ),
        (
            _errors_tile(errors, stage.layout, white),
            f"difference: {verdict}\nwhite is {white:.2g}, allowed {stage.tolerance:.2g}",
        ),
    ]


def format_of(path: str | os.PathLike) -> str:
    name = Image.registered_extensions().get(os.path.splitext(path)[1].lower(), "")
    if name not in Image.SAVE:
        raise ValueError(f"The plot's name is {path}; expected an image's, such as check.png.")
    return name


def plot(report: Report, path: str | os.PathLike) -> None:
    """Draws a row for each stage, on its worst file: output, reference and their difference."""
    # A file's bytes make no picture, so they are drawn only when they are wrong.
    stages = [row for row in report.stages if row.name != "read" or not row.ok] or report.stages
    tiles = [tile for stage in stages for tile in _stage_tiles(stage)]
    wrong_rows = [row for row, stage in enumerate(stages) if not stage.ok]
    with whole_file(path) as draft:
        _sheet(tiles, 3, wrong_rows).save(draft, format_of(path))
