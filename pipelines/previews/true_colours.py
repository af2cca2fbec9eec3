"""Turns a recipe's output back into a picture, which shows what its stages did and nothing else."""

from collections.abc import Sequence

import numpy as np
from nvidia.dali.data_node import DataNode
from nvidia.dali.tensors import TensorListCPU, TensorListGPU
from PIL import Image

from ..recipes.graph import Graph
from ..recipes.plan import Plan, Step
from ..sources.fields import IMAGE, MASK
from ..stages.operators import MinMax, Normalize, OperatorStage
from .pictures import as_hwc, as_image
from .slices import as_dhw, centre_of, is_volume, three_slices, with_mask

_TAILS = 1, 99  # the percentiles that become black and white


def _normalizes(step: Step) -> bool:
    loses_scale = step.spec.value_range and not step.outputs[IMAGE].value_range
    return bool(loses_scale) or isinstance(step.stage, OperatorStage)


def _stretched(x: np.ndarray) -> Image.Image:
    """Each of the first three channels by its own percentiles."""
    shares = np.zeros((*x.shape[:2], 1 if x.shape[2] == 1 else 3), np.float32)
    for channel, plane in enumerate(np.moveaxis(x[..., :3].astype(float), 2, 0)):
        finite = plane[np.isfinite(plane)]
        low, high = np.percentile(finite, _TAILS) if finite.size else (0, 1)
        if low == high:  # a few spots on a plain ground
            low, high = finite.min(), finite.max()
        shares[..., channel] = (plane - low) / (high - low or 1)
    return as_image(shares)


def _fitted(before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gain and offset that give each channel of `after` the mean and stddev of `before`."""
    spreads = [x.std((0, 1), dtype=float) for x in (before, after)]
    gain = spreads[0] / np.where(spreads[1] > 0, spreads[1], np.inf)
    return gain, before.mean((0, 1), dtype=float) - gain * after.mean((0, 1), dtype=float)


class Painter:
    """Paints the samples of batches of its `nodes`, of which the first is one view's output."""

    def __init__(self, plan: Plan, view: int, has_colours: bool) -> None:
        """`view` counts from 0, which also stands for a recipe's only output."""
        self._view, path = view, plan.paths()[view]
        specs = [plan.steps[index].outputs[IMAGE] for index in path]
        self._decoding = next((index for index, spec in enumerate(specs) if spec.layout), -1)
        self._decoded_range = specs[self._decoding].value_range if has_colours else None
        self._range = specs[-1].value_range if has_colours else None
        self._inverse: tuple[np.ndarray, np.ndarray] | None = None
        # The first and the last step that normalize, where their effect has to be measured.
        self.measured: tuple[int, int] | None = None
        indices = [index for index in path if _normalizes(plan.steps[index])]
        self.panels = 3 if {*"DHW"} <= {*specs[self._decoding].layout} else 1
        is_stretched = bool(indices) and isinstance(plan.steps[indices[-1]].stage, MinMax)
        if self._decoded_range and (is_stretched or not self._range):
            first = plan.steps[indices[0]]
            self._range = first.spec.value_range
            if len(indices) == 1 and isinstance(first.stage, Normalize):
                self._inverse = first.stage.inverse(first.spec)
            self.measured = None if self._inverse else (indices[0], indices[-1])

    def nodes(self, graph: Graph) -> list[DataNode]:
        fields = [(graph.views or [graph.outputs])[self._view], graph.steps[self._decoding].outputs]
        if self.panels == 3:
            return [nodes[name] for name in (IMAGE, MASK) for nodes in fields if name in nodes]
        if self.measured:
            first, last = (graph.steps[index] for index in self.measured)
            fields += [first.inputs, last.fused or last.outputs]
        return [nodes[IMAGE] for nodes in fields]

    def original(
        self, batches: Sequence[TensorListCPU | TensorListGPU], position: int
    ) -> Image.Image:
        if self.panels == 3:
            return _sliced(batches[1::2], position)
        return _painted(_sample(batches[1], position), self._decoded_range)

    def output(
        self, batches: Sequence[TensorListCPU | TensorListGPU], position: int
    ) -> Image.Image:
        if self.panels == 3:
            return _sliced(batches[::2], position)
        y, *around = (_sample(batch, position) for batch in (batches[0], *batches[2:]))
        if any(x.shape[2] != y.shape[2] for x in around):
            return _stretched(y)
        gain, offset = _fitted(*around) if around else self._inverse or (1, 0)
        return _painted(y * np.float32(gain) + np.float32(offset), self._range)


def _sample(batch: TensorListCPU | TensorListGPU, position: int) -> np.ndarray:
    return as_hwc(np.array(batch[position].as_cpu()), batch.layout())


def _sliced(batches: Sequence[TensorListCPU | TensorListGPU], position: int) -> Image.Image:
    """Of a volume, and perhaps its mask."""
    pairs = [(np.asarray(batch[position].as_cpu()), batch.layout()) for batch in batches]
    if not is_volume(*pairs[0]):
        return _stretched(as_hwc(*pairs[0]))
    volume, *masks = (as_dhw(*pair) for pair in pairs)
    mask = masks[0] if masks and masks[0].shape == volume.shape else None
    centre = centre_of(volume.shape, mask)
    return with_mask(_stretched(three_slices(volume, centre)[..., None]), mask, centre)


def _painted(x: np.ndarray, value_range: tuple[float, float] | None) -> Image.Image:
    if value_range is None or x.shape[2] not in (1, 3):
        return _stretched(x)
    low, high = map(np.float32, value_range)
    return as_image((x - low) / (high - low))
