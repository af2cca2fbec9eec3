"""`close()` gives back all threads and memory. Each program is a process of its own."""

import json

import numpy as np
import pytest
from PIL import Image

from folders import class_folders, npy, python, write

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
recipe = dp.Recipe(dp.DecodeArray(), dp.CenterCrop(8))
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
