import contextlib
import os
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import dali_norm.pipelines as dp
import pytest
from dali_norm.pipelines.sources import scan

from dali_norm._formats import workers
from folders import class_folders, encoded, names, photo, python, reasons, write


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "dali-norm"


@pytest.fixture
def data(tmp_path, cache):
    return write(class_folders(tmp_path / "data", 9), {"a/text.png": b"text"})


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that scans have read."""
    found, examine = [], scan.examine_in_workers

    def spy(paths, *rest):
        found.extend(map(os.path.basename, paths))
        return examine(paths, *rest)

    monkeypatch.setattr(scan, "examine_in_workers", spy)
    return found


def outcome(folder):
    return names(folder), reasons(folder), vars(folder.contents)


def test_a_second_start_reads_only_what_has_changed(data, opened):
    before, first = sorted(data.rglob("*")), dp.Folder(data)
    assert len(opened) == 10 and sorted(data.rglob("*")) == before
    opened.clear()
    assert (outcome(dp.Folder(data)), opened) == (outcome(first), [])
    same_size = data / "b" / "001.png"
    same_size.write_bytes(bytes(same_size.stat().st_size))
    os.utime(same_size, ns=(1, 1))
    write(data, {"a/text.png": encoded(photo()), "c/new.png": encoded(photo())})
    assert list(reasons(dp.Folder(data))) == ["b/001.png"]
    assert sorted(opened) == ["001.png", "new.png", "text.png"]


def test_other_options_are_not_answered_from_it(data):
    assert len(dp.Folder(data)) == 9 > len(dp.Folder(data, max_pixels=620, strict=False))
    assert dp.Folder(data, kind="bands").contents.needs_numpy
    assert not dp.Folder(data).contents.needs_numpy


@pytest.mark.parametrize(
    "damage",
    [
        lambda x: b"",
        lambda x: x[: len(x) // 2],
        lambda x: x[::-1],
        lambda x: x.replace(b"uint8", b"int16"),
    ],
    ids=["empty", "cut", "garbage", "altered"],
)
def test_a_damaged_cache_costs_one_scan(data, cache, opened, damage):
    expected = outcome(dp.Folder(data))
    (file,) = cache.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert outcome(dp.Folder(data)) == expected
    opened.clear()
    assert (outcome(dp.Folder(data)), opened) == (expected, [])


def test_a_cache_that_cannot_be_written(data, cache):
    cache.parent.write_text("a file, where a folder should be")
    assert len(dp.Folder(data)) == 9


def test_processes_share_one(tmp_path, cache, opened):
    content = encoded(photo(4, 4))
    data = write(tmp_path / "data", {f"{n}.png": content for n in range(2000)})
    program = f"import dali_norm.pipelines as dp; print(len(dp.Folder({str(data)!r})))"
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(python, ["-c"] * 3, [program] * 3)) == ["2000\n"] * 3
    assert (len(dp.Folder(data)), opened) == (2000, [])


def test_a_file_that_crashes_its_decoder_is_skipped(data, monkeypatch):
    crash = f"""
import os
from dali_norm._formats import worker_loop as worker
answer = worker._answer
worker._answer = lambda path, *rest: (
    os.kill(os.getpid(), {signal.SIGSEGV.value}) if "004" in path else answer(path, *rest)
)
serve()"""
    monkeypatch.setattr(workers, "_PROGRAM", workers._PROGRAM.replace("\nserve()", crash))
    monkeypatch.setattr(workers, "_idle", [])
    folder = dp.Folder(data)
    assert (len(folder), reasons(folder)["b/004.png"]) == (8, "damaged: it crashes the decoder")


def test_a_lock_that_another_process_holds_costs_one_wait(tmp_path, data, cache, monkeypatch):
    dp.Folder(data)
    many = write(
        tmp_path / "many", dict.fromkeys(map("{}.png".format, range(1100)), encoded(photo(4, 4)))
    )
    waits, connect = [], sqlite3.connect
    with contextlib.closing(connect(next(cache.iterdir()))) as other:
        other.execute("BEGIN EXCLUSIVE")
        monkeypatch.setattr(
            sqlite3,
            "connect",
            lambda path, timeout: waits.append(timeout) or connect(path, timeout),
        )
        assert len(dp.Folder(many)) == 1100
    assert len(waits) == 6 and 0 < sum(waits) <= 2
