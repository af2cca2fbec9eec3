"""The commands and their options."""

import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.text import Text

from .. import ranks
from ..checking import checker
from ..checking.doctor import diagnose, installed_version
from ..checking.report import StageResult
from ..measuring.percentiles import checked_percentiles
from ..measuring.statistics import compute_statistics, kind_for
from ..previews import augmenting, pictures
from ..recipes.ready import READY
from ..sources.folder import opened_path
from ..sources.skipping import SkippedFilesWarning
from ..sources.source import Source
from ..stages.array_decoders import NoData, bands_of
from ..statistics import Statistics
from .choosing import chosen_recipe, is_given
from .printing import one_line_errors, print_table, say, say_json, verdict

MISMATCH = 1

app = typer.Typer(
    help="Run and check DALI normalization pipelines.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Input = Annotated[
    str,
    typer.Argument(
        metavar="PATH", help="An image, a flat folder, one of class folders, or tar shards."
    ),
]
Model = Annotated[
    str | None, typer.Option(metavar="NAME", help="A pretrained model's hub name or folder.")
]
PipelineName = Annotated[
    str, typer.Option(metavar="NAME", help=f"{', '.join(READY)}; or module:name.")
]
StatisticsSource = Annotated[
    str | None,
    typer.Option(metavar="SOURCE", help="Normalize with a preset, or a file written by stats."),
]
Size = Annotated[
    str | None, typer.Option(metavar="N|HxW|DxHxW", help="The output's size, for a ready pipeline.")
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
Masks = Annotated[
    str | None, typer.Option(metavar="DIR", help="A folder with a mask of each file's name.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        with one_line_errors():
            say(f"dali-norm {installed_version('dali-norm') or '(not installed)'}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def _open_folder(path: str, **options: Any) -> Source:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SkippedFilesWarning)  # all of them are listed instead
        folder = opened_path(path, progress=True, **options)
    for file in folder.skipped if ranks.group_rank()[0] == 0 else []:
        say(f"Skipped {file.path}: {file.reason}", error=True)
    return folder


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """By an exception, so that a draft is removed on the way out."""
    usual = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, usual)


def _row(stage: StageResult) -> tuple[object, ...]:
    if not stage.checked:
        return stage.name, "", "", Text("unchecked", "yellow" if stage.ok else "bold red")
    numbers = f"{stage.max_error:.3g}", f"{stage.tolerance:.3g}"
    return stage.name, *numbers, verdict(stage.ok, "WRONG")


@app.command()
def check(
    context: typer.Context,
    path: Input,
    pipeline: PipelineName = "default",
    masks: Masks = None,
    backend: Backend = "plugin",
    device: Device = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw each stage beside its reference.")
    ] = None,
    as_json: AsJson = False,
    statistics: StatisticsSource = None,
    model: Model = None,
    size: Size = None,
    limit: Annotated[int | None, typer.Option(help="Check only this many files.")] = None,
    cache: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Also check a cache, such as 2GB.")
    ] = None,
    batch_size: BatchSize = None,
    seed: Seed = 0,
    scan: Scan = True,
    strict: Strict = False,
    max_pixels: MaxPixels = None,
) -> None:
    """Compare each stage with the CPU reference. Exits 1 on a mismatch."""
    with one_line_errors():
        recipe = chosen_recipe(context, pipeline, statistics, model, size)
        folder = _open_folder(
            path, kind=recipe.kind, masks=masks, scan=scan, strict=strict, max_pixels=max_pixels
        )
        if plot is not None:
            pictures.format_of(plot)
            folder.refuse_overwriting(plot)
        report = checker.check(
            folder, recipe, device=device, backend=backend, batch_size=batch_size, limit=limit,
            seed=seed, cache=cache, progress=True,
        )  # fmt: skip
        if plot is not None:
            pictures.plot(report, plot)
        if as_json:
            say_json(report.to_json())
        else:
            print_table(("stage", "max error", "tolerance", "result"), map(_row, report.stages))
            say(*str(report).split("\n"))
    if not report.ok:
        raise typer.Exit(MISMATCH)


@app.command()
def augment(
    context: typer.Context,
    path: Input,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    pipeline: PipelineName = "train",
    masks: Masks = None,
    variants: Annotated[int, typer.Option(help="Outputs for each file.")] = 1,
    limit: Annotated[int | None, typer.Option(help="Take only this many files.")] = None,
    format: Annotated[
        str, typer.Option(metavar="F", help="npy for tensors, or png for pictures in true colours.")
    ] = "npy",
    size: Size = None,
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
    """Write each file's output, and a contact sheet of originals and variants."""
    with one_line_errors(), _exiting_on_sigterm():
        recipe = chosen_recipe(context, pipeline, statistics, model, size)
        folder = _open_folder(
            path, kind=recipe.kind, masks=masks, scan=scan, strict=strict, max_pixels=max_pixels
        )
        count = augmenting.augment(
            folder, out, recipe, variants=variants, limit=limit, format=format, device=device,
            backend=backend, batch_size=batch_size, seed=seed, progress=True,
        )  # fmt: skip
        sheet, noun = str(out / augmenting.CONTACT_SHEET), "array" if format == "npy" else "picture"
        if as_json:
            skipped = [file._asdict() for file in folder.skipped]
            say_json({f"{noun}s": count, "contact_sheet": sheet, "skipped": skipped})
        else:
            say(f"Wrote {count} {noun}{'s' * (count != 1)} and {sheet}.")


def _numbers(option: str, text: str, kind: type) -> list[Any]:
    try:
        return list(map(kind, text.split(",")))
    except ValueError as error:
        example = "0.5,99.5" if kind is float else "3,2,1"
        raise ValueError(f"--{option} is {text!r}; expected numbers such as {example}.") from error


def _nodata(text: str) -> NoData:
    try:
        return "file" if text == "file" else None if text.lower() == "none" else float(text)
    except ValueError as error:
        raise ValueError(f"--nodata is {text!r}; expected a number, file or none.") from error


@app.command()
def stats(
    context: typer.Context,
    path: Input,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save them as JSON.")] = None,
    kind: Annotated[str, typer.Option(metavar="K", help="images, bands or arrays.")] = "images",
    layout: Annotated[
        str | None, typer.Option(metavar="L", help="The arrays' axes, such as CHW.")
    ] = None,
    bands: Annotated[
        str | None, typer.Option(metavar="N,N", help="Only these, counted from 0.")
    ] = None,
    nodata: Annotated[
        str,
        typer.Option(
            metavar="V", help="The value to leave out: a number, file for its tag, or none."
        ),
    ] = "file",
    masks: Masks = None,
    over: Annotated[
        str, typer.Option(metavar="O", help="valid, or foreground for where the mask is above 0.")
    ] = "valid",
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
    """Compute the mean and stddev of each channel, over all valid pixels."""
    with one_line_errors(), ranks.joined_ranks():
        wanted = (
            ()
            if percentiles is None
            else checked_percentiles(_numbers("percentiles", percentiles, float))
        )
        kept = None if bands is None else bands_of(_numbers("bands", bands, int))
        value = _nodata(nodata)
        kind = kind if is_given(context, "kind") else kind_for(layout, kept, value)
        folder = _open_folder(
            path,
            kind=kind,
            masks=masks,
            scan=scan,
            strict=strict,
            max_pixels=max_pixels,
            distributed=True,
        )
        if out is not None:
            folder.refuse_overwriting(out)
        result = compute_statistics(
            folder, layout=layout, bands=kept, nodata=value, over=over, percentiles=wanted,  # type: ignore[arg-type]
            device=device, backend=backend, batch_size=batch_size, progress=True,
        )  # fmt: skip
        if ranks.group_rank()[0] != 0:
            return
        if out is not None:
            result.save(out)
        if as_json:
            say_json(result.to_json())
        else:
            _print_statistics(result, kind, kept)


def _print_statistics(result: Statistics, kind: str, bands: list[int] | None) -> None:
    columns = {"mean": result.mean, "stddev": result.stddev}
    columns |= {f"{q}%": values for q, values in (result.percentiles or {}).items()}
    names = ["RGB"[n] if kind == "images" else n for n in bands or range(len(result.mean))]
    rows = [
        (name, *(f"{values[index]:.7g}" for values in columns.values()))
        for index, name in enumerate(names)
    ]
    print_table(("channel", *columns), rows)
    scale = "-".join(map(str, result.value_range)) if result.value_range else "the files' own"
    say(f"Images: {result.images:,}. Pixels: {result.pixels:,}. Scale: {scale}.")


@app.command()
def doctor(as_json: AsJson = False) -> None:
    """Show versions, which backends work, and how to fix those that don't."""
    with one_line_errors():
        (say_json if as_json else _print_findings)(diagnose())


def _print_findings(findings: dict[str, Any]) -> None:
    facts = findings["versions"] | {"nvidia driver": findings["driver"], "gpus": findings["gpus"]}
    print_table(("component", "found"), [(name, value or "none") for name, value in facts.items()])
    say("")
    backends = findings["backends"]
    rows = [(b["backend"], b["device"], verdict(b["ok"], "unavailable")) for b in backends]
    print_table(("backend", "device", "result"), rows)
    for broken in (b for b in backends if not b["ok"]):
        advice = " ".join(filter(None, (broken["problem"], broken["remedy"])))
        say("")
        say(f"{broken['backend']} on the {broken['device'].upper()}: {advice}")


def main() -> None:
    # A file name that the terminal's encoding lacks must not stop the report.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="dali-norm")
