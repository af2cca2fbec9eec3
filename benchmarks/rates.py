"""Samples a second, of loaders that never end."""

import argparse
import itertools
import statistics
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

ROUNDS, PREFETCHED = 3, 12
SHORT_TURN = 0.2  # seconds
Batches = Iterator[Any]


def parser_for(description: str | None, seconds: float) -> argparse.ArgumentParser:
    """With the options that the loaders' benchmarks share."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", choices=["cpu", "gpu"])
    parser.add_argument("--threads", type=int, default=12, help="for each loader")
    parser.add_argument("--seconds", type=float, default=seconds, help="for each figure")
    parser.add_argument("--data", type=Path, help="a folder to keep the files in, up to 3 GB")
    return parser


def endless(loader: Iterable[Any]) -> Batches:
    while True:
        yield from loader


def rate(batches: Batches, seconds: float, prefetched: int = PREFETCHED, burst: int = 1) -> float:
    # What was prefetched while another loader ran would count as free.
    for _ in range(prefetched):
        images, _ = next(batches)
    if images.is_cuda:
        torch.cuda.synchronize()
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        count += sum(len(images) for images, _ in itertools.islice(batches, burst))
    if images.is_cuda:
        torch.cuda.synchronize()
    return count / (time.perf_counter() - start)


def in_turns(loaders: Mapping[str, Batches], seconds: float) -> dict[str, float]:
    """Medians. A drift in the machine's speed then touches all alike."""
    rates: dict[str, list[float]] = {name: [] for name in loaders}
    for _, name in itertools.product(range(ROUNDS), loaders):
        rates[name].append(rate(loaders[name], seconds / ROUNDS))
    return {name: statistics.median(values) for name, values in rates.items()}


def in_short_turns(loaders: Mapping[str, Batches], seconds: float) -> dict[str, float]:
    """Means. The GPU's JPEG decoder has a fast and a slow pace, and a median would pick one."""
    rounds = range(max(round(seconds / SHORT_TURN), 1))
    rates = [[rate(own, SHORT_TURN) for own in loaders.values()] for _ in rounds]
    return dict(zip(loaders, map(statistics.mean, zip(*rates, strict=True)), strict=True))


def print_table(corner: str, rows: Mapping[str, Mapping[str, float]]) -> None:
    columns = list(dict.fromkeys(itertools.chain(*rows.values())))
    print(f"| {corner} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, rates in rows.items():
        cells = (f"{rates[column]:,.0f}" if column in rates else "" for column in columns)
        print(f"| {name} | {' | '.join(cells)} |")
