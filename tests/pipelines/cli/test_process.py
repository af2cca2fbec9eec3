"""The command as a process: its help, signals, and outputs that cannot be written."""

import os
import re
import signal
import subprocess
import sys
import time

import pytest

from folders import PHOTOS, assert_refused, cli, environment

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
