"""What each of DALI's private names must do. They are all in `dali_norm._dali`."""

import inspect
import os
import sys

import numpy as np
import pytest
from nvidia.dali import Pipeline, fn, types

from dali_norm import _dali
from folders import python
from harness import Target, arrays, source

NUMBERS = [np.int32([n]) for n in range(4)]


def results(graph):
    return [np.ravel(arrays(batch)).tolist() for batch in Target("plugin").pipeline(graph, 4).run()]


def test_split_and_merge():
    def graph():
        flags = source([np.array(flag) for flag in (True, False, False, True)])
        chosen, others = _dali.split(source(NUMBERS), flags)
        return chosen, others, _dali.merge(chosen + 10, others, flags)

    assert results(graph) == [[0, 3], [1, 2], [10, 1, 2, 13]]


def test_named_reshape():
    with pytest.raises(RuntimeError, match=r"operator `\S*a name`"):
        results(lambda: _dali.named_reshape(source(NUMBERS), source([np.int32([2])] * 4), "a name"))


def test_operator_of():
    with Pipeline(1, 1, None):
        x = fn.external_source(name="x")
        assert "decoders" in _dali.operator_of(fn.decoders.image(x))
        assert "Function" in _dali.operator_of(fn.python_function(x, function=np.copy))
        assert not {"decoders", "Function"} & set(_dali.operator_of(fn.copy(x)).split("."))


def negative_if_large(x):
    if x[0] > 1:
        x = -x
    return x


def test_needs_conditionals_converted_and_conditionals():
    def graph():
        x = source(NUMBERS)
        with pytest.raises(TypeError) as caught:
            negative_if_large(x)
        assert _dali.needs_conditionals(caught.value) and not _dali.needs_conditionals(TypeError())
        with _dali.conditionals(x):
            y = _dali.converted(negative_if_large)(x)
        with pytest.raises(ValueError, match="not enabled"):
            _dali.converted(negative_if_large)(x)
        return y

    assert results(graph) == [[0, 1, -2, -3]]


def test_branches():
    def graph():
        x, flags = source(NUMBERS), source([np.array(flag) for flag in (True, False, False, True)])
        ten = np.int32([10])  # it becomes a node of the whole batch
        return _dali.branches(flags, lambda: {"y": x + ten}, lambda: {"y": x}, x)["y"]

    assert results(graph) == [[10, 1, 2, 13]]


def test_restore():
    first, second = (
        Target("plugin").pipeline(fn.random.uniform, 4, seed=seed, enable_checkpointing=True)
        for seed in (1, 2)
    )
    first.run()
    _dali.restore(second, first.checkpoint())
    assert arrays(second.run()[0]) == arrays(first.run()[0])


def test_shut_down():
    before = set(os.listdir("/proc/self/task"))
    pipeline = Target("plugin").pipeline(lambda: types.Constant(np.int32([1])), 1, num_threads=9)
    own = set(os.listdir("/proc/self/task")) - before
    for _ in range(2):
        _dali.shut_down(pipeline)
    assert len(own) >= 9 and len(own & set(os.listdir("/proc/self/task"))) < 3


def test_leak():
    program = """if True:
        import os, sys
        from nvidia.dali import Pipeline, fn
        from dali_norm import _dali
        with Pipeline(1, 2, None) as pipeline:
            pipeline.set_outputs(fn.random.uniform())
        pipeline.run()
        if os.fork() == 0:  # without its threads, it could not be shut down at the exit
            _dali.leak(pipeline)
            sys.exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert python("-c", program) == "7\n"


def test_forget_dynamic_operators():
    program = """if True:
        import numpy as np, dali_norm as dn
        from dali_norm import _dali
        import nvidia.dali.experimental.dynamic as ndd
        for shift in range(5):
            dn.normalize(ndd.as_batch([np.float32([1, 3])]), shift=shift).evaluate()
        context = ndd.EvalContext.current()
        before = len(context._instance_cache)
        _dali.forget_dynamic_operators(context, "plugin__norm__", 2)
        print(before - len(context._instance_cache))
    """
    assert python("-c", program) == "3\n"


def test_each_has_a_test():
    tests = " ".join(name for name in vars(sys.modules[__name__]) if name.startswith("test_"))
    functions = inspect.getmembers(_dali, lambda x: getattr(x, "__module__", "") == _dali.__name__)
    assert (
        functions and [name for name, _ in functions if name[0] != "_" and name not in tests] == []
    )
