"""Processes that decode files on trial, so that no file can end the user's process."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from PIL import Image

from .format import UnusableFileError
from .mask_ids import MaskIds
from .reading import FileInfo, Stored, name_of

# A stand-in for the package, whose own __init__ would import DALI. multiprocessing is no use here:
# it runs the user's script again, or forks DALI's threads.
_PROGRAM = """
import sys, types
package = sys.modules["dali_norm"] = types.ModuleType("dali_norm")
package.__path__, sys.path = sys.argv[1:2], sys.argv[2:]
from dali_norm._formats.{module} import serve
serve()
"""
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
_MOST_FILES_PER_REQUEST = 16

Question = tuple[str, int, MaskIds]  # the arguments of `examine` after the file
Answer = FileInfo | UnusableFileError
_idle: list["subprocess.Popen[bytes]"] = []
os.register_at_fork(after_in_child=_idle.clear)


def start_worker(
    module: str, stdout: int = subprocess.PIPE, shows_errors: bool = False
) -> "subprocess.Popen[bytes]":
    """It runs that module's `serve`."""
    program = _PROGRAM.format(module=module)
    return subprocess.Popen(
        [sys.executable, "-c", program, str(Path(__file__).parents[1]), *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=None if shows_errors else subprocess.DEVNULL,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C is for the user's process
    )


def _exchange(worker: Any, request: object) -> list[Any] | int:
    """The answers, or the exit status of a worker that ended without giving them."""
    try:
        pickle.dump(request, worker.stdin)
        worker.stdin.flush()
        answers = pickle.load(worker.stdout)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        worker.communicate()
        return worker.returncode
    _idle.append(worker)
    return answers


def _ask(files: Sequence[Stored], question: Question) -> list[Answer]:
    request = files, question, Image.MAX_IMAGE_PIXELS
    answers: list[Any] | int = 0
    with contextlib.suppress(IndexError):
        answers = _exchange(_idle.pop(), request)
    # Only a new worker can blame a file. An old one may have left for being idle.
    if isinstance(answers, int):
        answers = _exchange(start_worker("worker_loop"), request)
    if isinstance(answers, list):
        for answer in answers:
            if not isinstance(answer, Answer):
                raise answer
        return answers
    if len(files) > 1:
        return [answer for file in files for answer in _ask([file], question)]
    name = name_of(files[0])
    if -answers in _CRASHES:
        return [UnusableFileError("damaged: it crashes the decoder")]
    if -answers == signal.SIGKILL:
        raise MemoryError(f"The process that decoded {name} was killed, likely for its memory.")
    raise RuntimeError(f"The process that was to decode {name} ended with status {answers}.")


def examine_in_workers(files: Sequence[Stored], question: Question, workers: int) -> list[Answer]:
    size = min(max(len(files) // (4 * workers), 4), _MOST_FILES_PER_REQUEST)
    groups = [files[start : start + size] for start in range(0, len(files), size)]
    if len(groups) == 1:
        return _ask(files, question)
    with ThreadPoolExecutor(workers) as pool:
        answers = pool.map(lambda group: _ask(group, question), groups)
        return [answer for group in answers for answer in group]
