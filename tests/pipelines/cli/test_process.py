"""The command as a process: its help, signals, and outputs that cannot be written."""

import os
import re
import signal
import subprocess
import sys
import time

import pytest

from folders import PHOTOS, assert_refused, cli, environment, write

ROCKET = PHOTOS / "rocket.jpg"


def start(*arguments, stdout=subprocess.DEVNULL, before=()):
    command = [*before, sys.executable, "-m", "dali_norm.pipelines", *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=stdout, stderr=subprocess.PIPE, text=True, env=environment()
    )


def assert_fails_with(process, reason):
    errors = process.communicate()[1]
    assert process.returncode == 2 and "Traceback" not in errors, errors
    assert re.fullmatch(f"Error: Cannot write .*: {reason}.", errors.splitlines()[-1])


def test_help_and_version():
    assert cli("-h").stdout == cli("--help").stdout
    assert "--variants" in cli("augment", "-h").stdout
    assert re.fullmatch(r"dali-norm (\d.*|\(not installed\))\n", cli("--version").stdout)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name)
def test_augment_runs_again_after_it_was_ended(tmp_path, number):
    command = "augment", ROCKET, "--out", tmp_path, "--size", 8, "--device", "cpu"
    with start(*command, "--variants", 10**6) as process:
        try:
            while process.poll() is None and not any(tmp_path.glob("*/*/*.npy")):
                time.sleep(0.05)
            assert_refused(cli(*command), "already exists")  # a live draft is left alone
        finally:
            process.send_signal(number)
    assert process.returncode == (143 if number == signal.SIGTERM else -9)
    assert any(tmp_path.iterdir()) == (number == signal.SIGKILL)
    assert cli(*command).exit_code == 0
    assert sorted(os.listdir(tmp_path)) == ["contact_sheet.png", "rocket.jpg.npy"]


def test_no_room_for_an_output(tmp_path):
    limited = "sh", "-c", 'ulimit -f 200 && exec "$@"', "sh"
    process = start("augment", ROCKET, "--out", tmp_path / "out", "--device", "cpu", before=limited)
    assert_fails_with(process, "File too large")
    assert not any(tmp_path.iterdir())


def test_a_full_disk_for_the_report():
    with open("/dev/full", "w") as full:
        process = start("check", ROCKET, "--json", "--device", "cpu", stdout=full)
    assert_fails_with(process, "No space left on device")


def test_a_closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    process = start("check", ROCKET, "--device", "cpu", stdout=writing)
    os.close(writing)
    assert_fails_with(process, "Broken pipe")


@pytest.mark.parametrize("name", [".dali-norm-results", ".dali-norm-draft-mine"])
def test_a_folder_of_the_user_s_is_never_taken_for_a_draft(tmp_path, name):
    write(tmp_path, {f"{name}/notes.txt": b"mine"})
    assert_refused(cli("augment", ROCKET, "--out", tmp_path), "already exists")
    assert cli("stats", ROCKET, "--out", tmp_path / "stats.json").exit_code == 0
    assert cli("augment", ROCKET, "--out", tmp_path / "out").exit_code == 0
    assert (tmp_path / name / "notes.txt").read_bytes() == b"mine"


# The command, which gets a signal as it moves its third output into place.
SIGNALLED = """
import os, pathlib, sys
from dali_norm.pipelines.cli import main
number, rename, count = int(sys.argv.pop(1)), pathlib.Path.rename, iter(range(99))
pathlib.Path.rename = lambda *paths: (
    next(count) == 2 and os.kill(os.getpid(), number), rename(*paths)
)
main()
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name)
def test_a_signal_while_an_existing_folder_is_filled(tmp_path, number):
    command = "augment", ROCKET, "--out", tmp_path, "--size", 8, "--variants", 9, "--device", "cpu"
    program = sys.executable, "-c", SIGNALLED, str(number.value), *map(str, command)
    assert subprocess.run(program, env=environment()).returncode in (143, -9)
    if number == signal.SIGKILL:
        assert cli(*command).exit_code == 0
    expected = ["contact_sheet.png", *(f"rocket.jpg.{n}.npy" for n in range(1, 10))]
    assert sorted(os.listdir(tmp_path)) == expected
