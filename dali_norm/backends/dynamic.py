"""What the plugin's operators need in DALI's dynamic mode."""

import sys
from typing import Any

from .. import _dali
from .._varying import DYNAMIC_MODULE

_MOST_INSTANCES = 8


def operators() -> Any:
    found = getattr(getattr(sys.modules[DYNAMIC_MODULE], "plugin", None), "norm", None)
    if found is None:
        raise RuntimeError(
            "Dynamic mode does not see the plugin: "
            f"dali_norm must be imported before {DYNAMIC_MODULE}."
        )
    return found


def forget_old_instances() -> None:
    """DALI keeps an operator, with its last output, for each new value of a constant."""
    context = sys.modules[DYNAMIC_MODULE].EvalContext.current()
    _dali.forget_dynamic_operators(context, "plugin__norm__", _MOST_INSTANCES)
