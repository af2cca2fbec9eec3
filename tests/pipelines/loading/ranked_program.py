"""python ranked_program.py NAME DATA: each rank writes what it got beside the data."""

import json
import sys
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
    many, examined, examine = DATA.parent / "many", [], scan.examine_files
    if rank == 0:
        many.mkdir()
        for number in range(1100):
            (many / f"{number}.png").write_bytes(content)
    distributed.barrier()
    scan.examine_files = lambda paths, *rest: examined.extend(paths) or examine(paths, *rest)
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


if __name__ == "__main__":
    globals()[sys.argv[1]]()
