"""`resample` on other types, many bands and large reductions, as multiples of a memory copy."""

import math
from typing import NamedTuple

import numpy as np
import torch
from nvidia.dali import tensors

import dali_norm as dn
from gpu_timing import copy_bytes_per_microsecond, gpu_microseconds
from resample import call_of

BATCH_BYTES = 400e6  # in and out


class Case(NamedTuple):
    shape: tuple[int, int, int]
    dtype: str
    size: tuple[int, int]
    interpolation: str = "bilinear"


CASES = {
    "2048x1024 uint8, enlarged by half": Case((1024, 2048, 3), "uint8", (1536, 3072)),
    "1024x1024 float32, halved": Case((1024, 1024, 1), "float32", (512, 512)),
    "2048x2048 int16, to 512": Case((2048, 2048, 1), "int16", (512, 512)),
    "12-megapixel uint8, to 224, bicubic": Case((3000, 4000, 3), "uint8", (224, 224), "bicubic"),
    "12 int16 bands, from 120 to 224, bicubic": Case(
        (120, 120, 12), "int16", (224, 224), "bicubic"
    ),
}


def time_and_bytes(case: Case) -> tuple[float, int]:
    """In microseconds. The first sample is checked."""
    dtype, keywords = np.dtype(case.dtype), {"size": case.size, "interpolation": case.interpolation}
    each = (math.prod(case.shape) + math.prod(case.size) * case.shape[2]) * dtype.itemsize
    count, top = int(BATCH_BYTES / each), 256 if dtype.itemsize == 1 else 4000
    values = torch.randint(top, (count, *case.shape), device="cuda").to(getattr(torch, case.dtype))
    batch = tensors.TensorListGPU(values, "HWC")
    call = call_of(lambda x: dn.resample(x, **keywords), [batch], {}, "gpu")
    (expected,) = dn.reference.resample(values[:1].cpu().numpy(), layout="HWC", **keywords)
    np.testing.assert_allclose(call()[0].as_cpu(), expected, rtol=2e-7, equal_nan=False)
    return gpu_microseconds(call), count * each


def main() -> None:
    bandwidth = copy_bytes_per_microsecond()
    print(f"| {torch.cuda.get_device_name()} | us | x floor |\n|---|--:|--:|")
    for title, case in CASES.items():
        time, size = time_and_bytes(case)
        print(f"| {title} | {time:,.0f} | {time * bandwidth / size:.1f} |")


if __name__ == "__main__":
    main()
