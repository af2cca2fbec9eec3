"""The loop of a process that examines files for the scan."""

import os
import pickle
import select
import sys
import warnings

from PIL import Image

from .format import UnusableFileError
from .mask_ids import MaskIds
from .reading import Facts, examine

_IDLE_SECONDS = 20


def _answer(path: str, view: str, max_pixels: int, mask_ids: MaskIds) -> Facts | Exception:
    try:
        return examine(path, view, max_pixels, mask_ids)
    except (UnusableFileError, MemoryError, OSError) as error:
        return error


def serve() -> None:
    """Answers requests on standard input until it closes, or none comes for a while."""
    warnings.simplefilter("ignore")
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # decoders may print
    while select.select([sys.stdin], [], [], _IDLE_SECONDS)[0] and sys.stdin.buffer.peek():  # type: ignore[union-attr]
        paths, question, Image.MAX_IMAGE_PIXELS = pickle.load(sys.stdin.buffer)
        pickle.dump([_answer(path, *question) for path in paths], answers)
        answers.flush()
