"""Writes a recipe's outputs to disk."""

import os
from pathlib import Path

import numpy as np

from ..recipes.ready import find_recipe
from ..recipes.recipe import Recipe
from ..recipes.run import Run
from ..runtime import choose_device, to_arrays
from ..sources.folder import Data, Folder, as_source
from ..terminal import progress_bar
from ..writing import whole_folder
from .pictures import contact_sheet, thumbnail

CONTACT_SHEET = "contact_sheet.png"
_MOST_THUMBNAILS = 64


def augment(
    data: Data,
    out: str | os.PathLike,
    pipeline: Recipe | str = "train",
    *,
    device: str | None = None,
    backend: str = "plugin",
    batch_size: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> None:
    """Makes the folder `out`, with a contact sheet and ``a/b.jpg.npy`` for each ``a/b.jpg``."""
    recipe, device = find_recipe(pipeline), choose_device(device, backend)
    folder = as_source(data, recipe.kind, progress=progress)
    inside = Path(folder.absolute(folder.path)).resolve()
    if isinstance(folder, Folder) and Path(out).resolve().is_relative_to(inside):
        raise ValueError(f"{out} is within the input {folder.path}; expected a folder outside it.")
    run = Run(
        recipe.stages, folder, batch_size=batch_size, device=device, backend=backend, seed=seed
    )
    shown = set(folder.files[:: -(-len(folder) // _MOST_THUMBNAILS)])
    tiles = []
    with whole_folder(out) as draft, progress_bar("Writing", len(folder), progress) as advance:
        for paths, (outputs,) in run:
            for path, array in zip(paths, to_arrays(outputs), strict=True):
                name = folder.relative_path(path)
                # The old extension stays, or a.jpg and a.png would share a name.
                target = draft / f"{name}.npy"
                target.parent.mkdir(parents=True, exist_ok=True)
                np.save(target, array)
                if path in shown:
                    tiles.append((thumbnail(array, outputs.layout()), name))
            advance(len(paths))
        contact_sheet(tiles).save(draft / CONTACT_SHEET)
