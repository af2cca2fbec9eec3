"""Writes a recipe's outputs to disk."""

import io
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from nvidia.dali.data_node import DataNode
from PIL import Image

from dali_norm._arguments import choice

from ..arguments import integer
from ..devices import choose_device
from ..recipes.finding import Pipeline, find_recipe
from ..recipes.graph import Graph
from ..recipes.plan import plan_for
from ..recipes.run import Run
from ..sources.folder import Data, Folder, as_source
from ..sources.kinds import IMAGES
from ..sources.sampling import spread
from ..sources.source import Source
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


def _output_names(source: Source, indices: Sequence[int]) -> list[str]:
    """A shard may have several samples of one name."""
    names: dict[str, None] = {}
    for index in indices:
        name = source.relative_path(source.name(index))
        while name in names:
            name += f".row{source.row_array[index]}"
        names[name] = None
    return list(names)


def augment(
    data: Data,
    out: str | os.PathLike,
    pipeline: Pipeline = "train",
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
        variants: Outputs for each file. Several are named ``a/b.jpg.1.npy`` and so on. Each view
            of one is a file, as ``a/b.jpg.view1.npy``.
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
    plan = plan_for(source, recipe.stages, device, backend)
    count, views = len(chosen), range(len(plan.paths()))
    shown = min(variants, max(_MOST_VARIANTS_SHOWN // len(views), 1))
    painters = [Painter(plan, view, has_colours=recipe.kind == IMAGES.name) for view in views]

    def nodes(graph: Graph) -> list[DataNode]:
        return [node for painter in painters for node in painter.nodes(graph)]

    run = Run(
        plan, source, nodes, indices=chosen * variants, batch_size=batch_size, seed=seed,
        unfused=any(painter.measured for painter in painters),
    )  # fmt: skip
    ends = list(itertools.accumulate((len(own.nodes(run.graph)) for own in painters), initial=0))
    sheet = spread(count, max(_MOST_SHOWN // (shown * len(views)), 1))
    rows: dict[int, list[Image.Image]] = {n: [] for n in sheet}
    samples = (
        (batches, position, view)
        for paths, (_, batches) in run
        for position in range(len(paths))
        for view in views
    )
    names = _output_names(source, chosen)
    with whole_folder(out) as draft, progress_bar("Writing", count * variants, progress) as advance:
        for number, (batches, position, view) in enumerate(samples):
            variant, index = divmod(number // len(views), count)
            painter, own = painters[view], batches[ends[view] : ends[view + 1]]
            # The old extension stays, or a.jpg and a.png would share a name.
            which = f".{variant + 1}" * (variants > 1) + f".view{view + 1}" * plan.has_views
            target = draft / f"{names[index]}{which}.{format}"
            target.parent.mkdir(parents=True, exist_ok=True)
            if format == "png":
                painter.output(own, position).save(target)
            else:
                _save_array(np.array(own[0][position].as_cpu()), target)
            if index in rows and variant == view == 0:
                rows[index].append(thumbnail(painter.original(own, position), painter.panels))
            if index in rows and variant < shown:
                rows[index].append(thumbnail(painter.output(own, position), painter.panels))
            advance(view == 0)
        captions = [
            f"variant {variant + 1}" + f", view {view + 1}" * plan.has_views
            for variant, view in itertools.product(range(shown), views)
        ]
        contact_sheet([(names[n], row) for n, row in rows.items()], captions).save(
            draft / CONTACT_SHEET
        )
    return count * variants * len(views)
