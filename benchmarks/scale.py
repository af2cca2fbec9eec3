"""What long lists and many shards cost before the first batch, and what a call of a recipe does."""

import argparse
import io
import os
import resource
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dali_norm.pipelines as dp
import numpy as np
import torch
from dali_norm.pipelines.devices import choose_device, default_threads
from nvidia.dali import Pipeline, fn
from PIL import Image

from data_sets import PHOTOS


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def resident() -> float:
    """In MB."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def picture(size: tuple[int, int] = (32, 32)) -> bytes:
    Image.new("RGB", size).save(content := io.BytesIO(), "JPEG")
    return content.getvalue()


def long_list(rows: int, root: Path) -> None:
    """The names are as long as ImageNet's, and only the first exists."""
    names = [f"n{n % 1000:08}/n{n % 1000:08}_{n:05}.JPEG" for n in range(rows)]
    (root / names[0]).parent.mkdir()
    (root / names[0]).write_bytes(picture())
    labels, before = np.arange(rows) % 1000, resident()
    data, listing = timed(lambda: dp.Files(names, labels, root=root, scan=False))
    cells = []
    for weights in None, "balanced":
        loader, making = timed(lambda own=weights: dp.Loader(data, weights=own, device="cpu"))  # type: ignore[misc]
        order = timed(lambda own=loader: own._schedule.batch(1, 0))[1]  # type: ignore[misc]  # noqa: SLF001
        cells.append(f"{listing + making:.1f} s | {order:.2f} s | {resident() - before:,.0f} MB")
        del loader
    print(f"| {rows:,} | {' | '.join(cells)} |")


def many_shards(count: int, each: int, root: Path) -> None:
    """Every image of the first 40 has a size of its own, and the others are links to those."""
    for number in range(40):
        with tarfile.open(root / f"{number:04}.tar", "w") as archive:
            for n in range(number * each, (number + 1) * each):
                image = picture((8 + n % 256, 8 + n // 256))
                for extension, content in ("jpg", image), ("cls", b"%d" % (n % 1000)):
                    header = tarfile.TarInfo(f"n{n % 1000:08}_{n:05}.{extension}")
                    header.size = len(content)
                    archive.addfile(header, io.BytesIO(content))
    for number in range(40, count):
        (root / f"{number:04}.tar").hardlink_to(root / f"{number % 40:04}.tar")
    command = sys.executable, __file__, "--open", root
    first, *later = (float(subprocess.check_output(command)) for _ in range(8))
    print(
        f"{count:,} shards of {each:,}: a first start takes {first:.1f} s, and later ones "
        f"{min(later):.2f} to {max(later):.2f} s"
    )


def calls(device: str) -> None:
    """Beside a pipeline of the same stages that is fed the same files."""
    files, recipe = [PHOTOS[-1].read_bytes()] * 8, dp.validation()
    with Pipeline(
        8, default_threads(), 0 if device == "gpu" else None, prefetch_queue_depth=1
    ) as bare:
        bare.set_outputs(recipe.apply(fn.external_source(name="files"), device=device))
    arrays = [np.frombuffer(file, np.uint8) for file in files]

    def call() -> None:
        recipe(files, device=device).flatten()[0].item()

    def stages() -> None:
        torch.from_dlpack(bare.run(files=arrays)[0].as_tensor()).flatten()[0].item()

    turns = [[timed(own)[1] for own in (call, stages)] for _ in range(200)]
    ours, floor = (1e3 * statistics.median(own) for own in zip(*turns, strict=True))
    print(f"A call on 8 JPEGs takes {ours:.2f} ms on the {device}, and its stages {floor:.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["lists", "shards", "calls"])
    parser.add_argument("--rows", type=int, help="measure one list, in this process")
    parser.add_argument("--each", type=int, default=1281, help="samples in each of 1,000 shards")
    parser.add_argument("--open", type=Path, help="time these shards' start, in this process")
    options = parser.parse_args()
    if options.open:
        return print(timed(lambda: len(dp.Shards(options.open)))[1])
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        (root := Path(scratch, "data")).mkdir()
        if options.rows:
            return long_list(options.rows, root)
        if "lists" in options.parts:
            print(
                "| Rows | Ready | An epoch's order | Memory | Balanced: ready | Order | Memory |",
                flush=True,
            )
            for rows in 10**6, 10**7:
                subprocess.run([sys.executable, __file__, "--rows", str(rows)], check=True)
        if "shards" in options.parts:
            many_shards(1000, options.each, root)
        if "calls" in options.parts:
            calls(choose_device(None, "plugin"))


if __name__ == "__main__":
    main()
