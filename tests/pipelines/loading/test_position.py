"""The loader's place, through signals, errors, changes and the end of its life."""

import contextlib
import copy
import itertools
import json
import linecache
import os
import pickle
import random
import signal
import sys
import threading
import time
from pathlib import Path

import dali_norm.pipelines as dp
import numpy as np
import pytest
import torch
from nvidia.dali import fn

from folders import class_folders, encoded, noise, python, write


@pytest.fixture
def folder(tmp_path):
    return dp.Folder(class_folders(tmp_path / "data", 14))


@pytest.fixture
def make(folder, device):
    def loader(recipe=None, **options):
        options = {"batch_size": 4, "device": device, "num_threads": 2} | options
        return dp.Loader(folder, recipe or dp.train(8), **options)

    return loader


def steps(batches):
    return [batch.indices.tolist() for batch in batches]


def order(batches):
    return [index for step in steps(batches) for index in step]


def contents(batches):
    return [(b.indices.tolist(), b.images.cpu().numpy().tobytes()) for b in batches]


def resumed(make, state, **options):
    loader = make(**options)
    loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def order_of(epoch, files=14, seed=0):
    return np.random.RandomState([seed, 0, epoch]).permutation(files).tolist()


class Moment:
    """Calls `act` before the n-th line of the loader's code, as a signal's handler might be."""

    def __init__(self, number, act):
        self.left, self.act = number, act

    def __enter__(self):
        sys.settrace(self.trace)
        return self

    def __exit__(self, *exception):
        sys.settrace(None)

    def trace(self, frame, event, _):
        if not frame.f_code.co_filename.endswith(("loading/loader.py", "recipes/stream.py")):
            return None
        is_last_line = frame.f_code.co_name == "__next__" and "return batch" in linecache.getline(
            frame.f_code.co_filename, frame.f_lineno
        )
        if event == "line" and not is_last_line:
            self.left -= 1
            if self.left == -1:
                self.act()
        return self.trace


def interrupt():
    raise KeyboardInterrupt


# The lines are the same on the GPU, where a hundred starts would pass the time limit.
@pytest.mark.parametrize("device", ["cpu"])
def test_an_interrupt_at_any_line_keeps_the_place(make):
    expected = contents(make())
    for number in itertools.count():
        loader = make()
        batches = iter(loader)
        next(batches)
        with contextlib.suppress(KeyboardInterrupt), Moment(number, interrupt):
            next(batches)
            break
        assert contents(resumed(make, loader.state_dict())) == expected[1:]
        assert contents(batches) == expected[1:]
    assert number > 20


class Slow(dp.Stage):
    def apply(self, x, spec):
        return fn.python_function(x, function=lambda file: time.sleep(0.02) or file)


def test_saving_in_a_signal_handler_while_the_loop_waits(make):
    recipe = dp.Recipe(Slow(), *dp.train(8).stages[1:])
    loader, received, saved = make(recipe), [], []
    previous = signal.signal(
        signal.SIGTERM, lambda *_: saved.append((len(received), loader.state_dict()))
    )
    try:
        for batch in loader:
            received.append(batch.indices.tolist())
            if len(received) == 2:
                timer = threading.Timer(0.02, os.kill, [os.getpid(), signal.SIGTERM])
                timer.start()
        timer.join()
    finally:
        signal.signal(signal.SIGTERM, previous)
    ((count, state),) = saved
    again = resumed(make, state, recipe=recipe)
    assert count == 4 or steps(again) == received[count:]
    assert [order(again) for _ in range(2)] == [order_of(1), order_of(2)]


def test_after_one_failed_read_epochs_are_whole(make, folder):
    loader, file = make(), Path(folder.files[order_of(0)[9]])
    content = file.read_bytes()
    file.unlink()
    received = []
    with pytest.raises(ValueError, match=f"{file.name} is unusable"):
        received += loader
    file.write_bytes(content)
    assert order(received) + order(resumed(make, loader.state_dict())) == order_of(0)
    loader.set_epoch(0)
    assert [order(loader) for _ in range(2)] == [order_of(0), order_of(1)]


def flipping(probability, size=8):
    return dp.Recipe(
        dp.Decode(), dp.Resize(size), dp.CenterCrop(8), dp.Normalize(flip_probability=probability)
    )


@pytest.mark.parametrize(
    ("before", "after"), [((0.5,), (0,)), ((0,), (0.5,)), ((0.5, 8), (0.5, (8, 8)))]
)
def test_resuming_with_a_changed_recipe(make, before, after):
    loader = make(flipping(*before))
    batches = iter(loader)
    next(batches)
    assert steps(resumed(make, loader.state_dict(), recipe=flipping(*after))) == steps(batches)


def test_nothing_is_left_of_an_epoch_saved_at_its_last_batch(make):
    loader = make()
    states = [loader.state_dict() for _ in loader]
    again = resumed(make, states[-1])
    again.set_epoch(0)
    assert steps(again) == []
    again.set_epoch(1)
    assert contents(again) == contents(loader)


@pytest.mark.parametrize("integer", [np.int64, np.int32, np.uint8])
def test_numpy_integers_are_integers(make, integer, tmp_path):
    loader = make(seed=integer(3), batch_size=integer(4), rank=integer(0), world_size=integer(1))
    loader.set_epoch(integer(200))
    torch.save(loader.state_dict(), tmp_path / "state.pt")
    plain = make(seed=3)
    plain.load_state_dict(torch.load(tmp_path / "state.pt"))
    assert (plain.epoch, contents(plain)) == (200, contents(loader))


@pytest.mark.parametrize("state", [{}, None, {"format_version": 5}])
def test_what_is_no_state_is_refused(make, state):
    with pytest.raises(ValueError, match="expected the result of state_dict"):
        make().load_state_dict(state)


def test_unless_strict_the_files_may_have_changed(make, folder, device):
    loader = make()
    loader.set_epoch(2)
    list(itertools.islice(loader, 3))
    for count, following in (13, order_of(2, 13)[12:]), (7, order_of(3, 7)):
        changed = dp.Loader(folder.subset(range(count)), dp.train(8), batch_size=4, device=device)
        with pytest.raises(ValueError, match=r"files=14.*strict=False"):
            changed.load_state_dict(loader.state_dict())
        changed.load_state_dict(loader.state_dict(), strict=False)
        assert order(changed) == following


def test_closed_pickled_and_copied_loaders_go_on(make):
    expected = contents(make())
    with make() as loader:
        batches = iter(loader)
        next(batches)
    for twin in pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader):
        assert contents(resumed(make, twin.state_dict())) == expected[1:]
        assert order(twin) == order_of(1)
    loader.close()
    assert contents(batches) == expected[1:]


def test_closing_ends_the_threads(folder):
    def threads():
        return set(os.listdir("/proc/self/task"))

    list(dp.Loader(folder, dp.train(8), device="cpu"))
    before = threads()
    with dp.Loader(folder, dp.train(8), device="cpu", num_threads=4) as loader:
        next(iter(loader))
        assert len(threads() - before) >= 4
    assert len(threads() - before) < 4


def test_changing_the_current_folder(folder, monkeypatch, device):
    monkeypatch.chdir(Path(folder.path).parent)
    loader = dp.Loader("data", dp.train(8), device=device)
    monkeypatch.chdir("/")
    assert order(loader) == order_of(0)


IN_A_CYCLE = """
import gc, sys
import dali_norm.pipelines as dp
from nvidia.dali import fn

class Collect(dp.Stage):
    def apply(self, x, spec):
        def collect(batch):
            gc.collect()
            return batch
        return fn.python_function(x, function=collect, batch_processing=True, output_layouts="CHW")

import torch
gc.freeze()
gc.disable()
for _ in range(16):
    recipe = dp.Recipe(*dp.train(8).stages, Collect())
    loader = dp.Loader(sys.argv[1], recipe, batch_size=2, backend="python")
    loader.itself = loader
    next(iter(loader))
print("alive")
"""


def test_dropping_loaders_that_are_in_a_cycle(folder):
    assert python("-c", IN_A_CYCLE, folder.path) == "alive\n"


FORKED = """
import os, sys
import dali_norm.pipelines as dp

loader = dp.Loader(sys.argv[1], dp.train(8), batch_size=4, device="cpu")
started = iter(loader)
next(started)
if os.fork() == 0:
    for batches in started, iter(loader):
        try:
            next(batches)
        except RuntimeError as error:
            print(error)
    sys.exit()
print(os.wait()[1], len(list(started)))
"""


def test_a_forked_child_gets_an_error(folder):
    *errors, parent = python("-c", FORKED, folder.path).splitlines()
    assert (["forked" in error for error in errors], parent) == ([True, True], "0 3")


@pytest.mark.parametrize("content", [None, b"", b"text", "half"])
@pytest.mark.parametrize("format", ["PNG", "JPEG", "BMP"])
def test_a_file_that_goes_bad_becomes_padding(tmp_path, format, content, device):
    write(tmp_path, {f"{n}.png": encoded(noise(32, 32, 3, seed=n), format) for n in range(9)})
    data, bad = dp.Folder(tmp_path), [tmp_path / "5.png", tmp_path / "8.png"]
    expected = [x for _, x in dp.validation(8).run(data, device=device)]
    for file in bad:
        if content is None:
            file.unlink()
        else:
            file.write_bytes(file.read_bytes()[:300] if content == "half" else content)
    loader = dp.Loader(
        data, dp.validation(8), batch_size=4, shuffle=False, on_error="pad", device=device
    )
    with pytest.warns(UserWarning, match="becomes padding") as warned:
        epochs = [list(loader) for _ in range(3)]
    assert len(warned) == 2 and [file.path for file in loader.failed] == list(map(str, bad))
    for batches in epochs:
        assert np.delete(order(batches), [5, 8]).tolist() == [0, 1, 2, 3, 4, 6, 7]
        assert torch.cat([b.padding for b in batches]).nonzero().flatten().tolist() == [5, 8]
        good = torch.cat([b.images[~b.padding] for b in batches]).cpu()
        np.testing.assert_allclose(
            good, np.delete(expected, [5, 8], axis=0), atol=0.08 * (device == "gpu")
        )


class Model:
    """What the manual says of the order, for 14 files in 4 steps."""

    def __init__(self):
        self.epoch = self.step = 0
        self.was_left = self.was_loaded = self.is_over = False

    def begin_loop(self):
        """Returns how many batches it has."""
        if self.was_left and self.step:
            self.epoch, self.step = self.epoch + 1, 0
        is_over, self.was_left, self.was_loaded, self.is_over = self.is_over, False, False, False
        return 0 if is_over else 4 - self.step

    def due(self):
        return order_of(self.epoch)[4 * self.step : 4 * self.step + 4]

    def take(self):
        self.epoch, self.step = divmod(4 * self.epoch + self.step + 1, 4)
        self.was_left = True

    def set_epoch(self, epoch):
        self.is_over = self.was_loaded and (self.epoch, self.step) == (epoch + 1, 0)
        if not self.is_over and (epoch != self.epoch or (self.was_left and self.step)):
            self.load((epoch, 0))
            self.was_loaded = False

    def load(self, place):
        self.__init__()
        (self.epoch, self.step), self.was_loaded = place, True


# A run starts some 18 pipelines, and on the GPU each start takes a second.
@pytest.mark.parametrize(
    ("device", "seed"),
    [
        *(("cpu", seed) for seed in range(int(os.environ.get("DALI_NORM_EXAMPLES", 25)))),
        *(pytest.param("gpu", seed, marks=pytest.mark.gpu) for seed in range(2)),
    ],
)
def test_drawn_runs_follow_a_plain_model(make, seed, monkeypatch):
    rng, loader, model = random.Random(seed), make(), Model()
    saved = [(loader.state_dict(), (0, 0))]
    actions = ["next"] * 8 + ["break", "error", "save", "save", "load", "set_epoch", "close"]
    batches, left = None, None
    for action in rng.choices(actions, k=80):
        if action in ("next", "error"):
            if batches is None:
                batches, left = iter(loader), model.begin_loop()
            if left == 0:
                assert next(batches, None) is None
                batches = None
            elif action == "error":
                with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
                    patch.setattr(torch, "from_dlpack", lambda _: interrupt())
                    next(batches)
            else:
                assert next(batches).indices.tolist() == model.due()
                model.take()
                left -= 1
        elif action == "save":
            saved.append((loader.state_dict(), (model.epoch, model.step)))
        elif action == "load":
            state, place = rng.choice(saved)
            loader, batches = rng.choice([loader, make()]), None
            loader.load_state_dict(state)
            model.load(place)
        elif action == "set_epoch":
            epoch, batches = max(model.epoch + rng.randint(-1, 1), 0), None
            loader.set_epoch(epoch)
            model.set_epoch(epoch)
        elif action == "close":
            loader.close()
        else:
            batches = None
        assert loader.epoch == model.epoch
