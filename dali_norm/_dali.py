"""Every private name of DALI's that the package leans on. tests/backends/test_dali.py has a test
of each, to run first against another version of DALI.
"""

import ctypes
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from nvidia.dali import Pipeline, _conditionals, fn, ops
from nvidia.dali._utils import dali_trace
from nvidia.dali.data_node import DataNode
from nvidia.dali.pipeline import do_not_convert


def split(x: DataNode, flags: DataNode) -> tuple[DataNode, DataNode]:
    """The samples whose flag is true, and the others."""
    return fn._conditional.split(x, predicate=flags)


def merge(if_true: DataNode, if_false: DataNode, flags: DataNode) -> DataNode:
    """Undoes `split`."""
    return fn._conditional.merge(if_true, if_false, predicate=flags)


def named_reshape(x: DataNode, shape: DataNode, name: str) -> DataNode:
    """`fn.reshape`, whose errors call it `name`."""
    return ops.Reshape(_display_name=name)(x, shape=shape)


def operator_of(node: DataNode) -> str:
    """The class of the operator that gives the node, with its module."""
    kind = type(node.source._op)
    return f"{kind.__module__}.{kind.__name__}"


def needs_conditionals(error: TypeError) -> bool:
    return '"DataNode" was used in conditional context' in str(error)


def converted(function: Callable[..., Any]) -> Callable[..., Any]:
    """With its `if` statements made into DALI's, to call within `conditionals`."""
    return _conditionals._autograph.convert(recursive=True, user_requested=True)(function)


@contextmanager
def conditionals(*inputs: DataNode) -> Iterator[None]:
    """Enables them for a part of the current pipeline, which starts from `inputs`."""
    pipeline = Pipeline.current()
    if pipeline._conditionals_enabled:
        yield
        return
    outer_frame = pipeline._definition_frame_start
    pipeline._conditionals_enabled = True
    pipeline._condition_stack = _conditionals._ConditionStack()
    # DALI traces each operator to its source line, and cannot start that in unconverted code.
    # Two of the frames are this generator's and contextlib's.
    pipeline._definition_frame_start = dali_trace.get_stack_depth() - 2
    try:
        for node in inputs:
            _conditionals.register_data_nodes(node)
        yield
    finally:
        pipeline._conditionals_enabled, pipeline._condition_stack = False, None
        pipeline._definition_frame_start = outer_frame


_Branch: TypeAlias = Callable[[], Mapping[str, DataNode]]


def _either(flags: DataNode, if_true: _Branch, if_false: _Branch) -> Mapping[str, DataNode]:
    if flags:  # noqa: SIM108
        nodes = if_true()
    else:
        nodes = if_false()
    return nodes


def branches(
    flags: DataNode, if_true: _Branch, if_false: _Branch, *inputs: DataNode
) -> Mapping[str, DataNode]:
    """An `if` whose branches start from `inputs`. Unlike `split`, it splits constants too."""
    with conditionals(flags, *inputs):
        return converted(_either)(flags, do_not_convert(if_true), do_not_convert(if_false))


def restore(pipeline: Pipeline, checkpoint: bytes) -> None:
    """Into a pipeline that is built but has not run."""
    pipeline._pipe.RestoreFromSerializedCheckpoint(checkpoint)


def shut_down(pipeline: Pipeline) -> None:
    """Ends its threads and frees its buffers. It may be called again."""
    pipeline._shutdown()


def leak(pipeline: Pipeline) -> None:
    """Keeps it from ever being shut down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(pipeline._pipe))
    pipeline._pipe = None


def forget_dynamic_operators(context: Any, schema_prefix: str, keep: int) -> None:
    """Of an `EvalContext`'s. The least recently used come first, and those in use are not there."""
    cache = context._instance_cache
    if len(cache) > keep:
        ours = [key for key in list(cache) if key[0]._schema_name.startswith(schema_prefix)]
        for key in ours[:-keep]:
            cache.pop(key, None)
