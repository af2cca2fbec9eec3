"""What the loader yields, and how DALI's outputs become it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from ..recipes.affines import AFFINE, Affines
from ..recipes.graph import Graph
from ..recipes.run import to_tensor
from ..recipes.stream import Delivery
from ..sources.fields import IMAGE, LABEL, MASK, Column, taken
from ..sources.labels import PADDING_LABEL
from ..sources.source import Source

if TYPE_CHECKING:
    import torch


@dataclass(eq=False)
class Batch:
    """A pair of ``images, labels``, or of ``images, masks`` where there are masks.

    `indices` point into the data's `files`, and `rows` into the list as it was given, before any
    file was skipped. Both are on the CPU, as is `is_padding`. `fields` has the data's own columns,
    and for NIfTI scans the "affine" from the output's voxels to the world. After `Views`, `images`
    and `masks` are lists.
    """

    images: Any
    labels: torch.Tensor
    indices: torch.Tensor
    masks: Any = None
    is_padding: torch.Tensor = None
    rows: torch.Tensor = None
    fields: dict[str, Any] = field(default_factory=dict)

    @property
    def padding(self) -> torch.Tensor:
        """True for a sample that only fills up the batch. It is on the labels' device."""
        return self.is_padding.to(self.labels.device)

    def _pair(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.images, self.labels if self.masks is None else self.masks

    def __iter__(self) -> Iterator[torch.Tensor]:
        return iter(self._pair())

    def __getitem__(self, index: int) -> torch.Tensor:
        return self._pair()[index]

    def __len__(self) -> int:
        return 2

    def to(self, *arguments: object, non_blocking: bool = False, **options: object) -> Batch:
        """As `Tensor.to` for the images. Labels, masks and fields follow, but keep their type."""
        images = each(lambda x: x.to(*arguments, non_blocking=non_blocking, **options), self.images)
        device = listed(images)[0].device

        def moved(x: Any) -> Any:
            return x.to(device, non_blocking=non_blocking) if hasattr(x, "to") else x

        fields = {name: moved(values) for name, values in self.fields.items()}
        labels, masks = moved(self.labels), each(moved, self.masks)
        return replace(self, images=images, labels=labels, masks=masks, fields=fields)


def listed(views: Any) -> list[torch.Tensor]:
    return views if isinstance(views, list) else [views] * (views is not None)


def each(change: Callable[[torch.Tensor], torch.Tensor], views: Any) -> Any:
    return list(map(change, views)) if isinstance(views, list) else change(views)


def batch_nodes(graph: Graph, device: str, affines: Affines | None) -> list[DataNode]:
    nodes = [graph.outputs[LABEL], *graph.of_field(MASK)]
    labels, *masks = (node.gpu() if device == "gpu" else node for node in nodes)
    masks = [fn.cast(x, dtype=types.INT64) for x in masks]
    return [labels, *graph.of_field(IMAGE), *masks, *(affines.nodes(graph) if affines else [])]


def _apart(views: Any) -> list[torch.Tensor]:
    """DALI computes equal views once, but a loop may write to one of them."""
    places = [x.data_ptr() for x in views]
    return [x.clone() if places.index(places[n]) < n else x for n, x in enumerate(views)]


def to_batch(
    delivery: Delivery, graph: Graph, source: Source, affines: Affines | None, channels_last: bool
) -> Batch:
    import torch

    load, views = delivery.load, len(graph.of_field(IMAGE))
    count = 1 + views + len(graph.of_field(MASK))
    labels, *tensors = map(to_tensor, delivery.outputs[:count])
    parts = tensors[:views], tensors[views:]
    images, masks = ((own if graph.views else own[0]) if own else None for own in parts)
    if graph.views:
        images, masks = _apart(images), masks and _apart(masks)
    if channels_last:
        images = each(lambda x: x.movedim(1, -1).contiguous().movedim(-1, 1), images)

    def passengers(column: Column) -> Column:
        values = taken(column, load.indices.tolist())
        if isinstance(values, list):
            return values
        return torch.as_tensor(values).to(labels.device, non_blocking=True)

    indices, is_padding, rows = map(torch.from_numpy, (load.indices, load.padding, load.rows))
    fields = {name: passengers(column) for name, column in source.fields.items()}
    if affines:
        found = affines.of(load.rows.tolist(), graph, delivery.outputs[count:])
        fields[AFFINE] = torch.from_numpy(found).to(labels.device, non_blocking=True)
    return Batch(images, labels, indices, masks, is_padding, rows, fields)


def ignore_padding(batch: Batch, mask_fill: int) -> None:
    """So that an evaluation counts no sample twice. A mean loss over nothing would be NaN."""
    padding = batch.is_padding
    if not padding.any() or padding.all():
        return
    if not batch.labels.is_floating_point():
        batch.labels[padding] = PADDING_LABEL
    for masks in listed(batch.masks) if mask_fill == PADDING_LABEL else []:
        masks[padding] = PADDING_LABEL
