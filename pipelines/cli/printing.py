"""What the commands print: text, tables, JSON and errors."""

import json
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..terminal import cause_of, printable

BAD_INPUT = 2


def _write(text: str, *, error: bool = False) -> None:
    stream = sys.stderr if error else sys.stdout
    try:
        stream.write(text)
        stream.flush()
    except OSError as failure:
        # Or Python would try again as it exits, and change the exit status.
        with suppress(OSError), open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        if not error:
            raise OSError(f"Cannot write to standard output: {failure.strerror}.") from failure


def say(*lines: object, error: bool = False) -> None:
    _write("".join(f"{printable(line)}\n" for line in lines), error=error)


def say_json(value: object) -> None:
    _write(f"{json.dumps(value)}\n")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
    # Rich itself would exit with 1 on a closed pipe, which means a mismatch.
    console = Console()
    with console.capture() as captured:
        console.print(table)
    _write(captured.get())


def verdict(ok: bool, failure: str) -> Text:
    return Text("ok", "green") if ok else Text(failure, "bold red")


@contextmanager
def one_line_errors() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}", error=True)
        try:
            yield
        # Users' own stages may raise anything, and a traceback's exit status means a mismatch.
        except Exception as error:
            is_expected = isinstance(
                error, ValueError | TypeError | OSError | RuntimeError | MemoryError
            )
            kind = "" if is_expected else f"{type(error).__name__}: "
            say(f"Error: {kind}{cause_of(error)}", error=True)
            raise typer.Exit(BAD_INPUT) from error
