"""Progress bars, warnings, and text that is safe to print."""

import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


def printable(text: object) -> str:
    """Escapes control characters, and the bytes of a file name that are not text."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def described(value: object) -> str:
    """A bad argument for a message: as it is if that is short, or else by its type."""
    text = repr(value)
    return text if len(text) <= 80 and text.isprintable() else f"a {type(value).__name__}"


def warn(text: str, category: type[Warning] = UserWarning) -> None:
    """Points at the user's own line, however deep in the package it is called."""
    frame, level = sys._getframe(), 1  # noqa: SLF001
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("dali_norm."):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, category, level)


@contextmanager
def progress_bar(title: str, total: int, shown: bool) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. It is drawn on standard error, if a terminal."""
    console = Console(stderr=True)
    if not (shown and console.is_terminal):
        yield lambda count: None
        return
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(title, total=total)
        yield lambda count: bar.advance(task, count)


def cause_of(error: BaseException) -> str:
    """One line, without the tracebacks that DALI wraps around an operator's message."""
    text = str(error) or type(error).__name__
    _, is_from_dali, cause = text.rpartition("encountered:\n")
    if is_from_dali:
        text = re.split(r"\n(?:C\+\+ context|Stacktrace|Current pipeline|\nAt:)", cause)[0]
    if is_from_dali or isinstance(error, RuntimeError):
        text = " ".join(text.split())
    return printable(text)
