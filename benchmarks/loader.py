"""Files to batches, in samples a second, beside stock DALI and PyTorch's DataLoader."""

import argparse
import contextlib
import itertools
import tempfile
from pathlib import Path

import dali_norm.pipelines as dp
import torch
from dali_norm.pipelines.devices import choose_device
from nvidia.dali import types

import stock_loaders
import torch_loaders
from jobs import JOBS, Job
from rates import endless, in_turns, parser_for, print_table, rate

CACHE = "6GB"  # holds any of the data sets


def dali_rates(job: Job, root: Path, options: argparse.Namespace) -> dict[str, float]:
    device, threads = options.device, options.threads
    data, recipe = job.data(root), job.recipe(types.FLOAT16 if device == "gpu" else types.FLOAT)
    if options.checked:
        dp.check(data, recipe, device=device, limit=options.checked, cache=CACHE).assert_ok()
    with contextlib.ExitStack() as stack:
        loaders = {}
        for name, cache in ("dali-norm", None), ("Cached", CACHE):
            loader = dp.Loader(
                data,
                recipe,
                batch_size=job.batch_size,
                cache=cache,
                num_threads=threads,
                device=device,
            )
            loaders[name] = endless(stack.enter_context(loader))
            for _ in itertools.islice(loaders[name], len(loader) if cache else 1):
                pass
        graphs = {graph.__name__: graph for graph in job.stock if "stock" in options.peers}
        for name, graph in graphs.items():
            loaders[name] = stock_loaders.batches_of(graph, root, job.batch_size, threads, device)
        rates = in_turns(loaders, options.seconds)
    stock = [rates.pop(name) for name in graphs]
    return rates | ({"Stock DALI": max(stock)} if stock else {})


def main() -> None:
    parser = parser_for(__doc__, seconds=2.4)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument(
        "--peers", nargs="*", choices=["stock", "torch"], default=["stock", "torch"]
    )
    parser.add_argument("--checked", type=int, default=2, help="how many files of each job")
    options = parser.parse_args()
    device = options.device = choose_device(options.device, "plugin")
    jobs, workers = [JOBS[name] for name in options.jobs], options.threads
    with tempfile.TemporaryDirectory() as scratch:
        roots = [job.root_in(options.data or Path(scratch)) for job in jobs]
        rows: dict[str, dict[str, float]] = {job.title: {} for job in jobs}
        # First, so that its workers are forked before DALI starts threads. They deliver in bursts.
        for job, root in zip(jobs, roots, strict=True):
            if job.plain and "torch" in options.peers:
                batches = torch_loaders.batches_of(job.plain, root, job.batch_size, workers, device)
                rows[job.title]["`DataLoader`"] = rate(batches, options.seconds, workers, workers)
                del batches  # ends its workers
        for job, root in zip(jobs, roots, strict=True):
            rows[job.title] = dali_rates(job, root, options) | rows[job.title]
    name = torch.cuda.get_device_name() if device == "gpu" else "CPU"
    print_table(f"Samples a second; {name}, {workers} threads", rows)


if __name__ == "__main__":
    main()
