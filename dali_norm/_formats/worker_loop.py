"""The loop of a process that examines files for the scan."""

import os
import pickle
import select
import sys
import warnings

from PIL import Image

from .format import UnusableFileError
from .mask_ids import MaskIds
from .reading import FileInfo, Stored, examine

_IDLE_SECONDS = 20


def _answer(file: Stored, view: str, max_pixels: int, mask_ids: MaskIds) -> FileInfo | Exception:
    try:
        return examine(file, view, max_pixels, mask_ids)
    except (UnusableFileError, MemoryError, OSError) as error:
        return error


def serve() -> None:
    """Answers requests on standard input until it closes, or none comes for a while."""
    warnings.simplefilter("ignore")
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # decoders may print
    while select.select([sys.stdin], [], [], _IDLE_SECONDS)[0] and sys.stdin.buffer.peek():  # type: ignore[union-attr]
        files, question, Image.MAX_IMAGE_PIXELS = pickle.load(sys.stdin.buffer)
        pickle.dump([_answer(file, *question) for file in files], answers)
        answers.flush()
