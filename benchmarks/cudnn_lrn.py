"""cuDNN's cross-channel LRN, which PyTorch ships but does not call."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch


def cudnn_lrn(shape: tuple[int, ...], size: int, alpha: float) -> Callable[[Any], Any]:
    """For float32 NCHW tensors of `shape`, with beta 0.75 and k 1."""
    library = ctypes.CDLL(f"libcudnn.so.{torch.backends.cudnn.version() // 10000}")

    def call(name: str, *arguments: Any) -> None:
        if status := getattr(library, name)(*arguments):
            raise RuntimeError(f"{name} returned status {status}.")

    handle, tensor, lrn = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    call("cudnnCreate", ctypes.byref(handle))
    call("cudnnCreateTensorDescriptor", ctypes.byref(tensor))
    call("cudnnSetTensor4dDescriptor", tensor, 0, 0, *shape)
    call("cudnnCreateLRNDescriptor", ctypes.byref(lrn))
    call("cudnnSetLRNDescriptor", lrn, size, *map(ctypes.c_double, (alpha, 0.75, 1)))
    one, zero = ctypes.byref(ctypes.c_float(1)), ctypes.byref(ctypes.c_float(0))

    def forward(x: Any) -> Any:
        y = torch.empty_like(x)
        source, target = ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr())
        call(
            "cudnnLRNCrossChannelForward", handle, lrn, 0, one, tensor, source, zero, tensor, target
        )
        return y

    return forward
