"""Runs other libraries' operators on NumPy arrays."""

import numpy as np
import onnx
import onnxruntime

from harness import Target, arrays, source


def run_onnx(operator, *inputs, outputs=1, **attributes):
    """The first output of one float32 ONNX node, from ONNX Runtime."""
    feeds = {f"input{index}": value for index, value in enumerate(inputs)}
    results = [f"output{index}" for index in range(outputs)]

    def described(names):
        return [onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in names]

    node = onnx.helper.make_node(operator, list(feeds), results, **attributes)
    graph = onnx.helper.make_graph([node], operator, described(feeds), described(results))
    model = onnx.helper.make_model_gen_version(
        graph, opset_imports=[onnx.helper.make_opsetid("", 15)]
    )
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    # Training mode updates the running statistics in place.
    return session.run(None, {name: value.copy() for name, value in feeds.items()})[0]


def assert_same_distribution(ours, theirs):
    """By Kolmogorov and Smirnov's distance, at a level that chance passes once in 10,000 times."""
    values = np.union1d(ours, theirs)
    assert np.isfinite(values).all()
    below = [np.searchsorted(np.sort(x), values, "right") / len(x) for x in (ours, theirs)]
    assert np.abs(below[0] - below[1]).max() < 2.23 * (1 / len(ours) + 1 / len(theirs)) ** 0.5


def run_stock(operator, samples, layout=None, device="cpu", **keywords):
    """The output of one of DALI's own operators. Per-sample arguments stay on the CPU."""

    def graph():
        nodes = {name: Target("plugin").node(name, value) for name, value in keywords.items()}
        return operator(source(samples, layout, device), **nodes)

    return arrays(Target("plugin", device).pipeline(graph, len(samples)).run()[0])
