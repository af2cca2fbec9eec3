"""The loop of a process that examines files for the scan."""

import os
import pickle
import select
import sys
import warnings

from PIL import Image

from .format import UnusableFileError
from .reading import Facts, examine

_IDLE_SECONDS = 20


def _answer(path: str, view: str, max_pixels: int) -> Facts | Exception:
    try:
        return examine(path, view, max_pixels)
    except (UnusableFileError, MemoryError, OSError) as error:
        return error


def serve() -> None:
    """Answers requests on standard input until it closes, or none comes for a while."""
    warnings.simplefilter("ignore")
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # decoders may print
    while select.select([sys.stdin], [], [], _IDLE_SECONDS)[0] and sys.stdin.buffer.peek():  # type: ignore[union-attr]
        paths, view, max_pixels, Image.MAX_IMAGE_PIXELS = pickle.load(sys.stdin.buffer)
        pickle.dump([_answer(path, view, max_pixels) for path in paths], answers)
        answers.flush()
