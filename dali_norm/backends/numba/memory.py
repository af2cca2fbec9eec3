"""Jitted access to raw memory, for all eight types.

The kernels take addresses and type codes rather than typed arrays, so one compiled and cached
copy of each serves every combination of types and ranks.
"""

import zlib
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.extending import intrinsic

UINT8, INT8, UINT16, INT16, UINT32, INT32, FLOAT16, FLOAT32 = range(8)

_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


def versioned(function: Any) -> Any:
    """Numba's cache watches only a function's own file, so all the others go into its name."""
    function.__qualname__ = f"{function.__name__}_{_SOURCES:08x}"
    return function


def _can_cache() -> bool:
    """Numba refuses to cache where it can write neither beside the package nor in HOME."""
    try:
        numba.njit(cache=True)(_can_cache)
    except RuntimeError:
        return False
    return True


OPTIONS = {"cache": _can_cache(), "error_model": "numpy"}


def jit(function: Any) -> Any:
    return numba.njit(**OPTIONS)(versioned(function))


@intrinsic
def pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


def _bit_cast(source: Any, target: Any) -> Any:
    def declare(typing_context: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), generate

    return intrinsic(declare)


_bits_of = _bit_cast(types.float64, types.int64)
_float_of = _bit_cast(types.int64, types.float64)


@intrinsic
def call_kernel(typing_context: Any, kernel: Any, plan: Any, source: Any, target: Any) -> Any:
    """Calls the `cfunc` at address `kernel` with three addresses."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        function = builder.inttoptr(arguments[0], ir.FunctionType(word, [word] * 3).as_pointer())
        return builder.call(function, arguments[1:])

    return types.int64(*[types.int64] * 4), generate


@jit
def address_of(array: Any) -> Any:
    return np.int64(array.ctypes.data)


@jit
def doubles(address: int, count: int) -> Any:
    return carray(pointer(address), count, np.float64)


@jit
def size_of(code: int) -> int:
    return 1 if code <= INT8 else 2 if code <= INT16 or code == FLOAT16 else 4


@jit
def _from_half(bits: int) -> float:
    magnitude = np.int64(bits) & 0x7FFF
    value = _float_of((magnitude << 42) + ((2016 if magnitude >= 0x7C00 else 1008) << 52))
    if magnitude < 0x400:
        value = np.int32(magnitude) * 2.0**-24
    return -value if bits & 0x8000 else value


@jit
def _to_half(value: float) -> int:
    size = abs(value)
    raw = _bits_of(size)
    bits = (raw - (1008 << 52) + (1 << 41) - 1 + (raw >> 42 & 1)) >> 42
    if size < 2.0**-14:
        # Doubles near 2**28 are spaced like subnormal halves, so the addition does the rounding.
        bits = _bits_of(size + 2.0**28) & 0x7FF
    if size >= 65536:
        bits = 0x7C00
    if size != size:
        bits = 0x7E00
    return bits | (_bits_of(value) >> 48 & 0x8000)


@jit
def _copy(source: Any, target: Any) -> None:
    for i in range(source.size):
        target[i] = source[i]


@jit
def read(code: int, address: int, values: Any) -> None:
    """Fills the float64 array `values` from `address`."""
    at, count = pointer(address), values.size
    if code == UINT8:
        _copy(carray(at, count, np.uint8), values)
    elif code == INT8:
        _copy(carray(at, count, np.int8), values)
    elif code == UINT16:
        _copy(carray(at, count, np.uint16), values)
    elif code == INT16:
        _copy(carray(at, count, np.int16), values)
    elif code == UINT32:
        _copy(carray(at, count, np.uint32), values)
    elif code == INT32:
        _copy(carray(at, count, np.int32), values)
    elif code == FLOAT32:
        _copy(carray(at, count, np.float32), values)
    else:
        halves = carray(at, count, np.uint16)
        for i in range(count):
            values[i] = _from_half(halves[i])


@jit
def clamp(value: float, low: float, high: float) -> float:
    """Passes NaN on."""
    value = low if value < low else value
    return high if value > high else value


@jit
def _saturate(values: Any, target: Any, low: float, high: float) -> None:
    for i in range(values.size):
        value = values[i]
        target[i] = np.rint(clamp(value if value == value else 0.0, low, high))


@jit
def write(code: int, address: int, values: Any) -> None:
    at, count = pointer(address), values.size
    if code == UINT8:
        _saturate(values, carray(at, count, np.uint8), 0.0, 255.0)
    elif code == INT8:
        _saturate(values, carray(at, count, np.int8), -128.0, 127.0)
    elif code == UINT16:
        _saturate(values, carray(at, count, np.uint16), 0.0, 65535.0)
    elif code == INT16:
        _saturate(values, carray(at, count, np.int16), -32768.0, 32767.0)
    elif code == UINT32:
        _saturate(values, carray(at, count, np.uint32), 0.0, 2.0**32 - 1)
    elif code == INT32:
        _saturate(values, carray(at, count, np.int32), -(2.0**31), 2.0**31 - 1)
    elif code == FLOAT32:
        _copy(values, carray(at, count, np.float32))
    else:
        halves = carray(at, count, np.uint16)
        for i in range(count):
            halves[i] = _to_half(values[i])
