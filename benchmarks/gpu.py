"""Times each workload beside stock DALI, PyTorch and a memory copy. Prints a Markdown table."""

import argparse
import itertools
import json
from pathlib import Path
from typing import Any

import nvidia.dali
import torch
from nvidia.dali import fn, types

import dali_norm as dn
from cudnn_lrn import cudnn_lrn
from gpu_timing import (
    checked_microseconds,
    copy_bytes_per_microsecond,
    host_microseconds,
)
from inputs import Inputs
from workloads import PEER_SLACK, WORKLOADS, Workload

COLUMNS = [
    "floor",
    "dali-norm",
    "x floor",
    "target",
    "stock DALI",
    "PyTorch",
    "torch.compile",
    "cuDNN",
]


# A cast shows what DALI itself spends on any operator. It must change the type to do any work.
_CASTS = itertools.cycle([types.INT8, types.UINT8])
HOST_OPERATORS = {
    "fn.cast": lambda x: fn.cast(x, dtype=next(_CASTS)),
    "dn.normalize": lambda x: dn.normalize(x, axis_names="HW", dtype=types.UINT8),
    "fn.normalize": lambda x: fn.normalize(x, axis_names="HW", dtype=types.UINT8),
}


def measure(workload: Workload, bandwidth: float, peers: bool) -> dict[str, Any]:
    inputs = Inputs(workload)
    row: dict[str, Any] = {"floor": workload.bytes_moved / bandwidth, "target": workload.target}
    row["dali-norm"] = checked_microseconds(inputs, inputs.dali_call(workload.ours))
    row["x floor"] = row["dali-norm"] / row["floor"]
    if workload.name == "imagenet":
        for column, operator in HOST_OPERATORS.items():
            row[column] = host_microseconds(inputs, operator)
    if not peers:
        return row
    if workload.stock:
        call = inputs.dali_call(workload.stock, operands_on_host=True)
        row["stock DALI"] = checked_microseconds(inputs, call, PEER_SLACK)
    functions = {}
    if workload.torch:
        (eager,) = workload.torch
        functions = {"PyTorch": eager, "torch.compile": torch.compile(eager, dynamic=False)}
    if workload.name == "lrn-channel":
        shape = (len(workload.shapes), *workload.shapes[0])
        functions["cuDNN"] = cudnn_lrn(shape, 5, workload.keywords["alpha"])
    for name, function in functions.items():
        row[name] = checked_microseconds(inputs, inputs.torch_call(function), PEER_SLACK)
    return row


def cell(column: str, value: float | None) -> str:
    return (
        ""
        if value is None
        else f"{value:.2f}"
        if column in ("x floor", "target")
        else f"{value:.0f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the workloads to run; all by default")
    parser.add_argument("--no-peers", action="store_true", help="time dali-norm alone")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    arguments = parser.parse_args()
    known = {workload.name: workload for workload in WORKLOADS}
    if unknown := set(arguments.names) - set(known):
        parser.error(f"unknown workloads {sorted(unknown)}; choose from {list(known)}")

    bandwidth = copy_bytes_per_microsecond()
    print(
        f"{torch.cuda.get_device_name()}, copy at {bandwidth / 1e6:.2f} TB/s, "
        f"DALI {nvidia.dali.__version__}, PyTorch {torch.__version__}. Microseconds per batch.\n"
    )
    print("| workload | " + " | ".join(COLUMNS) + " |\n|---|" + "--:|" * len(COLUMNS))
    rows = {}
    for name in arguments.names or known:
        rows[name] = row = measure(known[name], bandwidth, not arguments.no_peers)
        print(f"| {name} | " + " | ".join(cell(c, row.get(c)) for c in COLUMNS) + " |", flush=True)
    if "imagenet" in rows:
        times = ", ".join(f"{name} {rows['imagenet'][name]:.0f}" for name in HOST_OPERATORS)
        print(f"\nHost microseconds per batch of imagenet: {times}.")
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
