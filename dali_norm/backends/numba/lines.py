"""The innermost steps for uint8 and float32, on one line of values at a time.

Numba can neither prefetch nor store past the cache, so these are written as LLVM vectors. LLVM
turns them into whatever instructions the machine has. All arrays are passed as addresses.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic

LINE = 16  # values; as float32, one cache line
ROWS_AT_ONCE = 4

_BYTE, _INT, _FLOAT, _DOUBLE = ir.IntType(8), ir.IntType(32), ir.FloatType(), ir.DoubleType()


def _line_of(element: Any) -> Any:
    return ir.VectorType(element, LINE)


def _load(builder: Any, address: Any, element: Any) -> Any:
    return builder.load(builder.inttoptr(address, _line_of(element).as_pointer()), align=1)


def _store(builder: Any, address: Any, line: Any, align: int = 1) -> Any:
    return builder.store(line, builder.inttoptr(address, line.type.as_pointer()), align=align)


def _rows(builder: Any, address: Any, stride: Any, count: int, element: Any) -> list[Any]:
    offsets = (builder.mul(stride, stride.type(row)) for row in range(count))
    return [_load(builder, builder.add(address, offset), element) for offset in offsets]


def _procedure(generate: Callable[..., Any]) -> Any:
    """An intrinsic from `generate(builder, *arguments)`. It takes its arguments as one tuple."""

    def declare(typing_context: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            parts = (builder.extract_value(values[0], i) for i in range(len(arguments)))
            generate(builder, *parts)
            return context.get_dummy_value()

        return types.void(arguments), emit

    return intrinsic(declare)


@_procedure
def prefetch(builder: Any, address: Any) -> None:
    signature = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), _INT, _INT, _INT])
    function = get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    # To read, into the nearest cache, as data.
    builder.call(function, [builder.inttoptr(address, signature.args[0]), *map(_INT, (0, 3, 1))])


@_procedure
def add_bytes(builder: Any, values: Any, row_bytes: Any, sums: Any, squares: Any) -> None:
    """Adds a line from each of `ROWS_AT_ONCE` rows to uint32 sums."""
    total, square = _load(builder, sums, _INT), _load(builder, squares, _INT)
    for row in _rows(builder, values, row_bytes, ROWS_AT_ONCE, _BYTE):
        wide = builder.zext(row, total.type)
        total, square = builder.add(total, wide), builder.add(square, builder.mul(wide, wide))
    _store(builder, sums, total)
    _store(builder, squares, square)


@_procedure
def add_floats(
    builder: Any, values: Any, row_bytes: Any, pivots: Any, sums: Any, squares: Any
) -> None:
    """Adds the distances from `pivots` of a line from each of `ROWS_AT_ONCE` rows, in float64."""
    pivot, total, square = (_load(builder, at, _DOUBLE) for at in (pivots, sums, squares))
    for row in _rows(builder, values, row_bytes, ROWS_AT_ONCE, _FLOAT):
        distance = builder.fsub(builder.fpext(row, pivot.type), pivot)
        total = builder.fadd(total, distance)
        square = builder.fadd(
            square, builder.fmul(distance, distance, flags=["contract"]), flags=["contract"]
        )
    _store(builder, sums, total)
    _store(builder, squares, square)


def _streamed_affine(element: Any) -> Any:
    def generate(
        builder: Any, source: Any, target: Any, table: Any, row_bytes: Any, low: Any, high: Any
    ) -> None:
        """`table` has rows of centers, gains and biases. `target` starts a cache line."""
        center, gain, bias = _rows(builder, table, row_bytes, 3, _FLOAT)
        line = _load(builder, source, element)
        if element is _BYTE:
            line = builder.uitofp(line, center.type)
        line = builder.fadd(builder.fmul(builder.fsub(line, center), gain), bias)
        for relation, bound in ("<", low), (">", high):
            first = builder.insert_element(line.type(None), bound, _INT(0))
            bounds = builder.shuffle_vector(first, first, _line_of(_INT)(None))
            line = builder.select(builder.fcmp_ordered(relation, line, bounds), bounds, line)
        store = _store(builder, target, line, align=4 * LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([_INT(1)]))

    return _procedure(generate)


stream_from_bytes, stream_from_floats = _streamed_affine(_BYTE), _streamed_affine(_FLOAT)


@_procedure
def finish_streaming(builder: Any) -> None:
    """Other threads see what was streamed only after this."""
    builder.fence("seq_cst")
