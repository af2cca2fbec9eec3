"""How the time and memory of `dali-norm stats` grow with the number of files.

python benchmarks/stats_scaling.py [COUNT ...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

DISTINCT_FILES = 1000


def make_folder(root: Path, files: int) -> None:
    rng = np.random.default_rng(0)
    paths = [root / str(index // DISTINCT_FILES) / f"{index}.jpg" for index in range(files)]
    for index, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        if index < DISTINCT_FILES:
            Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).save(path)
        else:
            path.hardlink_to(paths[index % DISTINCT_FILES])


def run_stats(files: int) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in MB."""
    with tempfile.TemporaryDirectory() as root:
        make_folder(Path(root), files)
        start = time.perf_counter()
        command = [sys.executable, "-m", "dali_norm.pipelines", "stats", root, "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout is not None
            result = json.load(process.stdout)
            _, _, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if result["images"] != files:
        sys.exit(f"stats counted {result['images']} of {files} files.")
    return seconds, usage.ru_maxrss / 1024


def main() -> None:
    print("| Files | Seconds | Peak MB |\n|---|---|---|")
    for files in [int(count) for count in sys.argv[1:]] or [1, 10_000, 100_000]:
        seconds, megabytes = run_stats(files)
        print(f"| {files:,} | {seconds:.1f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
