"""python ranked_program.py NAME DATA: each rank writes what it got beside the data."""

import datetime
import json
import os
import sys
import time
from pathlib import Path

import dali_norm.pipelines as dp
import torch.multiprocessing
from dali_norm.pipelines.sources import scan
from torch import distributed

DATA = Path(sys.argv[2])


def loader_of(data, **options):
    return dp.Loader(data, dp.train(8), batch_size=2, device="cpu", **options)


def share(loader):
    steps = []
    for batch in loader:
        distributed.barrier()  # would hang or fail if a rank took fewer steps
        steps.append(batch.indices[~batch.padding].tolist())
    return steps


def report(value):
    (DATA.parent / f"rank{distributed.get_rank()}.json").write_text(json.dumps(value))
    distributed.barrier()
    distributed.destroy_process_group()


def before_the_group():
    loader = loader_of(DATA)
    distributed.init_process_group("gloo")
    report(share(loader))


def accelerate():
    from accelerate import Accelerator

    loader = loader_of(DATA)
    report(share(Accelerator(cpu=True).prepare(loader)))


def spawned(rank, loader):
    store = f"file://{DATA.parent / 'store'}"
    distributed.init_process_group("gloo", store, rank=rank, world_size=2)
    report(share(loader))


def spawn():
    torch.multiprocessing.spawn(spawned, (loader_of(DATA),), nprocs=2)


def refusal(loader):
    try:
        len(loader)
    except ValueError as error:
        return str(error)
    return ""


def files_examined(rank, content):
    many, examined, examine = DATA.parent / "many", [], scan.examine
    if rank == 0:
        many.mkdir()
        for number in range(1100):
            (many / f"{number}.png").write_bytes(content)
    distributed.barrier()
    scan.examine = lambda paths, *rest: examined.extend(paths) or examine(paths, *rest)
    assert len(loader_of(many).folder) == 1100
    return len(examined)


def disagreements():
    distributed.init_process_group("gloo")
    rank, content = distributed.get_rank(), (DATA / "a" / "000.png").read_bytes()
    # A file is half copied when rank 0 scans, and whole when rank 1 does.
    for turn, part in enumerate([content[:200], content]):
        if rank == turn:
            (DATA / "a" / "late.png").write_bytes(part)
            folder = dp.Folder(DATA)
        distributed.barrier()
    loader = loader_of(folder)
    found = {"share": share(loader), "files": loader.folder.files}
    found["subset"] = refusal(loader_of(folder.subset(range(5 + rank))))
    found["seed"] = refusal(loader_of(folder, seed=rank))
    report(found | {"examined": files_examined(rank, content)})


def epochs_apart(loader, rank):
    try:
        for loop in range(3):
            list(loader)
            if rank == loop == 0:
                next(iter(loader))
                list(loader)
    except ValueError as error:
        return str(error)
    return ""


def alone():
    distributed.init_process_group("gloo")
    rank = distributed.get_rank()
    if rank == 0:
        next(iter(loader_of(dp.Folder(DATA).subset([0, 1]))))
    loader = loader_of(DATA)
    if rank == 0:
        next(iter(loader))
    found = {"share": share(loader)}
    found["classes"] = refusal(loader_of(dp.Folder(DATA, classes=list(["abc", "cba"][rank]))))
    report(found | {"epochs": epochs_apart(loader_of(DATA), rank)})


def slow_or_dead(rank):
    store = f"file://{DATA.parent / 'store'}"
    timeout, began = datetime.timedelta(seconds=30), DATA.parent / "began"
    distributed.init_process_group("gloo", store, timeout, rank=rank, world_size=2)
    distributed.distributed_c10d._get_default_store().set_timeout(datetime.timedelta(seconds=1))

    def after_the_other():
        while not began.exists():
            time.sleep(0.05)
        began.unlink()
        return dp.Folder(DATA, distributed=True)

    if rank == 0:
        found = {"files": len(after_the_other())}
        try:
            after_the_other()
        except RuntimeError as error:
            found["error"] = str(error)
        (DATA.parent / "rank0.json").write_text(json.dumps(found))
        os._exit(0)
    scandir, stat = os.scandir, os.stat
    os.scandir = lambda path: (
        path == str(DATA) and (began.touch(), time.sleep(4)),
        scandir(path),
    )[1]
    dp.Folder(DATA, distributed=True)
    os.scandir = scandir
    os.stat = lambda path, **options: (
        str(path).endswith(".png") and (began.touch(), os._exit(0)),
        stat(path, **options),
    )[1]
    dp.Folder(DATA, distributed=True)


def slow_then_dead():
    torch.multiprocessing.spawn(slow_or_dead, nprocs=2)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
