"""How the time and memory of `dali-norm stats` grow with the number of files.

The last column is the time to open the folder again, with its scan remembered.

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
    paths = [root / f"{index // DISTINCT_FILES:04}" / f"{index}.jpg" for index in range(files)]
    for index, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        if index < DISTINCT_FILES:
            Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).save(path)
        else:
            path.hardlink_to(paths[index % DISTINCT_FILES])


def second_start(root: str) -> float:
    start = time.perf_counter()
    program = "import sys, dali_norm.pipelines as dp; dp.Folder(sys.argv[1])"
    subprocess.run([sys.executable, "-c", program, root], check=True)
    return time.perf_counter() - start


def run_stats(files: int) -> tuple[float, float, float]:
    """Seconds, the peak of resident memory in MB, and the seconds of a second start."""
    with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        make_folder(Path(root), files)
        start = time.perf_counter()
        command = [sys.executable, "-m", "dali_norm.pipelines", "stats", root, "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout is not None
            result = json.load(process.stdout)
            _, _, usage = os.wait4(process.pid, 0)
        seconds, again = time.perf_counter() - start, second_start(root)
    if result["images"] != files:
        sys.exit(f"stats counted {result['images']} of {files} files.")
    return seconds, usage.ru_maxrss / 1024, again


def main() -> None:
    print("| Files | Seconds | Peak MB | Second start |\n|---|---|---|---|")
    for files in [int(count) for count in sys.argv[1:]] or [1, 10_000, 200_000]:
        seconds, megabytes, again = run_stats(files)
        print(f"| {files:,} | {seconds:.1f} | {megabytes:.0f} | {again:.1f} |", flush=True)


if __name__ == "__main__":
    main()
