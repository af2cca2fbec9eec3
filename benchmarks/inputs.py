"""A workload's data, on either device, and calls that run on it."""

import itertools
import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, tensors

from workloads import Shape, Workload, value_range

_CACHE_ROTATION_BYTES = 256 << 20
_MAX_COPIES = 16
_BACKGROUND_RUN = 100  # a background comes in patches, not in single elements


class Batch:
    """Samples laid end to end. They are kept as bytes, since torch barely has unsigned types."""

    def __init__(self, data: Any, shapes: Sequence[Shape], dtype: np.dtype) -> None:
        self.data, self.shapes, self.dtype = data, shapes, dtype
        self.starts = [0, *itertools.accumulate(math.prod(s) * dtype.itemsize for s in shapes)]

    def copy(self, device: Any) -> "Batch":
        return Batch(self.data.to(device, copy=True), self.shapes, self.dtype)

    def sample(self, index: int) -> np.ndarray:
        own = self.data[self.starts[index] : self.starts[index + 1]]
        return own.cpu().numpy().view(self.dtype).reshape(self.shapes[index])

    def for_torch(self) -> Any:
        typed = self.data.view(getattr(torch, self.dtype.name))
        return typed.view(len(self.shapes), *self.shapes[0])

    def for_dali(self, layout: str) -> Any:
        if self.data.is_cuda:
            tensor, tensor_list = tensors.TensorGPU, tensors.TensorListGPU
        else:
            tensor, tensor_list = tensors.TensorCPU, tensors.TensorListCPU
        if len(set(self.shapes)) == 1:
            return tensor_list(self._array(0, (len(self.shapes), *self.shapes[0])), layout)
        arrays = map(self._array, self.starts, self.shapes)
        return tensor_list([tensor(array, layout) for array in arrays], layout)

    def _array(self, start: int, shape: Shape) -> Any:
        if not self.data.is_cuda:
            return np.ndarray(shape, self.dtype, self.data.numpy(), start)
        interface = {
            "data": (self.data.data_ptr() + start, False),
            "shape": shape,
            "strides": None,
            "typestr": self.dtype.str,
            "version": 2,
        }
        return SimpleNamespace(__cuda_array_interface__=interface, owner=self.data)


def _drawn(
    shapes: Sequence[Shape], dtype: str, low: float, high: float, zeros: float, generator: Any
) -> Batch:
    count, kind = sum(map(math.prod, shapes)), np.dtype(dtype)
    source = {"generator": generator, "device": generator.device}
    if kind.kind == "f":
        values = (torch.rand(count, **source) * (high - low) + low).to(getattr(torch, dtype))
    else:
        same_bits = getattr(torch, f"int{8 * kind.itemsize}")
        values = torch.randint(int(low), int(high), (count,), **source).to(same_bits)
    if zeros:
        is_background = torch.rand(count // _BACKGROUND_RUN + 1, **source) < zeros
        values.masked_fill_(is_background.repeat_interleave(_BACKGROUND_RUN)[:count], 0)
    return Batch(values.view(torch.uint8), shapes, kind)


def _on_host(sample: Any) -> np.ndarray:
    if torch.is_tensor(sample):
        return sample.cpu().numpy()
    return sample if isinstance(sample, np.ndarray) else np.array(sample.as_cpu())


class Inputs:
    """On the GPU there are several copies, taken in turn so that no call finds its input in L2."""

    def __init__(self, workload: Workload, device: str = "gpu") -> None:
        self.workload, self.device = workload, device
        generator = torch.Generator("cuda" if device == "gpu" else "cpu").manual_seed(0)
        dtype = workload.input_type
        batches = {
            "x": _drawn(workload.shapes, dtype, *value_range(dtype), workload.zeros, generator)
        }
        for name, operand in workload.operands.items():
            covered = workload.shapes if name == "mask" else workload.cropped_shapes
            shapes = [operand.shape(shape) for shape in covered]
            batches[name] = _drawn(shapes, operand.dtype, operand.low, operand.high, 0, generator)
        self.copies = {name: [batch] for name, batch in batches.items()}
        if device == "gpu":
            size = sum(batch.data.nbytes for batch in batches.values())
            count = min(_MAX_COPIES, max(2, -(-_CACHE_ROTATION_BYTES // size)))
            for name, batch in batches.items():
                self.copies[name] += [batch.copy("cuda") for _ in range(count - 1)]
            torch.cuda.synchronize()

    def check(self, outputs: Sequence[Any], slack: float = 1, most: float = math.inf) -> bool:
        """Holds the last sample against the reference, and the first too if it can.

        The reference gets at most `most` elements. Returns whether that was enough for a sample.
        `slack` is for the peers.
        """
        workload = self.workload
        sizes = list(map(math.prod, workload.shapes))
        picked = sorted({0, len(sizes) - 1})
        if sum(sizes[index] for index in picked) > most:
            picked = picked[-1:]
        used = range(len(sizes)) if workload.pools_batch else picked
        if sum(sizes[index] for index in used) > most:
            return False
        given = {name: [own[0].sample(i) for i in used] for name, own in self.copies.items()}
        for output, expected in zip(
            outputs, workload.reference(given.pop("x"), **given), strict=True
        ):
            for index in picked:
                if not workload.is_right(
                    _on_host(output[index]), expected[used.index(index)], slack
                ):
                    raise RuntimeError(f"{workload.name}: sample {index} is wrong.")
        return True

    def dali_call(
        self,
        graph: Callable[..., Any],
        *,
        operands_on_host: bool = False,
        threads: int = 4,
        stream: Any = None,
    ) -> Callable[[], Any]:
        """Runs `graph` on data that the pipeline takes without a copy.

        With a `stream`, a call returns as soon as its work is queued.
        """
        device_id = 0 if self.device == "gpu" else None
        pipeline = Pipeline(len(self.workload.shapes), threads, device_id, prefetch_queue_depth=1)
        nodes, turns = {}, {}
        with pipeline:
            for name, copies in self.copies.items():
                device = self.device
                if name == "mirror" or (operands_on_host and name != "x"):
                    device, copies = "cpu", [copies[0].copy("cpu")]
                layout = self.workload.layout if name == "x" else ""
                turns[name] = itertools.cycle([batch.for_dali(layout) for batch in copies])
                nodes[name] = fn.external_source(name=name, no_copy=True, device=device)
            outputs = graph(**nodes)
            pipeline.set_outputs(*(outputs if isinstance(outputs, tuple) else [outputs]))
        pipeline.build()
        return lambda: pipeline.run(stream, **{name: next(turn) for name, turn in turns.items()})

    def torch_call(self, function: Callable[..., Any]) -> Callable[[], Any]:
        turns = {
            name: itertools.cycle([batch.for_torch() for batch in copies])
            for name, copies in self.copies.items()
        }
        data = turns.pop("x")
        return lambda: [function(next(data), **{name: next(turn) for name, turn in turns.items()})]
