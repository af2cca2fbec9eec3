"""What the loader yields, and how DALI's outputs become it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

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

    `indices`, on the CPU, point into the data's `files`. `fills_up` is `padding` on the CPU.
    """

    images: torch.Tensor
    labels: torch.Tensor
    indices: torch.Tensor
    masks: torch.Tensor | None = None
    fills_up: torch.Tensor | None = None

    @property
    def padding(self) -> torch.Tensor:
        """True for a sample that only fills up the batch."""
        if self.fills_up is not None:  # a mixed label does not tell
            return self.fills_up.to(self.labels.device)
        if self.labels.is_floating_point():
            return self.labels.isnan().reshape(len(self.labels), -1).any(dim=1)
        return self.labels == PADDING_LABEL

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


def to_batch(delivery: Delivery, channels_last: bool) -> Batch:
    import torch

    images, labels, *masks = map(_tensor, delivery.outputs)
    indices, padding = map(torch.from_numpy, delivery.load.order)
    if channels_last:
        images = images.movedim(1, -1).contiguous().movedim(-1, 1)
    if masks and padding.any():
        masks[0][padding] = PADDING_LABEL
    return Batch(images, labels, indices, masks[0] if masks else None, padding)
