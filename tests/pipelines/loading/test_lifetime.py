"""`close()` gives back all threads and memory. Each program is a process of its own."""

import json

import numpy as np
import pytest
from PIL import Image

from folders import class_folders, encoded, npy, python, write

CACHES = """
import gc, json, resource, sys
import dali_norm.pipelines as dp, torch
gc.disable()
device = sys.argv[2]
def in_use():
    if device == "gpu":
        return -torch.cuda.mem_get_info()[0]
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
data = dp.Folder(sys.argv[1], kind="arrays").subset([0] * 64)
recipe = dp.Recipe(dp.DecodeArray(), dp.RandomCrop(8))
loader = dp.Loader(data, recipe, batch_size=4, cache="300MB", device=device)
sizes = []
for epoch in range(8):
    with loader:
        list(loader)
        full = in_use()
    sizes.append((full, in_use()))
print(json.dumps(sizes))
"""


@pytest.mark.alone
def test_each_epoch_s_cache_is_freed(tmp_path, device):
    write(tmp_path, {"a.npy": npy(np.ones((2048, 2048), np.uint8))})
    full, closed = np.array(json.loads(python("-c", CACHES, tmp_path, device))).T / 1e6
    assert np.ptp(closed) < 100 and (full - closed).min() > 250


GROWTH = """
import json, resource, sys
import dali_norm.pipelines as dp, numpy as np, torch
device, root = sys.argv[2], sys.argv[1]
def in_use():
    host = int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
    return host, -torch.cuda.mem_get_info()[0] if device == "gpu" else 0
data = dp.Folder(root + "/x", masks=root + "/y").subset(np.arange(384) % 12)
sizes, options = [], {"shuffle": False, "cache": int(sys.argv[3]) or None, "device": device}
with dp.Loader(data, dp.train(8), batch_size=12, **options) as loader:
    for epoch in range(50):
        for batch in loader:
            pass
        sizes.append(in_use())
print(json.dumps(sizes))
"""


@pytest.mark.alone
def test_memory_is_flat_and_grows_by_the_cache_s_size(tmp_path, device):
    for n in range(12):
        sides = 440 + 7 * n, 330
        image = Image.new("RGB", sides, "red")
        saved = encoded(image, "PNG" if n == 0 else "JPEG", progressive=n == 1)
        write(tmp_path, {f"x/{n}.jpg": saved, f"y/{n}.png": encoded(Image.new("L", sides, n))})
    runs = (python("-c", GROWTH, tmp_path, device, size) for size in (0, 200_000_000))
    plain, cached = (np.array(json.loads(run)) / 1e6 for run in runs)
    # DALI keeps about 1 kB of each batch on the GPU, and its pools grow by 64 MB.
    for run in plain, cached:
        assert (run[-1] - run[10:25].max(axis=0) < [15, 70]).all(), run
    growth = (cached[-1] - plain[-1])[int(device == "gpu")]
    assert 120 < growth < 220, (plain, cached)


INTERRUPTED = """
import os, random, signal, sys, time
import dali_norm.pipelines as dp, torch
def threads():
    return set(os.listdir("/proc/self/task"))
loader = dp.Loader(sys.argv[1], dp.train(8), batch_size=2, device="cpu", num_threads=2)
with loader:
    list(loader)
before, kept, rng = threads(), [], random.Random(0)
signal.signal(signal.SIGALRM, signal.default_int_handler)
for _ in range(int(sys.argv[2])):
    try:
        signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 0.04), 1)
        while True:
            list(loader)
            loader.set_epoch(rng.randrange(9))
    except (KeyboardInterrupt, RuntimeError) as error:
        signal.setitimer(signal.ITIMER_REAL, 0)
        kept.append(error)  # as a notebook keeps it, with all its frames
    loader.close()
time.sleep(0.1)
print(len(threads() - before), len(list(loader)))
"""


def test_ctrl_c_at_any_moment_leaves_no_thread(tmp_path):
    class_folders(tmp_path, 6)
    for file in sorted(tmp_path.glob("a/*")):  # for our own threads to decode
        Image.open(file).save(file, "BMP")
    assert python("-c", INTERRUPTED, tmp_path, 600).split() == ["0", "3"]
