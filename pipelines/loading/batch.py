"""What the loader yields, and how DALI's outputs become it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode
from nvidia.dali.tensors import TensorListCPU, TensorListGPU

from ..recipes.affines import AFFINE, Affines
from ..recipes.graph import Graph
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
    and for NIfTI scans the "affine" from the output's voxels to the world.
    """

    images: torch.Tensor
    labels: torch.Tensor
    indices: torch.Tensor
    masks: torch.Tensor | None = None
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
        images = self.images.to(*arguments, non_blocking=non_blocking, **options)

        def moved(x: Any) -> Any:
            return x.to(images.device, non_blocking=non_blocking) if hasattr(x, "to") else x

        fields = {name: moved(values) for name, values in self.fields.items()}
        labels, masks = moved(self.labels), moved(self.masks)
        return replace(self, images=images, labels=labels, masks=masks, fields=fields)


def batch_nodes(graph: Graph, device: str, affines: Affines | None) -> list[DataNode]:
    nodes = [graph.outputs[name] for name in (LABEL, MASK) if name in graph.outputs]
    labels, *masks = (node.gpu() if device == "gpu" else node for node in nodes)
    masks = [fn.cast(x, dtype=types.INT64) for x in masks]
    return [graph.outputs[IMAGE], labels, *masks, *(affines.nodes(graph) if affines else [])]


def _tensor(samples: TensorListCPU | TensorListGPU) -> torch.Tensor:
    import torch

    if not samples.is_dense_tensor():
        raise ValueError(
            "The samples of a batch differ in shape; expected a pipeline that resizes or crops "
            "them to one size, or batch_size=1."
        )
    return torch.from_dlpack(samples.as_tensor())


def to_batch(
    delivery: Delivery, graph: Graph, source: Source, affines: Affines | None, channels_last: bool
) -> Batch:
    import torch

    load, count = delivery.load, 2 + (MASK in graph.outputs)
    images, labels, *masks = map(_tensor, delivery.outputs[:count])
    if channels_last:
        images = images.movedim(1, -1).contiguous().movedim(-1, 1)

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
    return Batch(images, labels, indices, masks[0] if masks else None, is_padding, rows, fields)


def ignore_padding(batch: Batch, mask_fill: int) -> None:
    """So that an evaluation counts no sample twice. A mean loss over nothing would be NaN."""
    padding = batch.is_padding
    if not padding.any() or padding.all():
        return
    if not batch.labels.is_floating_point():
        batch.labels[padding] = PADDING_LABEL
    if batch.masks is not None and mask_fill == PADDING_LABEL:
        batch.masks[padding] = PADDING_LABEL
