"""What the loader yields, and how DALI's outputs become it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode
from nvidia.dali.tensors import TensorListCPU, TensorListGPU

from ..recipes.chain import Chain
from ..recipes.stream import Delivery
from ..sources.labels import PADDING_LABEL
from ..stages.stage import IMAGE, LABEL, MASK

if TYPE_CHECKING:
    import torch


@dataclass(eq=False)
class Batch:
    """A pair of ``images, labels``, or of ``images, masks`` where there are masks.

    `indices` point into the data's `files`, and `rows` into the list as it was given, before any
    file was skipped. Both are on the CPU, as is `fills_up`, which `padding` copies.
    """

    images: torch.Tensor
    labels: torch.Tensor
    indices: torch.Tensor
    masks: torch.Tensor | None = None
    fills_up: torch.Tensor | None = None
    rows: torch.Tensor | None = None

    @property
    def padding(self) -> torch.Tensor:
        """True for a sample that only fills up the batch."""
        flags = self.indices < 0 if self.fills_up is None else self.fills_up
        return flags.to(self.labels.device)

    def _pair(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.images, self.labels if self.masks is None else self.masks

    def __iter__(self) -> Iterator[torch.Tensor]:
        return iter(self._pair())

    def __getitem__(self, index: int) -> torch.Tensor:
        return self._pair()[index]

    def __len__(self) -> int:
        return 2

    def to(self, *arguments: object, non_blocking: bool = False, **options: object) -> Batch:
        """As `Tensor.to` for the images. Labels and masks follow them, but keep their type."""
        images = self.images.to(*arguments, non_blocking=non_blocking, **options)
        labels, masks = (
            None if tensor is None else tensor.to(images.device, non_blocking=non_blocking)
            for tensor in (self.labels, self.masks)
        )
        return replace(self, images=images, labels=labels, masks=masks)


def batch_nodes(chain: Chain, device: str) -> list[DataNode]:
    nodes = [chain.fields[name].node for name in (LABEL, MASK) if name in chain.fields]
    labels, *masks = (node.gpu() if device == "gpu" else node for node in nodes)
    return [chain.fields[IMAGE].node, labels, *(fn.cast(x, dtype=types.INT64) for x in masks)]


def _tensor(samples: TensorListCPU | TensorListGPU) -> torch.Tensor:
    import torch

    if not samples.is_dense_tensor():
        raise ValueError(
            "The samples of a batch differ in shape; expected a pipeline that resizes or crops "
            "them to one size, or batch_size=1."
        )
    return torch.from_dlpack(samples.as_tensor())


def to_batch(delivery: Delivery, rows: np.ndarray, channels_last: bool) -> Batch:
    import torch

    images, labels, *masks = map(_tensor, delivery.outputs)
    indices, padding = delivery.load.order
    if channels_last:
        images = images.movedim(1, -1).contiguous().movedim(-1, 1)
    on_cpu = map(torch.from_numpy, (indices, padding, rows[indices]))
    return Batch(images, labels, next(on_cpu), masks[0] if masks else None, *on_cpu)


def ignore_padding(batch: Batch, mask_fill: int) -> None:
    """So that an evaluation counts no sample twice. A mean loss over nothing would be NaN."""
    padding = batch.fills_up
    assert padding is not None
    if not padding.any() or padding.all():
        return
    if not batch.labels.is_floating_point():
        batch.labels[padding] = PADDING_LABEL
    if batch.masks is not None and mask_fill == PADDING_LABEL:
        batch.masks[padding] = PADDING_LABEL
