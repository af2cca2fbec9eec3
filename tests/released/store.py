"""Stores what this release writes, for every later one to open.

python tests/released/store.py NAME, from the top folder. Never rewrite a stored file.
"""

import json
import sys
from pathlib import Path

import dali_norm.pipelines as dp
from nvidia.dali._utils import dali_trace

import surface

STORED = Path(__file__).with_name("stored")
PHOTOS = "samples/photos"
# The loader's options, and how many batches were taken before saving.
PLACES = {
    "at the start": ({}, 0),
    "within an epoch": ({}, 1),
    "at an epoch's last batch": ({}, 3),
    "in a later epoch": ({"seed": 2**40 + 1}, 5),
    "on the second rank": ({"rank": 1, "world_size": 2, "batch_size": 1}, 1),
    "unshuffled, with no short batch": ({"shuffle": False, "drop_last": True}, 3),
}


def endless(loader):
    while True:
        yield from loader


def loader_state(options, taken):
    options = {"batch_size": 2, "device": "cpu"} | options
    loader = dp.Loader(PHOTOS, dp.train(8), **options)
    batches = endless(loader)
    for _ in range(taken):
        next(batches)
    state = loader.state_dict()
    following = [next(batches).indices.tolist() for _ in range(7)]
    return {"options": options, "state": state, "following": following}


def strong_loader():
    """By nearest neighbour, which is the same in every version of Pillow."""
    data = dp.Files(dp.Folder(PHOTOS).files, range(5))
    return dp.Loader(data, dp.train_strong(3, interpolation="nearest"), device="cpu")


def strong_values(batch):
    return [value for tensor in batch for value in tensor.flatten().tolist()]


def strong_state():
    loader = strong_loader()
    batches = endless(loader)
    next(batches)
    state = loader.state_dict()
    following = [[round(value, 4) for value in strong_values(next(batches))] for _ in range(4)]
    return {"state": state, "following": following}


def write_json(path, entries):
    """One entry to a line."""
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(entries.items()))
    with open(path, "x") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")


def store(name):
    for part in surface.names, surface.flags, surface.schemas:
        write_json(STORED / f"{name}.{part.__name__}.json", part())
    states = {place: loader_state(*arguments) for place, arguments in PLACES.items()}
    write_json(STORED / f"{name}.loaders.json", states)
    write_json(STORED / f"{name}.draws.json", {"train_strong": strong_state()})
    dp.compute_statistics(PHOTOS).save(STORED / f"{name}.statistics.json")


if __name__ == "__main__":
    # DALI would store this machine's paths, for its error messages.
    dali_trace.set_tracing(enabled=False)
    store(sys.argv[1])
