"""Turns a recipe's output back into a picture, which shows what its stages did and nothing else."""

from collections.abc import Sequence

import numpy as np
from nvidia.dali.data_node import DataNode
from nvidia.dali.tensors import TensorListCPU, TensorListGPU
from PIL import Image

from ..recipes.chain import Chain
from ..recipes.steps import Step
from ..stages.operators import Normalize, OperatorStage
from ..stages.stage import IMAGE
from .pictures import as_hwc, as_image

_TAILS = 1, 99  # the percentiles that become black and white


def _normalizes(step: Step) -> bool:
    loses_scale = step.spec.value_range and not step.stage.output(step.spec).value_range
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
    """Paints the samples of batches of its `nodes`, of which the first is the recipe's output."""

    def __init__(self, chain: Chain, has_colours: bool) -> None:
        output, spec = chain.fields[IMAGE]
        specs = [(step, step.stage.output(step.spec)) for step in chain.steps]
        decoding, decoded = next((pair for pair in specs if pair[1].layout), specs[-1])
        self.nodes: list[DataNode] = [output, decoding.output]
        self._decoded_range = decoded.value_range if has_colours else None
        self._range = spec.value_range if has_colours else None
        self._inverse: tuple[np.ndarray, np.ndarray] | None = None
        steps = [step for step in chain.steps if _normalizes(step)]
        if self._decoded_range and not self._range:
            first, last = steps[0], steps[-1]
            self._range = first.spec.value_range
            if first is last and isinstance(first.stage, Normalize):
                self._inverse = first.stage.inverse(first.spec)
            if self._inverse is None:
                self.nodes += [first.input, (last.fused or last).output]

    def original(self, batches: Sequence[TensorListCPU | TensorListGPU], place: int) -> Image.Image:
        return _painted(_sample(batches[1], place), self._decoded_range)

    def output(self, batches: Sequence[TensorListCPU | TensorListGPU], place: int) -> Image.Image:
        y, *around = (_sample(batch, place) for batch in (batches[0], *batches[2:]))
        if any(x.shape[2] != y.shape[2] for x in around):
            return _stretched(y)
        gain, offset = _fitted(*around) if around else self._inverse or (1, 0)
        return _painted(y * np.float32(gain) + np.float32(offset), self._range)


def _sample(batch: TensorListCPU | TensorListGPU, place: int) -> np.ndarray:
    return as_hwc(np.array(batch[place].as_cpu()), batch.layout())


def _painted(x: np.ndarray, value_range: tuple[float, float] | None) -> Image.Image:
    if value_range is None or x.shape[2] not in (1, 3):
        return _stretched(x)
    low, high = map(np.float32, value_range)
    return as_image((x - low) / (high - low))
