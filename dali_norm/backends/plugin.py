"""The compiled operators, in a pipeline or in dynamic mode. Their table is DALI's registry."""

from typing import Any

from nvidia.dali import fn

from .._arguments import DATA_TYPES
from .._call import Call
from .._varying import device_of, is_dynamic, is_per_sample
from . import dynamic
from .library import require_gpu, require_plugin


def run(x: Any, call: Call, common: dict[str, Any]) -> Any:
    require_plugin()
    if device_of(x) == "gpu":
        require_gpu()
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
        operators = dynamic.operators()
        dynamic.forget_old_instances()
        # Each new constant makes a new operator, which would warn anew. Python warns once.
        if arguments.get("unit_scale_warning"):
            call.warn_of_unit_scale(DATA_TYPES.get(x.dtype.type_id))
            arguments["unit_scale_warning"] = False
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
