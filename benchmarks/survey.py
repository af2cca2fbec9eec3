"""Times many workloads beside their peers and a memory copy, and prints a Markdown table."""

import argparse
import json
import math
import statistics
import sys
import time
import timeit
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gpu_timing import copy_bytes_per_microsecond, gpu_microseconds
from inputs import Inputs
from workloads import PEER_SLACK, Workload

OURS, STOCK = "dali-norm", "stock DALI"
FORMATS = {
    "MB": ".0f",
    OURS: ".0f",
    "x floor": ".2f",
    "target": ".1f",
    STOCK: ".0f",
    "PyTorch": ".0f",
}
_CPU_TURNS = 5
Call = Callable[[], Any]


def options(description: str | None, most_checked: float) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add(
        "words", nargs="*", help="run the calls that have all these words, and any of these numbers"
    )
    add("--device", choices=["cpu", "gpu"], default="gpu", help="the CPU runs one thread")
    add("--list", action="store_true", help="name the calls, and run none")
    add("--no-peers", action="store_true", help="time dali-norm alone")
    add("--no-check", action="store_true", help="do not compare with the reference")
    add("--most-checked", type=float, default=most_checked, metavar="ELEMENTS",
        help="leave a call unchecked if the reference would need more than this")  # fmt: skip
    add("--check-peers", action="store_true", help="compare the peers with the reference too")
    add("--json", type=Path, help="also write the figures to this file")
    return parser


def _cpu_microseconds(calls: Sequence[Call]) -> list[float]:
    """The least CPU time, in turns, so that other work on the machine touches all alike."""
    times = [
        [timeit.timeit(call, timer=time.process_time, number=1) for call in calls]
        for _ in range(_CPU_TURNS)
    ]
    return (1e6 * np.min(times, axis=0)).tolist()


def _cpu_copy_bytes_per_microsecond() -> float:
    source, target = np.ones((2, 64 << 20), np.uint8)
    return 2 * source.size / _cpu_microseconds([lambda: np.copyto(target, source)])[0]


def _measure(workload: Workload, arguments: argparse.Namespace, row: dict[str, Any]) -> None:
    """Fills `row` as it goes, so that on the GPU a peer's failure leaves our own figure."""
    inputs, on_gpu = Inputs(workload, arguments.device), arguments.device == "gpu"
    most = 0 if arguments.no_check else arguments.most_checked
    threads = 4 if on_gpu else 1
    ours = inputs.dali_call(workload.ours, threads=threads)
    row["checked"] = inputs.check(ours(), most=most)
    if on_gpu:
        row[OURS] = gpu_microseconds(ours)
    peers = []
    if not arguments.no_peers:
        peers = [("PyTorch", inputs.torch_call(way)) for way in workload.torch]
        if graph := workload.stock:
            peers.append((STOCK, inputs.dali_call(graph, operands_on_host=True, threads=threads)))
    calls = [call for _, call in peers]
    for call in calls if arguments.check_peers else ():
        inputs.check(call(), PEER_SLACK, most)
    if on_gpu:
        times = list(map(gpu_microseconds, calls))
    else:
        row[OURS], *times = _cpu_microseconds([ours, *calls])
    for (name, _), own in zip(peers, times, strict=True):
        row[name] = min(own, row.get(name, math.inf))


def _trails_stock(row: dict[str, Any]) -> bool:
    return STOCK in row and row[OURS] > row[STOCK]


def _misses(row: dict[str, Any]) -> bool:
    return row.get("x floor", 0) > row.get("target", math.inf)


def _line(row: dict[str, Any]) -> str:
    remarks = {
        f"FAILED: {row.get('error')}": "error" in row,
        "missed": _misses(row),
        "slower than stock": _trails_stock(row),
        "unchecked": row.get("checked") is False,
    }
    cells = [format(row[name], form) if name in row else "" for name, form in FORMATS.items()]
    remark = ", ".join(text for text, applies in remarks.items() if applies)
    return f"| {row['number']} | {row['name']} | {' | '.join(cells)} | {remark} |"


def _summary(rows: list[dict[str, Any]]) -> str:
    timed = [row for row in rows if "x floor" in row]
    lines = [f"{sum('error' in row for row in rows)} of {len(rows)} calls failed."]
    if timed:
        worst = max(timed, key=lambda row: row["x floor"])
        lines += [
            f"Times the floor: median {statistics.median(row['x floor'] for row in timed):.2f}, "
            f"worst {worst['x floor']:.2f} (call {worst['number']}).",
            f"{sum(map(_misses, timed))} missed their target, and "
            f"{sum(not row['checked'] for row in timed)} were not checked.",
            f"{sum(map(_trails_stock, timed))} are slower than stock DALI, of the "
            f"{sum(STOCK in row for row in timed)} that were timed beside it.",
        ]
    return "\n".join(lines)


def survey(workloads: Sequence[Workload], arguments: argparse.Namespace) -> None:
    numbers = {int(word) for word in arguments.words if word.isdigit()}
    words = [word for word in arguments.words if not word.isdigit()]
    chosen = {
        number: workload
        for number, workload in enumerate(workloads)
        if all(word in workload.name for word in words) and (number in numbers or not numbers)
    }
    if not chosen:
        sys.exit(f"No call matches {' '.join(arguments.words)}; --list names them.")
    if arguments.list:
        print("\n".join(f"{number} {workload.name}" for number, workload in chosen.items()))
        return
    if arguments.device == "gpu":
        machine, bandwidth = torch.cuda.get_device_name(), copy_bytes_per_microsecond()
    else:
        torch.set_num_threads(1)
        machine, bandwidth = "One CPU thread", _cpu_copy_bytes_per_microsecond()
    print(f"{machine}, copy at {bandwidth / 1e3:.0f} GB/s. Microseconds per batch.\n")
    print(f"| | call | {' | '.join(FORMATS)} | |\n|--:|---|{'--:|' * len(FORMATS)}---|")
    rows = []
    for number, workload in chosen.items():
        moved = workload.bytes_moved
        row: dict[str, Any] = {"number": number, "name": workload.name, "MB": moved / 1e6}
        if workload.target and arguments.device == "gpu":
            row["target"] = workload.target
        try:
            _measure(workload, arguments, row)
        except Exception as error:  # the other calls are still worth their time
            row["error"] = " ".join(f"{type(error).__name__}: {error}".split())[:500]
        if OURS in row:
            row["x floor"] = row[OURS] * bandwidth / moved
        rows.append(row)
        print(_line(row), flush=True)
        if arguments.json:  # each time, since a crash in a peer ends the process
            arguments.json.write_text(json.dumps(rows, indent=1))
    print(f"\n{_summary(rows)}")
    if any("error" in row for row in rows):
        sys.exit(1)
