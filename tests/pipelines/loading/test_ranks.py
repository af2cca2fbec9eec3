"""Shares and GPUs under each launcher. `ranked_program.py` is what the ranks run."""

import json
import os
from pathlib import Path

import dali_norm.pipelines as dp
import pytest
import torch
from dali_norm.pipelines import ranks
from nvidia.dali import Pipeline

from folders import class_folders, free_port, python, two_ranks

PROGRAM = Path(__file__).with_name("ranked_program.py")


@pytest.fixture
def data(tmp_path):
    return class_folders(tmp_path / "data", 17)


def reports(data):
    return [json.loads(path.read_text()) for path in sorted(data.parent.glob("rank*.json"))]


def assert_shared(shares, files):
    assert len(shares) > 1 and len({len(share) for share in shares}) == 1
    assert sorted(index for share in shares for step in share for index in step) == list(
        range(files)
    )


def real_samples(loader):
    return [batch.indices[~batch.padding.cpu()].tolist() for batch in loader]


@pytest.mark.parametrize("program", ["before_the_group", "accelerate"])
def test_under_torchrun(data, program):
    two_ranks(PROGRAM, program, data)
    assert_shared(reports(data), 17)


def test_a_loader_given_to_spawned_processes(data):
    python(PROGRAM, "spawn", data)
    assert_shared(reports(data), 17)


def test_ranks_that_see_different_things_agree_or_stop(data):
    two_ranks(PROGRAM, "disagreements", data)
    first, second = reports(data)
    assert first["files"] == second["files"] and len(first["files"]) in (17, 18)
    assert_shared([first["share"], second["share"]], len(first["files"]))
    assert first["examined"] + second["examined"] == 1100
    for name, fragment in ("subset", "other files"), ("seed", "`seed` is"):
        assert fragment in first[name] + second[name]


LAUNCHERS = {
    "srun": lambda r: {"SLURM_PROCID": r, "SLURM_NTASKS": 8, "SLURM_LOCALID": r % 4},
    "srun in a larger job": lambda r: {
        "SLURM_JOB_ID": 5, "SLURM_STEP_ID": 0, "SLURM_PROCID": r, "SLURM_NTASKS": 16,
        "SLURM_STEP_NUM_TASKS": 8, "SLURM_LOCALID": r % 4,
    },
    "torchrun under srun": lambda r: {
        "SLURM_PROCID": r // 4, "SLURM_NTASKS": 2, "SLURM_LOCALID": 0, "RANK": r, "WORLD_SIZE": 8,
        "LOCAL_RANK": r % 4,
    },
    "mpirun": lambda r: {
        "OMPI_COMM_WORLD_RANK": r, "OMPI_COMM_WORLD_SIZE": 8, "OMPI_COMM_WORLD_LOCAL_RANK": r % 4,
    },
}  # fmt: skip


@pytest.fixture
def environment(monkeypatch):
    return lambda values: [monkeypatch.setenv(name, str(value)) for name, value in values.items()]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_eight_tasks_with_no_process_group(data, launcher, environment):
    shares = []
    for rank in range(8):
        environment(LAUNCHERS[launcher](rank))
        shares.append(real_samples(dp.Loader(data, dp.train(8), batch_size=2, device="cpu")))
        assert ranks.own_gpu(4) == rank % 4
    assert_shared(shares, 17)


def test_a_batch_script_is_alone(data, environment):
    environment({"SLURM_JOB_ID": 5, "SLURM_PROCID": 0, "SLURM_NTASKS": 8})
    assert len(dp.Loader(data, batch_size=1, device="cpu")) == 17


def test_a_share_that_cannot_be_known_stops_the_loop(data, environment):
    environment({"WORLD_SIZE": 2})
    loader = dp.Loader(data, device="cpu")
    with pytest.raises(RuntimeError, match="share is not known"):
        next(iter(loader))


def test_the_gpu_is_torch_s_current_one(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    assert ranks.own_gpu(4) == 3


@pytest.mark.parametrize("strategy", ["auto", "ddp", "ddp_spawn"])
def test_lightning_trains_saves_and_resumes(data, strategy):
    program = Path(__file__).with_name("lightning_program.py")
    python(program, strategy, "cpu", data, MASTER_ADDR="127.0.0.1", MASTER_PORT=free_port())
    assert_resumed(data, 1 if strategy == "auto" else 2)


@pytest.mark.gpu
def test_lightning_on_the_gpu(data):
    python(Path(__file__).with_name("lightning_program.py"), "auto", "gpu", data)
    assert_resumed(data, 1)


def assert_resumed(data, world_size):
    def seen(run, rank):
        return json.loads((data.parent / f"{run} {rank}.json").read_text())

    whole = [seen("whole", rank) for rank in range(world_size)]
    steps = len(whole[0]) // 3
    for epoch in range(3):
        shares = [rank[epoch * steps : (epoch + 1) * steps] for rank in whole]
        assert sorted(index for share in shares for step in share for index in step) == list(
            range(17)
        )
    for rank in range(world_size):
        assert seen("within", rank) == whole[rank][steps + 2 :]
        assert seen("last batch", rank) == seen("between", rank) == whole[rank][steps:]


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_JOB_ID": 5, "SLURM_STEP_ID": 0, "SLURM_PROCID": 0, "SLURM_NTASKS": 8,
         "SLURM_PTY_PORT": 1, "PMI_RANK": 0, "PMI_SIZE": 8},
        {"WORLD_SIZE": 2, "NODE_RANK": 0, "LOCAL_RANK": 1},
    ],
    ids=["the shell of srun --pty", "Lightning before fit"],
)  # fmt: skip
def test_a_process_that_is_alone_for_now(data, environment, variables):
    environment(variables)
    assert len(dp.Loader(data, batch_size=1, device="cpu")) == 17


@pytest.mark.parametrize(
    "variables",
    [
        {"WORLD_SIZE": 8, "NODE_RANK": 0, "LOCAL_RANK": 1},
        {"RANK": 9, "WORLD_SIZE": 16, "LOCAL_WORLD_SIZE": 8},
        {"SLURM_PROCID": 9, "SLURM_NTASKS": 16, "SLURM_TASKS_PER_NODE": "8(x2)"},
        {"OMPI_COMM_WORLD_RANK": 9, "OMPI_COMM_WORLD_SIZE": 16, "OMPI_COMM_WORLD_LOCAL_SIZE": 8},
    ],
    ids=["Lightning", "torchrun", "srun", "mpirun"],
)
def test_eight_ranks_share_32_cores(data, environment, variables, monkeypatch):
    environment(variables)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(32)))
    monkeypatch.setattr(os, "cpu_count", lambda: 32)
    threads = set()

    class CountsThreads(dp.Stage):
        def apply(self, x, spec):
            threads.add(Pipeline.current().num_threads)
            return x

    next(
        iter(
            dp.Loader(
                data, dp.Recipe(dp.Decode(), dp.Resize((4, 4)), CountsThreads()), device="cpu"
            )
        )
    )
    assert threads == {4}


def test_what_one_rank_does_alone(data):
    two_ranks(PROGRAM, "alone", data)
    first, second = reports(data)
    assert_shared([first["share"], second["share"]], 17)
    assert "other `classes`" in first["classes"] + second["classes"]
    assert "Call set_epoch()" in first["epochs"] + second["epochs"]


def test_ranks_wait_for_a_slow_one_and_name_what_a_dead_one_owed(data):
    python(PROGRAM, "slow_then_dead", data)
    (report,) = reports(data)
    assert report["files"] == 17
    assert f"waited for another rank's part of the scan of 17 files, from {data}" in report["error"]
