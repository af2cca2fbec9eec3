"""This process's place among those of torch.distributed, without importing PyTorch for it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def _process_group() -> Any:
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def group_rank() -> tuple[int, int]:
    """The rank and the world size in the process group, or (0, 1) without one."""
    group = _process_group()
    return (group.get_rank(), group.get_world_size()) if group else (0, 1)


def launch_rank() -> tuple[int, int]:
    """The same, but also known under torchrun before the group is made."""
    if _process_group():
        return group_rank()
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def gather(value: Any) -> list[Any]:
    """Every rank's value, on every rank."""
    group = _process_group()
    if group is None:
        return [value]
    values = [None] * group.get_world_size()
    group.all_gather_object(values, value)
    return values


@contextmanager
def joined_ranks() -> Iterator[None]:
    """Makes a process group for the block, if the program was started by torchrun."""
    if _process_group() or launch_rank()[1] == 1:
        yield
        return
    import torch.distributed

    torch.distributed.init_process_group("gloo")
    try:
        yield
    finally:
        torch.distributed.destroy_process_group()
