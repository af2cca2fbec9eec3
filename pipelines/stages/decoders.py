"""Stages that turn file names into tensors. On a data set, the input step does their work."""

import io
import os
from collections.abc import Sequence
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
from dali_norm._formats.reading import FileInfo
from dali_norm.backends.library import has_plugin

from ..sources.kinds import IMAGES, Kind
from .gpu_decoding import JPEG_LEVELS, chroma_allowance, decoded_on_gpu
from .refusals import with_parsable_headers
from .stage import DataSpec, ExactStage, Samples, Tolerances


def opened_bytes(encoded: np.ndarray) -> Format:
    return open_format(io.BytesIO(encoded.tobytes()))


def on_device(values: DataNode, spec: DataSpec) -> DataNode:
    return values.gpu() if spec.device == "gpu" else values


class Read(ExactStage):
    """File names to their bytes. Every recipe starts with it."""

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        if not spec.encoded.is_path:
            return x
        if has_plugin():
            return fn.plugin.norm_stages.read_files(x, few_threads=Pipeline.current().num_threads)
        return fn.io.file.read(x)

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        if not spec.encoded.is_path:
            return samples
        paths = (Path(os.fsdecode(name.tobytes())) for name in samples)
        return [np.frombuffer(path.read_bytes(), np.uint8) for path in paths]


class Decoding(ExactStage):
    """DALI decodes the files on which it is proven right, and `_formats` the others."""

    reads: ClassVar[Kind]

    def stored(self, spec: DataSpec) -> DataSpec:
        """Describes one file's values, before they are put together."""
        return self.output(spec)

    def misfit(self, info: FileInfo, spec: DataSpec) -> str | None:
        """Why the stage cannot decode such a file, if so."""
        return None

    def values_of(self, file: Format, spec: DataSpec) -> np.ndarray:
        """As `stored` describes them."""
        raise NotImplementedError

    def _dali_decodes(self, spec: DataSpec) -> bool:
        return not spec.encoded.needs_numpy

    def by_dali(self, encoded: DataNode, spec: DataSpec) -> DataNode:
        raise NotImplementedError

    def _decoded(self, files: Sequence[Format], spec: DataSpec) -> np.ndarray:
        return self.values_of(files[0], spec)

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        if self._dali_decodes(spec):
            return self.by_dali(x, spec)

        def decoded(file: np.ndarray) -> np.ndarray:
            return np.require(
                self._decoded([opened_bytes(file)], spec), self.output(spec).numpy_dtype, ["C", "W"]
            )

        values = fn.python_function(x, function=decoded, output_layouts=self.output(spec).layout)
        return on_device(values, spec)

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        """`drawn` has the bytes of a sample's other files."""
        rows = zip(samples, *drawn.values(), strict=True)
        return [
            np.require(self._decoded(list(map(opened_bytes, row)), spec), requirements="W")
            for row in rows
        ]


@dataclass(eq=False, repr=False)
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
        return self.bits or (16 if spec.encoded.dtype == types.UINT16 else 8)

    def output(self, spec: DataSpec) -> DataSpec:
        bits = self._bits(spec)
        dtype = types.UINT8 if bits == 8 else types.UINT16
        return replace(spec, dtype=dtype, layout="HWC", value_range=(0, 2**bits - 1), channels=3)

    def by_dali(self, encoded: DataNode, spec: DataSpec) -> DataNode:
        dtype = self.output(spec).dtype
        # The GPU's decoder is slow to start, and leaves PNG to the CPU anyway.
        if spec.device == "cpu" or not spec.encoded.has_jpegs:
            return on_device(fn.decoders.image(with_parsable_headers(encoded), dtype=dtype), spec)
        return decoded_on_gpu(encoded, dtype, self.exact, self.hardware_share)

    def values_of(self, file: Format, spec: DataSpec) -> np.ndarray:
        values, dtype = file.image(), self.output(spec).numpy_dtype
        if self.bits is None and values.itemsize > dtype.itemsize:
            raise UnusableFileError("16 bits, but the others have 8; Decode(bits=16) reads both")
        return rescaled(values, np.iinfo(values.dtype).max, dtype)

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> Tolerances:
        pairs = zip(samples, expected, strict=True)
        return [self._allowed(opened_bytes(encoded), image, spec) for encoded, image in pairs]

    def _allowed(self, file: Format, image: np.ndarray, spec: DataSpec) -> int | np.ndarray:
        form, bits = file.plain_form(), self._bits(spec)
        if form and spec.device == "gpu" and isinstance(file, Jpeg):
            rounding = JPEG_LEVELS * (1 if bits == 8 else 257)
            return rounding if self.exact else rounding + chroma_allowance(image)
        # DALI rounds differently when it cuts 16 bits to 8.
        return int(form == ("uint16", 3) and bits == 8)
