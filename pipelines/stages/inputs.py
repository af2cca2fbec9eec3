"""Stages that turn file names into tensors."""

import io
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
from nvidia.dali import Pipeline, fn, types
from nvidia.dali.data_node import DataNode

from dali_norm._arguments import flag, number
from dali_norm._formats import Format, UnusableFileError, open_format
from dali_norm._formats.format import rescaled
from dali_norm._formats.jpeg import Jpeg
from dali_norm.backends.library import has_plugin

from ..sources.kinds import ARRAYS, BANDS, IMAGES, Kind
from .gpu_decoding import JPEG_LEVELS, chroma_allowance, decoded_on_gpu
from .refusals import with_parsable_headers
from .stage import MASK, DataSpec, ExactStage, Samples, Stage, Tolerances

_FEW_THREADS = 4  # that read from the page cache


def _opened(encoded: np.ndarray) -> Format:
    return open_format(io.BytesIO(encoded.tobytes()))


def _decodes_on_gpu(spec: DataSpec) -> bool:
    """The GPU's decoder is slow to start, and leaves PNG to the CPU anyway."""
    return spec.device == "gpu" and (spec.feed is None or spec.feed.has_jpegs)


class Read(ExactStage):
    """File names to their bytes. Every recipe starts with it."""

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        if spec.feed is None:
            return fn.io.file.read(x)
        paths = spec.feed.uncached(x)
        if spec.backend == "plugin" and has_plugin() and spec.feed.has_images:
            few = min(Pipeline.current().num_threads, _FEW_THREADS)
            return fn.plugin.norm_stages.read_files(paths, spec.feed.stamps(), few_threads=few)
        return fn.io.file.read(paths)

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        paths = (Path(os.fsdecode(name.tobytes())) for name in samples)
        return [np.frombuffer(path.read_bytes(), np.uint8) for path in paths]


class Decoding(ExactStage):
    """DALI decodes the plain files of a batch, and the feed's threads have decoded the others."""

    reads: ClassVar[Kind]

    def _by_dali(self, encoded: DataNode, spec: DataSpec) -> DataNode:
        raise NotImplementedError

    def _converted(self, values: np.ndarray, spec: DataSpec) -> np.ndarray:
        """A file's values, in the output's type."""
        dtype = self.output(spec).numpy_dtype
        with np.errstate(all="ignore"):
            converted = values.astype(dtype, copy=False)
        if dtype != np.float32 and not np.array_equal(converted, values, equal_nan=True):
            raise UnusableFileError(f"{values.dtype.name} values, but the others have {dtype}")
        return converted

    def _decoded(self, encoded: np.ndarray, spec: DataSpec) -> np.ndarray:
        values = getattr(_opened(encoded), self.reads.view)()
        return np.require(self._converted(values, spec), requirements=["C", "W"])

    def _by_python(self, encoded: DataNode, spec: DataSpec) -> DataNode:
        values = fn.python_function(
            encoded,
            function=lambda file: self._decoded(file, spec),
            output_layouts=self.output(spec).layout,
        )
        return _on_device(values, spec)

    def _by_feed(self, spec: DataSpec) -> DataNode:
        assert spec.feed is not None
        output = self.output(spec)
        return spec.feed.decoded(lambda x: self._converted(x, spec), output.dtype, output.layout)

    def _with_cached(self, images: DataNode, spec: DataSpec) -> DataNode:
        assert spec.feed is not None
        output = self.output(spec)
        return spec.feed.with_cached(images, output.dtype, output.layout)

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        if spec.feed is None:
            return self._by_python(x, spec) if spec.needs_numpy else self._by_dali(x, spec)
        # Even where all files are plain now, since one may change during the run.
        is_plain = spec.feed.is_plain()
        plain, _ = fn._conditional.split(x, predicate=is_plain)
        _, others = fn._conditional.split(self._by_feed(spec), predicate=is_plain)
        both = self._by_dali(plain, spec), _on_device(others, spec)
        return self._with_cached(fn._conditional.merge(*both, predicate=is_plain), spec)

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        return [self._decoded(encoded, spec) for encoded in samples]

    def for_field(self, field: str, image: DataSpec) -> Stage | None:
        return _DecodeMask(self.output(image).layout) if field == MASK else None


def _on_device(values: DataNode, spec: DataSpec) -> DataNode:
    return values.gpu() if spec.device == "gpu" else values


@dataclass
class Decode(Decoding):
    """Encoded images to upright RGB in HWC.

    `bits` is 8 or 16. By default it is 16 if any of the files is that deep. Files of the other
    depth are scaled. On the GPU, `exact=False` repeats a JPEG's chroma where Pillow interpolates
    it, and `hardware_share` is the part of the JPEGs that goes to the hardware decoder.
    """

    reads = IMAGES
    bits: int | None = None
    exact: bool = field(default=True, kw_only=True)
    hardware_share: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.bits not in (None, 8, 16):
            raise ValueError(f"`bits` is {self.bits!r}; expected 8, 16 or None.")
        self.exact = flag("exact", self.exact)
        share = self.hardware_share
        if share is not None and not 0 <= number("hardware_share", share) <= 1:
            raise ValueError(f"`hardware_share` is {share}; expected 0 to 1.")

    def _bits(self, spec: DataSpec) -> int:
        return self.bits or (16 if spec.stored_dtype == types.UINT16 else 8)

    def output(self, spec: DataSpec) -> DataSpec:
        bits = self._bits(spec)
        dtype = types.UINT8 if bits == 8 else types.UINT16
        return replace(spec, dtype=dtype, layout="HWC", value_range=(0, 2**bits - 1), channels=3)

    def _by_dali(self, encoded: DataNode, spec: DataSpec) -> DataNode:
        dtype = self.output(spec).dtype
        if not _decodes_on_gpu(spec):
            return _on_device(fn.decoders.image(with_parsable_headers(encoded), dtype=dtype), spec)
        return decoded_on_gpu(encoded, dtype, self.exact, self.hardware_share)

    def _converted(self, values: np.ndarray, spec: DataSpec) -> np.ndarray:
        dtype = self.output(spec).numpy_dtype
        if self.bits is None and values.itemsize > dtype.itemsize:
            raise UnusableFileError("16 bits, but the others have 8; Decode(bits=16) reads both")
        return rescaled(values, np.iinfo(values.dtype).max, dtype)

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        pairs = zip(samples, expected, strict=True)
        return [self._allowed(_opened(encoded), image, spec) for encoded, image in pairs]

    def _allowed(self, file: Format, image: np.ndarray, spec: DataSpec) -> int | np.ndarray:
        form, bits = file.plain_form(), self._bits(spec)
        if form and spec.device == "gpu" and isinstance(file, Jpeg):
            rounding = JPEG_LEVELS * (1 if bits == 8 else 257)
            return rounding if self.exact else rounding + chroma_allowance(image)
        # DALI rounds differently when it cuts 16 bits to 8.
        return int(form == ("uint16", 3) and bits == 8)


@dataclass
class DecodeBands(Decoding):
    """Pictures to their own channels, type and values, in HWC.

    Example:
        ``Recipe(DecodeBands(), Normalize(axis_names="HW", output_layout="CHW"))``
    """

    reads = BANDS

    def output(self, spec: DataSpec) -> DataSpec:
        ranges = {types.UINT8: (0, 255), types.UINT16: (0, 65535)}
        value_range = ranges.get(spec.stored_dtype)
        return replace(spec, dtype=spec.stored_dtype, layout="HWC", value_range=value_range)

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        if spec.feed is None:
            return self._by_python(x, spec)
        return self._with_cached(_on_device(self._by_feed(spec), spec), spec)


@dataclass
class DecodeArray(Decoding):
    """.npy, NIfTI and TIFF stacks to tensors. By default `layout` is HW, DHW or CDHW, by rank."""

    reads = ARRAYS
    layout: str | None = None

    def output(self, spec: DataSpec) -> DataSpec:
        layout = self.layout or "CDHW"[-spec.stored_rank :]
        if len(layout) != spec.stored_rank:
            raise ValueError(
                f"The arrays have rank {spec.stored_rank}, but `layout` is {layout!r}; expected "
                "one letter for each axis."
            )
        return replace(spec, dtype=spec.stored_dtype, layout=layout, value_range=None)

    def _by_dali(self, encoded: DataNode, spec: DataSpec) -> DataNode:
        output = self.output(spec)
        arrays = fn.decoders.numpy(encoded, dtype=output.dtype)
        return _on_device(fn.reshape(arrays, layout=output.layout), spec)


@dataclass
class _DecodeMask(ExactStage):
    """A sample's index to its mask's ids."""

    image_layout: str

    def output(self, spec: DataSpec) -> DataSpec:
        has_all_axes = spec.stored_rank == len(self.image_layout)
        layout = self.image_layout if has_all_axes else self.image_layout.replace("C", "")
        if len(layout) != spec.stored_rank:
            raise ValueError(
                f"The masks have {spec.stored_rank} axes, but the data has layout "
                f"{self.image_layout!r}; expected the same axes, with or without C."
            )
        return replace(spec, dtype=types.INT32, layout=layout)

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        assert spec.feed is not None
        return spec.feed.masks(self.output(spec).layout, self.image_layout)

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        assert spec.feed is not None
        return [spec.feed.read_mask(int(index)) for index in samples]
