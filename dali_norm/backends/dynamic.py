"""What the plugin's operators need in DALI's dynamic mode."""

import sys
from typing import Any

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
    """DALI keeps an operator, with its last output, for each new value of a constant.

    Its cache is private. The least recently used come first, and those in use are not in it.
    """
    cache = sys.modules[DYNAMIC_MODULE].EvalContext.current()._instance_cache
    if len(cache) > _MOST_INSTANCES:
        ours = [key for key in list(cache) if key[0]._schema_name.startswith("plugin__norm__")]
        for key in ours[:-_MOST_INSTANCES]:
            cache.pop(key, None)
