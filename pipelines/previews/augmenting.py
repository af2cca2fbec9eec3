"""Writes a recipe's outputs to disk."""

import io
import os
from pathlib import Path

import numpy as np
from PIL import Image

from dali_norm._arguments import choice

from ..arguments import integer
from ..devices import choose_device
from ..recipes.plan import plan_for
from ..recipes.ready import find_recipe
from ..recipes.recipe import Recipe
from ..recipes.run import Run
from ..sources.folder import Data, Folder, as_source
from ..sources.kinds import IMAGES
from ..sources.sampling import spread
from ..terminal import progress_bar
from ..writing import whole_folder
from .pictures import contact_sheet, thumbnail
from .true_colours import Painter

CONTACT_SHEET = "contact_sheet.png"
FORMATS = ("npy", "png")
_MOST_SHOWN, _MOST_VARIANTS_SHOWN = 64, 8


def _save_array(array: np.ndarray, path: Path) -> None:
    # NumPy's own writing does not say why it failed.
    np.save(content := io.BytesIO(), array)
    path.write_bytes(content.getbuffer())


def augment(
    data: Data,
    out: str | os.PathLike,
    pipeline: Recipe | str = "train",
    *,
    variants: int = 1,
    limit: int | None = None,
    format: str = "npy",
    device: str | None = None,
    backend: str = "plugin",
    batch_size: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> int:
    """Makes the folder `out`, with a contact sheet and ``a/b.jpg.npy`` for each ``a/b.jpg``.

    Args:
        variants: Outputs for each file. Several are named ``a/b.jpg.1.npy`` and so on.
        limit: Takes only that many files, spread over the data.
        format: "npy" for the tensors, or "png" for pictures with the normalization undone.

    Returns:
        The number of outputs.
    """
    if not isinstance(out, str | os.PathLike):
        raise TypeError(f"`out` is a {type(out).__name__}; expected one path.")
    choice("format", format, FORMATS)
    variants = integer("variants", variants, 1)
    recipe, device = find_recipe(pipeline), choose_device(device, backend)
    source = as_source(data, recipe.kind, progress=progress)
    inside = isinstance(source, Folder) and Path(source.absolute(source.path)).resolve()
    if inside and Path(out).resolve().is_relative_to(inside):
        raise ValueError(f"{out} is within the input {source.path}; expected a folder outside it.")
    # One variant of all the files at a time, so that a mixer has different files to mix.
    chosen = spread(len(source), limit)
    count, shown = len(chosen), min(variants, _MOST_VARIANTS_SHOWN)
    plan = plan_for(source, recipe.stages, device, backend)
    painter = Painter(plan, has_colours=recipe.kind == IMAGES.name)
    run = Run(
        plan, source, painter.nodes, indices=chosen * variants,
        batch_size=batch_size, seed=seed, unfused=painter.measured is not None,
    )  # fmt: skip
    rows: dict[int, list[Image.Image]] = {n: [] for n in spread(count, _MOST_SHOWN // shown)}
    samples = ((batches, position) for paths, (_, batches) in run for position in range(len(paths)))
    names = [source.relative_path(source.files[index]) for index in chosen]
    with whole_folder(out) as draft, progress_bar("Writing", count * variants, progress) as advance:
        for number, (batches, position) in enumerate(samples):
            variant, index = divmod(number, count)
            # The old extension stays, or a.jpg and a.png would share a name.
            target = draft / f"{names[index]}{f'.{variant + 1}' * (variants > 1)}.{format}"
            target.parent.mkdir(parents=True, exist_ok=True)
            if format == "png":
                painter.output(batches, position).save(target)
            else:
                _save_array(np.array(batches[0][position].as_cpu()), target)
            if index in rows and variant == 0:
                rows[index].append(thumbnail(painter.original(batches, position), painter.panels))
            if index in rows and variant < shown:
                rows[index].append(thumbnail(painter.output(batches, position), painter.panels))
            advance(1)
        contact_sheet([(names[n], row) for n, row in rows.items()]).save(draft / CONTACT_SHEET)
    return count * variants
