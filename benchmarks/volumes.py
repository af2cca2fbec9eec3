"""The warp and the blur on 2 x 4x128^3 float32, in microseconds, beside PyTorch and stock DALI."""

import statistics
from collections.abc import Callable
from typing import Any

import dali_norm.pipelines as dp
import numpy as np
import torch
from nvidia.dali import Pipeline, fn, tensors, types
from torch.nn import functional

from gpu_timing import gpu_microseconds
from rates import print_table

SIDES, SIGMA, RADIUS, DRAWS = (128, 128, 128), 1.0, 4, 8
IMAGE = dp.DataSpec(types.FLOAT, "CDHW", device="gpu")
MASK = dp.DataSpec(types.INT8, "DHW", device="gpu", role="mask")
WARP, BLUR = dp.RandomAffine(30, scale=(0.7, 1.4)), dp.GaussianBlur(SIGMA)


def call_of(graph: Callable[..., Any], **inputs: Any) -> Callable[[], Any]:
    """Inputs on the GPU are a tensor and its layout."""
    pipeline, batches, nodes = Pipeline(2, 1, 0, prefetch_queue_depth=1), {}, []
    with pipeline:
        for name, own in inputs.items():
            on_gpu = isinstance(own, tuple)
            batches[name] = tensors.TensorListGPU(*own) if on_gpu else own
            nodes.append(
                fn.external_source(name=name, no_copy=on_gpu, device="gpu" if on_gpu else "cpu")
            )
        pipeline.set_outputs(*graph(*nodes))
    return lambda: pipeline.run(**batches)


def checked(stage: dp.Stage, x: torch.Tensor, draws: np.ndarray, call: Callable[[], Any]) -> float:
    (expected,), (allowed,) = stage.expectation([x[0].cpu().numpy()], IMAGE, draws=[draws[0]])
    np.testing.assert_allclose(call()[0][0].as_cpu(), expected, 0, allowed, equal_nan=False)
    return gpu_microseconds(call)


def warp_times(
    x: torch.Tensor, mask: torch.Tensor, draws: np.ndarray, check: bool
) -> dict[str, float]:
    matrices = np.array([WARP.trace(np.array(SIDES), draws=own).matrix[:3] for own in draws])
    ours = call_of(
        lambda x, y, own: (WARP.apply(x, IMAGE, draws=own), WARP.apply(y, MASK, draws=own)),
        x=(x, "CDHW"), mask=(mask, "DHW"), draws=draws,
    )  # fmt: skip
    # The peers count W first. PyTorch's positions run from -1 to 1, about the centre.
    reversed_axes = matrices[:, ::-1][..., [2, 1, 0, 3]].astype(np.float32)
    theta, ids = (
        torch.tensor(reversed_axes * [1, 1, 1, 0], dtype=x.dtype).cuda(),
        mask[:, None].float(),
    )

    def by_torch() -> Any:
        grid = functional.affine_grid(theta, list(x.shape), align_corners=False)
        pairs = (x, "bilinear"), (ids, "nearest")
        return [functional.grid_sample(y, grid, mode, align_corners=False) for y, mode in pairs]

    stock = call_of(
        lambda x, mask, matrix: (
            fn.warp_affine(x, matrix=matrix, fill_value=0),
            fn.warp_affine(mask, matrix=matrix, fill_value=0, interp_type=types.INTERP_NN),
        ),
        x=(x.movedim(1, -1).contiguous(), "DHWC"), mask=(mask.byte()[..., None], "DHWC"),
        matrix=np.ascontiguousarray(reversed_axes),
    )  # fmt: skip
    return {
        "dali-norm": checked(WARP, x, draws, ours) if check else gpu_microseconds(ours),
        "PyTorch": gpu_microseconds(by_torch),
        "Stock DALI": gpu_microseconds(stock),
    }


def blur_times(x: torch.Tensor) -> dict[str, float]:
    draws = np.zeros((2, 1), np.float32)
    ours = call_of(lambda x, draws: [BLUR.apply(x, IMAGE, draws=draws)], x=(x, "CDHW"), draws=draws)
    weights = torch.exp(-0.5 * (torch.arange(-RADIUS, RADIUS + 1).cuda() / SIGMA) ** 2)
    shapes = (-1, 1, 1), (1, -1, 1), (1, 1, -1)
    kernels = [(weights / weights.sum()).view(shape).repeat(4, 1, 1, 1, 1) for shape in shapes]

    def by_torch() -> torch.Tensor:
        y = functional.pad(x, [RADIUS] * 6, "reflect")
        for kernel in kernels:
            y = functional.conv3d(y, kernel, groups=4)
        return y

    stock = call_of(
        lambda x: [fn.gaussian_blur(x, sigma=SIGMA, window_size=2 * RADIUS + 1)], x=(x, "CDHW")
    )
    return {
        "dali-norm": checked(BLUR, x, draws, ours),
        "PyTorch": gpu_microseconds(by_torch),
        "Stock DALI": gpu_microseconds(stock),
    }


def main() -> None:
    x = torch.randn(2, 4, *SIDES, device="cuda")
    mask, copy = (x[:, 0] > 0).to(torch.int8), torch.empty_like(x)
    draws = np.random.default_rng(0).random((DRAWS, 2, 9), np.float32)
    warps = [warp_times(x, mask, own, check=n == 0) for n, own in enumerate(draws)]
    floor = {"Copy": gpu_microseconds(lambda: copy.copy_(x))}
    rows = {
        "Warp with its mask": {
            name: statistics.mean(own[name] for own in warps) for name in warps[0]
        },
        "Blur": blur_times(x),
    }
    print_table(
        f"Microseconds; {torch.cuda.get_device_name()}",
        {title: row | floor for title, row in rows.items()},
    )


if __name__ == "__main__":
    main()
