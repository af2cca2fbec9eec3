"""The commands and their options."""

import json
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .. import ranks
from ..checking import checker
from ..checking.doctor import diagnose
from ..models.pretrained import pretrained
from ..previews import augmenting, pictures
from ..recipes.ready import READY, find_recipe
from ..recipes.recipe import Recipe
from ..sources.folder import Folder
from ..stages.operators import Normalize
from ..statistics.measuring import compute_statistics
from ..statistics.percentiles import checked_percentiles
from ..terminal import cause_of, printable

MISMATCH, BAD_INPUT = 1, 2

app = typer.Typer(
    help="Run and check DALI normalization pipelines.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Input = Annotated[
    str,
    typer.Argument(metavar="PATH", help="An image, a flat folder or a folder of class folders."),
]
Model = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Use a pretrained model's own pipeline: a hub name or folder."
    ),
]
PipelineName = Annotated[
    str, typer.Option(metavar="NAME", help=f"{', '.join(READY)}; or module:name.")
]
StatisticsSource = Annotated[
    str | None,
    typer.Option(metavar="SOURCE", help="Normalize with a preset, or a file written by stats."),
]
Backend = Annotated[str, typer.Option(metavar="B", help="plugin, numba or python.")]
Device = Annotated[
    str | None,
    typer.Option(metavar="D", help="cpu or gpu. By default the GPU, if the backend can use one."),
]
BatchSize = Annotated[int | None, typer.Option(help="By default chosen from the files' size.")]
Seed = Annotated[int, typer.Option(help="For the random stages.")]
Scan = Annotated[bool, typer.Option(help="Look for unusable files first.")]
Strict = Annotated[bool, typer.Option("--strict", help="Refuse unusable files, not skip them.")]
MaxPixels = Annotated[
    int | None, typer.Option(help="Skip larger files. By default 100 million for images.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def _say(text: object, *, error: bool = False) -> None:
    typer.echo(printable(text), err=error)


def _print_table(headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
    Console().print(table)


def _verdict(ok: bool, failure: str) -> Text:
    return Text("ok", "green") if ok else Text(failure, "bold red")


@contextmanager
def _one_line_errors() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say(f"Warning: {message}", error=True)
        try:
            yield
        # Users' own stages may raise anything, and a traceback's exit status means a mismatch.
        except Exception as error:
            is_expected = isinstance(
                error, ValueError | TypeError | OSError | RuntimeError | MemoryError
            )
            kind = "" if is_expected else f"{type(error).__name__}: "
            _say(f"Error: {kind}{cause_of(error)}", error=True)
            raise typer.Exit(BAD_INPUT) from error


def _open_folder(path: str, **options: Any) -> Folder:
    folder = Folder(path, progress=True, **options)
    for file in folder.skipped if ranks.group_rank()[0] == 0 else []:
        _say(f"Skipped {file.path}: {file.reason}", error=True)
    return folder


def _recipe(
    context: typer.Context, pipeline: str, statistics: str | None, model: str | None
) -> Recipe:
    if model is not None:
        for name in "pipeline", "statistics":
            if getattr(context.get_parameter_source(name), "name", None) != "DEFAULT":
                raise ValueError(f"--model and --{name} were both given; expected only one.")
        return pretrained(model)
    recipe = find_recipe(pipeline)
    if statistics is None:
        return recipe
    *earlier, last = recipe.stages
    if type(last) is not Normalize:
        raise ValueError(f"--statistics needs a pipeline that ends in normalize, not {last.name}.")
    normalize = Normalize(statistics, flip_probability=last.flip_probability, **last.keywords)
    return Recipe(*earlier, normalize)


@app.command()
def check(
    context: typer.Context,
    path: Input,
    pipeline: PipelineName = "default",
    backend: Backend = "plugin",
    device: Device = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw each stage beside its reference.")
    ] = None,
    as_json: AsJson = False,
    statistics: StatisticsSource = None,
    model: Model = None,
    limit: Annotated[int | None, typer.Option(help="Check only this many files.")] = None,
    batch_size: BatchSize = None,
    seed: Seed = 0,
    scan: Scan = True,
    strict: Strict = False,
    max_pixels: MaxPixels = None,
) -> None:
    """Compare each stage with the CPU reference. Exits 1 on a mismatch."""
    with _one_line_errors():
        recipe = _recipe(context, pipeline, statistics, model)
        folder = _open_folder(
            path, kind=recipe.kind, scan=scan, strict=strict, max_pixels=max_pixels
        )
        if plot is not None:
            pictures.format_of(plot)
            folder.refuse_overwriting(plot)
        report = checker.check(
            folder, recipe, device=device, backend=backend, batch_size=batch_size, limit=limit,
            seed=seed, progress=True,
        )  # fmt: skip
        if plot is not None:
            pictures.plot(report, plot)
    if as_json:
        typer.echo(json.dumps(report.to_json()))
    else:
        rows = [
            (s.name, f"{s.max_error:.3g}", f"{s.tolerance:.3g}", _verdict(s.ok, "WRONG"))
            for s in report.stages
        ]
        _print_table(("stage", "max error", "tolerance", "result"), rows)
        _say(report)
    if not report.ok:
        raise typer.Exit(MISMATCH)


@app.command()
def augment(
    context: typer.Context,
    path: Input,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    pipeline: PipelineName = "train",
    backend: Backend = "plugin",
    device: Device = None,
    as_json: AsJson = False,
    statistics: StatisticsSource = None,
    model: Model = None,
    batch_size: BatchSize = None,
    seed: Seed = 0,
    scan: Scan = True,
    strict: Strict = False,
    max_pixels: MaxPixels = None,
) -> None:
    """Write each file's output as .npy, and a contact sheet."""
    with _one_line_errors():
        recipe = _recipe(context, pipeline, statistics, model)
        folder = _open_folder(
            path, kind=recipe.kind, scan=scan, strict=strict, max_pixels=max_pixels
        )
        augmenting.augment(
            folder, out, recipe, device=device, backend=backend, batch_size=batch_size, seed=seed,
            progress=True,
        )  # fmt: skip
    sheet = str(out / augmenting.CONTACT_SHEET)
    if as_json:
        skipped = [file._asdict() for file in folder.skipped]
        typer.echo(json.dumps({"arrays": len(folder), "contact_sheet": sheet, "skipped": skipped}))
    else:
        _say(f"Wrote {len(folder)} array{'s' * (len(folder) != 1)} and {sheet}.")


def _numbers(text: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError as error:
        raise ValueError(
            f"--percentiles is {text!r}; expected numbers such as 0.5,99.5."
        ) from error


@app.command()
def stats(
    path: Input,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save them as JSON.")] = None,
    kind: Annotated[str, typer.Option(metavar="K", help="images, bands or arrays.")] = "images",
    percentiles: Annotated[
        str | None, typer.Option(metavar="Q,Q", help="Add exact percentiles, such as 0.5,99.5.")
    ] = None,
    device: Annotated[str, typer.Option(metavar="D", help="cpu or gpu.")] = "cpu",
    as_json: AsJson = False,
    backend: Backend = "plugin",
    batch_size: BatchSize = None,
    scan: Scan = True,
    strict: Strict = False,
    max_pixels: MaxPixels = None,
) -> None:
    """Compute the mean and stddev of each channel, over all pixels."""
    with _one_line_errors(), ranks.joined_ranks():
        wanted = () if percentiles is None else checked_percentiles(_numbers(percentiles))
        folder = _open_folder(
            path, kind=kind, scan=scan, strict=strict, max_pixels=max_pixels, distributed=True
        )
        if out is not None:
            folder.refuse_overwriting(out)
        result = compute_statistics(
            folder, percentiles=wanted, device=device, backend=backend, batch_size=batch_size,
            progress=True,
        )  # fmt: skip
        if ranks.group_rank()[0] != 0:
            return
        if out is not None:
            result.save(out)
    if as_json:
        typer.echo(json.dumps(result.to_json()))
        return
    columns = {"mean": result.mean, "stddev": result.stddev}
    columns |= {f"{q}%": values for q, values in (result.percentiles or {}).items()}
    names = "RGB" if kind == "images" else range(len(result.mean))
    rows = [
        (name, *(f"{values[index]:.7g}" for values in columns.values()))
        for index, name in enumerate(names)
    ]
    _print_table(("channel", *columns), rows)
    scale = "-".join(map(str, result.value_range)) if result.value_range else "the files' own"
    _say(f"Images: {result.images:,}. Pixels: {result.pixels:,}. Scale: {scale}.")


@app.command()
def doctor(as_json: AsJson = False) -> None:
    """Show versions, which backends work, and how to mend those that don't."""
    findings = diagnose()
    if as_json:
        typer.echo(json.dumps(findings))
        return
    facts = findings["versions"] | {"nvidia driver": findings["driver"], "gpus": findings["gpus"]}
    _print_table(("component", "found"), [(name, value or "none") for name, value in facts.items()])
    _say("")
    backends = findings["backends"]
    rows = [(b["backend"], b["device"], _verdict(b["ok"], "unavailable")) for b in backends]
    _print_table(("backend", "device", "result"), rows)
    for broken in (b for b in backends if not b["ok"]):
        advice = " ".join(filter(None, (broken["problem"], broken["remedy"])))
        _say("")
        _say(f"{broken['backend']} on the {broken['device'].upper()}: {advice}")


def main() -> None:
    # A file name that the terminal's encoding lacks must not stop the report.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="dali-norm")
