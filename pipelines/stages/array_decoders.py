"""Stages that decode files to their own values: bands and arrays, with their no-data and grids."""

import itertools
import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from dali_norm._arguments import flag
from dali_norm._formats import Format, UnusableFileError
from dali_norm._formats.format import as_stored, is_placed
from dali_norm._formats.reading import FileInfo

from ..sources.contents import flattened
from ..sources.kinds import ARRAYS, BANDS
from ..sources.masks import by_affines
from ..terminal import described
from .decoders import Decoding, on_device
from .grids import Grid, grid_of
from .stage import DataSpec, Samples, Tolerances
from .voxels import transposed
from .warps import Warp

NoData = float | Literal["file"] | None


def bands_of(bands: Any) -> list[int] | None:
    listed = np.array(bands, object, ndmin=1)
    are_indices = all(isinstance(n, numbers.Integral) and int(n) >= 0 for n in listed.flat)
    if bands is not None and not (are_indices and listed.ndim == 1 and listed.size):
        raise ValueError(
            f"`bands` is {described(bands)}; expected their numbers, which start at 0."
        )
    return None if bands is None else list(map(int, listed))


def refuse_absent_bands(bands: Sequence[int] | None, channels: int | None) -> None:
    if bands and channels is not None and max(bands) >= channels:
        raise ValueError(
            f"`bands` has {max(bands)}, but the data has {channels} bands; expected numbers from 0 "
            f"to {channels - 1}."
        )


class ValueDecoding(Decoding):
    """Each file is decoded as `stored`. A sample's files are then put together along C."""

    nodata: NoData

    def __post_init__(self) -> None:
        is_number = isinstance(self.nodata, numbers.Real) and not isinstance(self.nodata, bool)
        if not is_number and not (
            isinstance(self.nodata, str | None) and self.nodata in ("file", None)
        ):
            raise ValueError(
                f"`nodata` is {described(self.nodata)}; expected 'file', a number or None."
            )

    @property
    def fixed_nodata(self) -> float | None:
        """What stands in for the files' tags, unless they hold. NaN matches no value."""
        return (
            None
            if self.nodata == "file"
            else math.nan
            if self.nodata is None
            else float(self.nodata)
        )

    def _typed(self, spec: DataSpec, layout: str) -> DataSpec:
        files = spec.encoded
        has_nodata = (
            files.has_tags or files.has_nan if self.nodata == "file" else self.nodata is not None
        )
        dtype = types.FLOAT if has_nodata else files.dtype
        return replace(spec, dtype=dtype, layout=layout, has_nodata=has_nodata, value_range=None)

    def misfit(self, info: FileInfo, spec: DataSpec) -> str | None:
        stored = self.stored(spec)
        if (
            self.nodata == "file"
            and not stored.has_nodata
            and (info.has_nan or info.nodata is not None)
        ):
            return "it has no-data, but the files that the scan saw have none; scan them all"
        is_made_float = self.output(spec).dtype == types.FLOAT != spec.encoded.dtype
        return flattened(info.dtype) if is_made_float and info.loses_detail else None

    def values_of(self, file: Format, spec: DataSpec) -> np.ndarray:
        values, stored = getattr(file, self.reads.view)(), self.stored(spec)
        number = file.nodata if self.nodata == "file" else self.nodata
        with np.errstate(all="ignore"):
            converted = values.astype(stored.numpy_dtype, order="C", copy=stored.has_nodata)
        if stored.has_nodata:
            if number is not None:
                converted[values == as_stored(float(number), values.dtype)] = np.nan
            if (missing := file.missing(self.reads.view)) is not None:
                converted[missing] = np.nan
        elif number is not None:
            raise UnusableFileError("it has no-data, which needs stored_dtype=types.FLOAT")
        elif stored.dtype != types.FLOAT and not np.array_equal(converted, values, equal_nan=True):
            raise UnusableFileError(
                f"{values.dtype.name} values, but the others have {converted.dtype}"
            )
        return converted

    def is_as_stored(self, spec: DataSpec) -> bool:
        """Whether one file's values are the output."""
        return spec.encoded.files_each == 1 and self.stored(spec).layout == self.output(spec).layout

    def assembled(self, parts: Sequence[DataNode], spec: DataSpec) -> DataNode:
        stored, layout = self.stored(spec).layout, self.output(spec).layout
        if len(layout) > len(stored):
            parts = [fn.expand_dims(x, axes=layout.index("C"), new_axis_names="C") for x in parts]
        else:
            parts = [transposed(x, stored, layout) for x in parts]
        return fn.cat(*parts, axis=layout.index("C")) if len(parts) > 1 else parts[0]

    def _decoded(self, files: Sequence[Format], spec: DataSpec) -> np.ndarray:
        stored, layout, parts = self.stored(spec).layout, self.output(spec).layout, Samples()
        for file in files:
            x = self.values_of(file, spec)
            x = by_affines(files[0].affine, file.affine, x.shape).of(x) if parts else x
            x = x[None] if len(layout) > len(stored) else x
            parts.append(x.transpose([stored.rjust(x.ndim, "C").index(axis) for axis in layout]))
        return np.concatenate(parts, layout.index("C")) if len(parts) > 1 else parts[0]


@dataclass(eq=False, repr=False)
class DecodeBands(ValueDecoding):
    """Pictures to their own channels, type and values, in HWC.

    Args:
        bands: Those to keep, in that order, counted from 0.
        nodata: The value that becomes NaN: by default that of a file's GDAL tag. Data with any
            no-data comes as float32. None keeps the stored values.

    Example:
        ``Recipe(DecodeBands(), Normalize(axis_names="HW", output_layout="CHW"))``
    """

    reads = BANDS
    bands: Sequence[int] | None = field(default=None, kw_only=True)
    nodata: NoData = field(default="file", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.bands = bands_of(self.bands)

    def stored(self, spec: DataSpec) -> DataSpec:
        ranges = {types.UINT8: (0, 255), types.UINT16: (0, 65535)}
        return replace(self._typed(spec, "HWC"), value_range=ranges.get(spec.encoded.dtype))

    def output(self, spec: DataSpec) -> DataSpec:
        refuse_absent_bands(self.bands, spec.encoded.channels)
        return self.stored(spec)

    def _dali_decodes(self, spec: DataSpec) -> bool:
        return False

    def is_as_stored(self, spec: DataSpec) -> bool:
        return super().is_as_stored(spec) and self.bands is None

    def assembled(self, parts: Sequence[DataNode], spec: DataSpec) -> DataNode:
        x = super().assembled(parts, spec)
        if self.bands is None:
            return x
        runs = [
            list(run) for _, run in itertools.groupby(enumerate(self.bands), lambda n: n[1] - n[0])
        ]
        pieces = [x[:, :, run[0][1] : run[-1][1] + 1] for run in runs]
        return fn.cat(*pieces, axis=2) if len(pieces) > 1 else pieces[0]

    def _decoded(self, files: Sequence[Format], spec: DataSpec) -> np.ndarray:
        x = super()._decoded(files, spec)
        refuse_absent_bands(self.bands, x.shape[2])
        return x if self.bands is None else x[..., self.bands]


_TURN = Warp("nearest", has_border=True)
_RESAMPLING = Warp("bilinear", has_border=True, to_float=True)


def _in_stored_order(spec: DataSpec) -> DataSpec:
    """An affine's axes are the array's, whatever they are called."""
    names = iter("DHW")
    return replace(spec, layout="".join(a if a == "C" else next(names) for a in spec.layout))


@dataclass(eq=False, repr=False)
class DecodeArray(ValueDecoding):
    """.npy, NIfTI and TIFF files to tensors.

    Args:
        layout: By default what the files declare, or else has C where the masks lack an axis, or
            else is HW, DHW or CDHW, by rank.
        orientation: Such as "RAS": where in the body each axis is to point.
        spacing: The voxels' size to resample to, in the affine's units. It gives float32.
        channel_axis: Gives data of one channel a C of 1.
        nodata: As for `DecodeBands`.

    Example:
        ``Recipe(DecodeArray(orientation="RAS", spacing=(1, 1, 1), channel_axis=True))``
    """

    reads = ARRAYS
    layout: str | None = None
    orientation: str | None = field(default=None, kw_only=True)
    spacing: float | Sequence[float] | None = field(default=None, kw_only=True)
    channel_axis: bool = field(default=False, kw_only=True)
    nodata: NoData = field(default="file", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.channel_axis, layout = flag("channel_axis", self.channel_axis), self.layout
        if layout is not None and not (isinstance(layout, str) and len(set(layout)) == len(layout)):
            raise ValueError(
                f"`layout` is {described(layout)}; expected a letter of its own for each axis."
            )
        codes = self.orientation if isinstance(self.orientation, str) else ""
        if self.orientation is not None and sorted("LRPAIS".find(code) // 2 for code in codes) != [
            0,
            1,
            2,
        ]:
            raise ValueError(
                f"`orientation` is {described(self.orientation)}; expected one each of L or R, "
                "P or A, and I or S, as 'RAS'."
            )
        if self.spacing is not None:
            sizes = np.array(self.spacing, object)
            are_sizes = all(
                isinstance(n, numbers.Real) and 0 < float(n) < math.inf for n in sizes.flat
            )
            if not are_sizes or sizes.shape not in [(), (3,)]:
                raise ValueError(
                    f"`spacing` is {described(self.spacing)}; expected a positive number, or three."
                )
            self.spacing = tuple(map(float, np.broadcast_to(sizes, 3)))

    def _stored_layout(self, spec: DataSpec) -> str:
        rank, axes, given = spec.encoded.rank, spec.encoded.axes, self.layout
        if not given and axes.doubt:
            examples = {3: "'DHW', 'CHW' or 'HWC'", 4: "'CDHW' or 'DHWC'"}.get(
                rank, "a letter for each"
            )
            raise ValueError(
                f"The arrays' axes are not clear: {axes.doubt}. Name them with layout=: {examples}."
            )
        layout = given or axes.layout or "CDHW"[-rank:]
        may_lack_channels = (
            self.channel_axis or spec.encoded.files_each > 1 or True in axes.unit_axes
        )
        if len(layout) == rank + 1 and may_lack_channels and "C" not in axes.layout:
            layout = layout.replace("C", "")
        if len(layout) != rank:
            raise ValueError(
                f"The arrays have rank {rank}, but `layout` is {given or layout!r}; expected "
                "one letter for each axis."
            )
        if axes.is_declared and "C" in axes.layout and "C" in layout:
            others = iter(layout.replace("C", ""))
            return "".join(axis if axis == "C" else next(others) for axis in axes.layout)
        return layout

    def stored(self, spec: DataSpec) -> DataSpec:
        return self._typed(spec, self._stored_layout(spec))

    def output(self, spec: DataSpec) -> DataSpec:
        stored, files = self.stored(spec), spec.encoded
        layout = self.layout or stored.layout
        keeps_unit_axis = files.axes.unit_axes == {True} and not self.layout
        if "C" not in layout and (self.channel_axis or files.files_each > 1 or keeps_unit_axis):
            layout = f"C{layout}"
        if self.regrids and len(layout.replace("C", "")) != 3:
            raise ValueError(
                f"`orientation` and `spacing` are for volumes, but the layout is {layout!r}."
            )
        return replace(stored, layout=layout, dtype=types.FLOAT if self.spacing else stored.dtype)

    @property
    def regrids(self) -> bool:
        return self.orientation is not None or self.spacing is not None

    def is_as_stored(self, spec: DataSpec) -> bool:
        return super().is_as_stored(spec) and not self.regrids

    def grid(self, affine: Any, shape: Sequence[int]) -> Grid:
        """Of a file with that affine, whose last extents are the spatial ones."""
        if affine is None:
            raise UnusableFileError(
                "it does not say where its voxels lie, which `orientation` and `spacing` need; "
                "expected a NIfTI file with an sform or a qform"
            )
        if not is_placed(affine):
            raise UnusableFileError(
                "its affine is singular, so it has no orientation or spacing; correct it"
            )
        grid = grid_of(
            tuple(np.ravel(affine).tolist()), tuple(shape[-3:]), self.orientation, self.spacing
        )
        if math.prod(sides := grid.resampling.sides.tolist()) > ARRAYS.max_pixels:
            raise UnusableFileError(
                f"that `spacing` would make it {' x '.join(map(str, sides))} voxels, over "
                f"{ARRAYS.max_pixels:,}; expected one in its affine's units"
            )
        return grid

    def misfit(self, info: FileInfo, spec: DataSpec) -> str | None:
        try:
            self.regrids and self.grid(info.affine, info.shape)
        except UnusableFileError as error:
            return str(error)
        return super().misfit(info, spec)

    def _warps(self) -> dict[str, Warp]:
        """By the part of a `Grid` that each follows."""
        wanted = ("turn", _TURN, self.orientation), ("resampling", _RESAMPLING, self.spacing)
        return {part: warp for part, warp, option in wanted if option is not None}

    def regridded(
        self, x: DataNode, spec: DataSpec, nodes_of: Callable[[str], Sequence[DataNode]]
    ) -> DataNode:
        """`spec` describes `x`. `nodes_of` gives the matrix and the sides of a part of its grid."""
        own = _in_stored_order(spec)
        x = x if own.layout == spec.layout else fn.reshape(x, layout=own.layout)
        for part, warp in self._warps().items():
            x = warp.applied_to(x, own, *nodes_of(part))
        return x if own.layout == spec.layout else fn.reshape(x, layout=spec.layout)

    def true_regridded(self, x: np.ndarray, spec: DataSpec, grid: Grid) -> np.ndarray:
        for part, warp in self._warps().items():
            matrix, sides = getattr(grid, part)
            x = warp.reference(x, _in_stored_order(spec), matrix, sides.tolist())
        return x

    def _decoded(self, files: Sequence[Format], spec: DataSpec) -> np.ndarray:
        x = super()._decoded(files, spec)
        if not self.regrids:
            return x
        grid = self.grid(files[0].affine, files[0].extents[:3])
        return self.true_regridded(x, self.output(spec), grid)

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        output = self.output(spec)
        return [_RESAMPLING.tolerance(y, output) if self.spacing else 0 for y in expected]

    def _dali_decodes(self, spec: DataSpec) -> bool:
        return (
            super()._dali_decodes(spec)
            and self.is_as_stored(spec)
            and self.nodata in ("file", None)
        )

    def by_dali(self, encoded: DataNode, spec: DataSpec) -> DataNode:
        output = self.output(spec)
        arrays = fn.decoders.numpy(encoded, dtype=output.dtype)
        return on_device(fn.reshape(arrays, layout=output.layout), spec)
