"""The compiled operators, in a pipeline or in dynamic mode. Their table is DALI's registry."""

import sys
from typing import Any

from nvidia.dali import fn

from .._arguments import DYNAMIC_MODULE, is_dynamic, is_per_sample
from .._call import Call
from .library import require_plugin


def _dynamic_operators() -> Any:
    operators = getattr(getattr(sys.modules[DYNAMIC_MODULE], "plugin", None), "norm", None)
    if operators is None:
        raise RuntimeError(
            "Dynamic mode does not see the plugin: "
            f"dali_norm must be imported before {DYNAMIC_MODULE}."
        )
    return operators


def run(x: Any, call: Call, common: dict[str, Any]) -> Any:
    require_plugin()
    arguments = call.options | common
    for name, value in call.operands.items():
        if is_per_sample(value):
            arguments.setdefault("inputs", []).append(name)
        elif name == "mirror":
            arguments[name] = bool(value)
        else:
            arguments[name] = value.ravel().tolist()
            if value.ndim > 1:
                arguments[f"{name}_shape"] = list(value.shape)
    if is_dynamic(x):
        operators = _dynamic_operators()
        # These describe a pipeline's graph, which dynamic mode does not have.
        for keyword in "name", "preserve", "bytes_per_sample_hint":
            arguments.pop(keyword, None)
    else:
        operators = fn.plugin.norm
        arguments.setdefault("device", x.device)
    if not hasattr(operators, call.operator):
        raise NotImplementedError(f"The plugin has no `{call.operator}`.")
    outputs = getattr(operators, call.operator)(x, *call.per_sample.values(), **arguments)
    return call.result([outputs] if call.outputs == 1 else outputs)
