"""This process's place among a job's ranks, without importing PyTorch for it."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

# Each launcher's variables for the rank and the world size. An inner launcher comes first.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
)
_LOCAL_RANKS = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")


class UnknownRankError(RuntimeError):
    """There are signs of several ranks, but not enough to tell this one's share."""


def process_group() -> Any:
    """The module torch.distributed, if its process group is made."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def group_rank() -> tuple[int, int]:
    """The rank and the world size in the process group, or (0, 1) without one."""
    group = process_group()
    return (group.get_rank(), group.get_world_size()) if group else (0, 1)


def _number(name: str) -> int | None:
    value = os.environ.get(name, "").strip()
    if value and not value.removeprefix("-").isdecimal():
        raise ValueError(f"{name} is {value!r}; expected an integer.")
    # Some scripts set -1 for "not distributed".
    return int(value) if value and int(value) >= 0 else None


def _is_under_lightning() -> bool:
    """It tells the processes that it starts their node and their place in it, but no rank."""
    return _number("RANK") is None and None not in (_number("WORLD_SIZE"), _number("NODE_RANK"))


def _launched_rank() -> tuple[int | None, int | None]:
    # Its first process learns of the others only in `fit`. Until then all must see the same.
    if _is_under_lightning():
        return None, None
    # `srun --pty` gives its shell the variables of task 0. An mpirun in that shell sets its own.
    is_shell = "SLURM_PTY_PORT" in os.environ and "MPI_LOCALNRANKS" not in os.environ
    for names in _LAUNCHERS:
        rank, world_size = map(_number, names)
        if (rank or world_size) and not (names[0] == "PMI_RANK" and rank == 0 and is_shell):
            return rank, world_size
    rank, in_step = _number("SLURM_PROCID"), _number("SLURM_STEP_NUM_TASKS")
    # A batch script and an interactive shell are alone, but see the whole job's tasks.
    is_script = "SLURM_JOB_ID" in os.environ and not in_step and "SLURM_STEP_ID" not in os.environ
    if rank is None or (rank == 0 and (is_script or "SLURM_PTY_PORT" in os.environ)):
        return None, None
    return rank, in_step or _number("SLURM_NTASKS")


def launch_rank() -> tuple[int, int] | None:
    """The rank and world size by the process group, or else the launcher. None without either."""
    if process_group():
        return group_rank()
    rank, world_size = _launched_rank()
    if not rank and world_size in (None, 1):
        return None
    if rank is None or world_size is None or rank >= world_size:
        raise UnknownRankError(
            f"The environment gives rank {rank} and world size {world_size}, so this process's "
            "share is not known. Call torch.distributed.init_process_group() before the first "
            "batch, or give the loader `rank` and `world_size`."
        )
    return rank, world_size


def own_gpu(gpus: int) -> int:
    torch = sys.modules.get("torch")
    # Device 0 may only mean that the program has not chosen yet.
    if torch and torch.cuda.is_initialized() and torch.cuda.current_device():
        return torch.cuda.current_device()
    named = (_number(name) for name in _LOCAL_RANKS)
    return next((rank for rank in named if rank is not None), 0) % gpus


def _slurm_tasks_here() -> int | None:
    """From a list by node, such as 4(x2),3."""
    text = os.environ.get("SLURM_STEP_TASKS_PER_NODE") or os.environ.get("SLURM_TASKS_PER_NODE", "")
    parts = re.findall(r"(\d+)(?:\(x(\d+)\))?", text)
    counts = [int(count) for count, nodes in parts for _ in range(int(nodes or 1))]
    node = _number("SLURM_NODEID") or 0
    return counts[node] if node < len(counts) else _number("SLURM_NTASKS_PER_NODE")


def own_cores(count_gpus: Callable[[], int]) -> int:
    """This process's share of the cores that the ranks of its host have."""
    allowed, world_size = len(os.sched_getaffinity(0)), 1
    if ranks := _number("LOCAL_WORLD_SIZE"):
        return allowed // ranks
    with suppress(UnknownRankError):
        _, world_size = launch_rank() or (0, _number("WORLD_SIZE") or 1)
    if world_size == 1:
        return allowed
    ranks = _number("OMPI_COMM_WORLD_LOCAL_SIZE") or _number("MPI_LOCALNRANKS")
    if ranks := ranks or (None if _number("WORLD_SIZE") else _slurm_tasks_here()):
        # These launchers may have bound the process to its share already.
        on_host = _number("SLURM_CPUS_ON_NODE") or os.cpu_count() or 1
        return min(allowed, max(on_host, allowed) // ranks)
    # Nothing says how many hosts there are, but a host's ranks seldom outnumber its GPUs.
    gpus = count_gpus()
    return allowed // (gpus if gpus > 1 and world_size % gpus == 0 else world_size)


def gather(value: Any) -> list[Any]:
    """Every rank's value, on every rank."""
    group = process_group()
    if group is None:
        return [value]
    values = [None] * group.get_world_size()
    group.all_gather_object(values, value)
    return values


@contextmanager
def joined_ranks() -> Iterator[None]:
    """Makes a process group for the block, if the program was started by torchrun."""
    if process_group() or (_number("WORLD_SIZE") or 1) == 1:
        yield
        return
    import torch.distributed

    torch.distributed.init_process_group("gloo")
    try:
        yield
    finally:
        torch.distributed.destroy_process_group()
