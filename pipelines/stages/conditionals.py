"""Lets a stage's methods use `if` on a DataNode."""

from collections.abc import Callable
from typing import TypeVar

from nvidia.dali import Pipeline, _conditionals
from nvidia.dali._utils import dali_trace
from nvidia.dali.data_node import DataNode

from .stage import DataSpec

_Result = TypeVar("_Result")


def call_with_conditionals(
    method: Callable[..., _Result], x: DataNode, spec: DataSpec, **drawn: DataNode
) -> _Result:
    """Only a method that needs it is converted: that breaks others, such as Python operators."""
    try:
        return method(x, spec, **drawn)
    except TypeError as error:
        if '"DataNode" was used in conditional context' not in str(error):
            raise
    converted = _conditionals._autograph.convert(recursive=True, user_requested=True)(method)
    pipeline = Pipeline.current()
    if pipeline._conditionals_enabled:
        return converted(x, spec, **drawn)
    pipeline._conditionals_enabled = True
    pipeline._condition_stack = _conditionals._ConditionStack()
    # DALI traces each operator to its source line, and cannot start that in unconverted code.
    outer_frame, pipeline._definition_frame_start = (
        pipeline._definition_frame_start,
        dali_trace.get_stack_depth(),
    )
    try:
        for node in x, *drawn.values():
            _conditionals.register_data_nodes(node)
        return converted(x, spec, **drawn)
    finally:
        pipeline._conditionals_enabled, pipeline._condition_stack = False, None
        pipeline._definition_frame_start = outer_frame
