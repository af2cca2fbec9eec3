"""Stages that turn file names into tensors."""

import io
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from nvidia.dali import fn, types
from PIL import Image

from dali_norm import reference

from .stage import DataSpec, ExactStage, Samples, Stage

# nvJPEG rounds differently from libjpeg, in the inverse DCT and in the colour conversion.
_GPU_JPEG_LEVELS = 4


class Read(ExactStage):
    """File names to their bytes. Every recipe starts with it."""

    def apply(self, x: Any, spec: DataSpec, **drawn: Any) -> Any:
        return fn.io.file.read(x)

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Any) -> Samples:
        paths = (Path(os.fsdecode(name.tobytes())) for name in samples)
        return [np.frombuffer(path.read_bytes(), np.uint8) for path in paths]


@dataclass
class Decode(Stage):
    """Encoded images to upright RGB in HWC.

    `bits` is 8 or 16. By default it is 16 if any of the files is that deep. Files of the other
    depth are scaled.
    """

    bits: int | None = None

    def __post_init__(self) -> None:
        if self.bits not in (None, 8, 16):
            raise ValueError(f"`bits` is {self.bits!r}; expected 8, 16 or None.")

    def _bits(self, spec: DataSpec) -> int:
        return self.bits or (16 if spec.stored_dtype == types.UINT16 else 8)

    def output(self, spec: DataSpec) -> DataSpec:
        bits = self._bits(spec)
        dtype = types.UINT8 if bits == 8 else types.UINT16
        return replace(spec, dtype=dtype, layout="HWC", value_range=(0, 2**bits - 1))

    def apply(self, x: Any, spec: DataSpec, **drawn: Any) -> Any:
        dtype = self.output(spec).dtype
        if spec.device == "cpu":
            return fn.decoders.image(x, dtype=dtype)
        # Without fancy upsampling, colour edges come out up to 32 levels from libjpeg's.
        return fn.decoders.image(x, dtype=dtype, device="mixed", jpeg_fancy_upsampling=True)

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Any) -> Samples:
        return reference.decode(samples, bits=self._bits(spec))

    def tolerance(self, samples: Samples, expected: Samples, spec: DataSpec) -> list[Any]:
        level = 1 if self._bits(spec) == 8 else 257
        return [level * self._levels(encoded.tobytes(), spec) for encoded in samples]

    def _levels(self, encoded: bytes, spec: DataSpec) -> int:
        with Image.open(io.BytesIO(encoded)) as image:
            is_jpeg = image.format in ("JPEG", "MPO") or image.info.get("compression") == "jpeg"
            if spec.device == "gpu" and is_jpeg:
                return _GPU_JPEG_LEVELS
            # These are converted or scaled on the way, and decoders round that differently.
            return int(
                image.mode == "CMYK"
                or (image.format, image.mode) == ("TIFF", "P")
                or (spec.stored_dtype == types.UINT16 and self._bits(spec) == 8)
            )


@dataclass
class DecodeArray(ExactStage):
    """.npy files to tensors. By default `layout` is HW, DHW or CDHW, by their rank."""

    layout: str | None = None

    def output(self, spec: DataSpec) -> DataSpec:
        layout = self.layout or "CDHW"[-spec.stored_rank :]
        if len(layout) != spec.stored_rank:
            raise ValueError(
                f"The arrays have rank {spec.stored_rank}, but `layout` is {layout!r}; expected "
                "one letter for each axis."
            )
        return replace(spec, dtype=spec.stored_dtype, layout=layout, value_range=None)

    def apply(self, x: Any, spec: DataSpec, **drawn: Any) -> Any:
        output = self.output(spec)
        if spec.needs_numpy:
            arrays = fn.python_function(x, function=lambda file: _load(file, output.numpy_dtype))
        else:
            arrays = fn.decoders.numpy(x, dtype=output.dtype)
        arrays = fn.reshape(arrays, layout=output.layout)
        return arrays.gpu() if spec.device == "gpu" else arrays

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Any) -> Samples:
        return [_load(encoded, self.output(spec).numpy_dtype) for encoded in samples]


def _load(encoded: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.load(io.BytesIO(encoded.tobytes())).astype(dtype, order="C")
