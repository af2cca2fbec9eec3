"""Finds out whether a stage keeps a mask on its image, with no reference for either.

A pattern goes through the stage as an image and as its mask, and then so does its negative, with
the same draws. Noise and fills cancel in the difference of the two, and a change of colours only
scales it. What is left must have one sign on one of the mask's ids, and the other on the other.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from nvidia.dali import Pipeline, fn
from nvidia.dali.data_node import DataNode

from dali_norm._slabs import LARGE

from ..devices import default_threads, device_id_for
from ..recipes import lifetime
from ..recipes.graph import Built, Graph
from ..recipes.run import to_arrays
from ..sources.fields import IMAGE, MASK
from ..stages.operation_lists import OperationList
from ..stages.operators import Mean, Moments
from ..stages.stage import (
    DataSpec,
    Samples,
    Stage,
    call_with_conditionals,
    inner_stages,
    is_built_in,
    is_unchanged,
)
from ..terminal import cause_of

Shape = tuple[int, ...]

# The patterns' cells along the longest side. Fine ones show a pixel's shift, and coarse ones
# outlast a resize or a blur. A last pattern has two halves.
_CELLS = math.inf, 24, 6
_MOST_PIXELS_JUDGED = 1 << 16
# Filters and nearest neighbours disagree at a few corners.
_MOST_WRONG_SHARE, _MOST_WRONG_PIXELS = 0.03, 12
_LEAST_SIDE = 4  # a thinner result may average all the cells of an axis
_LEAST_CONTRAST = 64  # between integers, so that rounding does not restore what a filter has faded


class Values(NamedTuple):
    """A batch as the stage had it."""

    samples: Samples
    layout: str


def _spatial_shape(shape: Shape, layout: str) -> Shape:
    return tuple(extent for axis, extent in enumerate(shape) if layout[axis : axis + 1] != "C")


def _pattern(shape: Shape, number: int, generator: np.random.Generator) -> np.ndarray:
    if number == len(_CELLS):
        halves = np.indices(shape, sparse=True)[int(np.argmax(shape))] < max(shape) / 2
        return np.broadcast_to(halves, shape)
    cell = max(int(max(shape) / _CELLS[number]), 2 + number)
    cells = [np.arange(n) // min(cell, max(n // _LEAST_SIDE, 1)) for n in shape]
    pattern = generator.integers(0, 2, [index[-1] + 1 for index in cells], bool)
    for axis, index in enumerate(cells):
        pattern = pattern.take(index, axis)
    return pattern


def _levels(x: np.ndarray, spec: DataSpec) -> np.ndarray:
    """Two values among those that the stage is made for."""
    low, high = spec.value_range or (0, 1)
    if spec.value_range is None and (finite := x[np.isfinite(x)]).size:
        low, high = float(finite.min()), float(finite.max())
    if x.dtype.kind != "f":
        low = min(low, np.iinfo(x.dtype).max - _LEAST_CONTRAST)
        high = max(high, low + _LEAST_CONTRAST)
    return (low + np.array([0.15, 0.8]) * (high - low or abs(low) or 1)).astype(x.dtype)


def _painted(patterns: Samples, levels: Samples, sign: int, like: Samples, layout: str) -> Samples:
    results = []
    for pattern, pair, x in zip(patterns, levels, like, strict=True):
        values = pair[::sign][pattern.view(np.uint8)]
        values = np.expand_dims(values, layout.index("C")) if "C" in layout else values
        results.append(np.ascontiguousarray(np.broadcast_to(values, x.shape)))
    return results


def _sampled(x: np.ndarray, layout: str) -> np.ndarray:
    """A row for each channel, of pixels that depend on the shape alone."""
    planes = np.moveaxis(x, layout.index("C"), 0) if "C" in layout else x[None]
    count = planes[0].size
    is_many = count > _MOST_PIXELS_JUDGED
    positions = (
        np.random.default_rng(0).integers(count, size=_MOST_PIXELS_JUDGED) if is_many else None
    )
    indices = np.unravel_index(
        np.arange(count) if positions is None else positions, planes.shape[1:]
    )
    return np.array([plane[indices] for plane in planes], np.float64)


def _difference(positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """In the channel that shows it best."""
    with np.errstate(invalid="ignore"):
        rows = np.nan_to_num(positive - negative, nan=0, posinf=0, neginf=0)
    return rows[np.abs(rows).sum(axis=1).argmax()]


def _wrong_share(differences: Sequence[tuple[np.ndarray, np.ndarray]]) -> float | None:
    """Of the pattern that fares worst, or None if none can still be made out."""
    signals = []
    for image, mask in differences:
        shows = (image != 0) & (mask != 0)
        if shows.any():
            low, high = np.percentile(image[shows], [10, 90])
            signals.append(
                (image[shows] - (low + high) / 2, np.sign(mask[shows]), (high - low) / 2)
            )
    strongest, shares = max((strength for *_, strength in signals), default=0), []
    for image, mask, _ in signals:
        is_clear = np.abs(image) > strongest / 2
        if strongest and is_clear.mean() >= 0.5:
            agrees = np.sign(image[is_clear]) == mask[is_clear]
            wrong = min(agrees.sum(), (~agrees).sum())  # a stage may invert the colours
            shares.append(wrong / len(agrees) if wrong > _MOST_WRONG_PIXELS else 0)
    return max(shares, default=None)


def _may_solarize(stage: Stage) -> bool:
    """That inverts only a part of a mark that was interpolated."""
    return isinstance(stage, OperationList) or any(map(_may_solarize, inner_stages(stage)))


class MaskCheck:
    """One step in two pipelines of its own, alike down to their seed.

    Attributes:
        unchecked: Why it is not known whether the step leaves the masks on their images, if so.
    """

    def __init__(self, built: Built, batch_size: int) -> None:
        self._built, self._batch_size, self._has_failed = built, batch_size, False
        self._pipelines: list[Pipeline] = []
        self._generator = np.random.default_rng(0)
        is_ours = is_built_in(type(built.step.stage))
        self.unchecked = None if is_ours else "a marked image does not show where its pixels go"

    def faults(self, values: Callable[[DataNode], Values]) -> Iterator[tuple[int, str]]:
        """The position in a batch of each sample whose mask leaves its image, and how."""
        around = self._built.inputs, self._built.outputs
        nodes = (fields[name] for fields in around for name in (IMAGE, MASK))
        images, masks, *_ = four = [values(node) for node in nodes]
        shapes = [[_spatial_shape(x.shape, layout) for x in samples] for samples, layout in four]
        if shapes[0] != shapes[1]:  # an earlier stage is to blame
            return
        shares: list[float | None] = [None] * len(images.samples)
        drawn = {name: values(node) for name, node in self._built.drawn.items()}
        # A built-in stage has a reference for its mask. Large marks take gigabytes.
        stage, is_large = self._built.step.stage, max(x.size for x in images.samples) > LARGE
        is_spared = is_unchanged(stage) and (is_large or _may_solarize(stage))
        try:
            if not self._has_failed and not is_spared:
                shares = self._wrong_shares(images.samples, masks.samples, drawn)
        except MemoryError:
            raise
        except Exception as error:  # a user's stage may raise anything
            self._has_failed, self.unchecked = True, f"it fails on a marked pair: {cause_of(error)}"
        if any(share is not None for share in shares):
            self.unchecked = None
        for position, (old, _, image, mask, share) in enumerate(zip(*shapes, shares, strict=True)):
            if fault := _fault_in(old, image, mask, share):
                yield position, fault

    def _pipeline(self, drawn: Mapping[str, Values]) -> Pipeline:
        built, step = self._built, self._built.step
        pipeline = Pipeline(
            self._batch_size, default_threads(), device_id_for(step.spec.device), 0,
            prefetch_queue_depth=1,
        )  # fmt: skip
        lifetime.tie(pipeline, self)

        def source(name: str, like: DataNode, layout: str) -> DataNode:
            node = fn.external_source(name=name, layout=layout or None)
            return node.gpu() if like.device == "gpu" else node

        def output(name: str) -> DataNode:
            stage, spec = step.stages.get(name), step.inputs[name]
            x = source(name, built.inputs[name], spec.layout)
            return call_with_conditionals(stage.apply, x, spec, **nodes) if stage else x

        with pipeline:
            nodes = {n: source(f"drawn {n}", built.drawn[n], drawn[n].layout) for n in drawn}
            # DALI would drop a source that the stage does not use, and then refuse its values.
            pipeline.set_outputs(output(IMAGE), output(MASK), *nodes.values())
        return pipeline

    def _run(self, pipeline: Pipeline, **inputs: Samples) -> list[list[np.ndarray]]:
        for name, samples in inputs.items():
            pipeline.feed_input(name, samples)
        image, mask, *_ = pipeline.run()
        return [[_sampled(x, batch.layout()) for x in to_arrays(batch)] for batch in (image, mask)]

    def _wrong_shares(
        self, images: Samples, masks: Samples, drawn: Mapping[str, Values]
    ) -> list[float | None]:
        """For each sample, how much of the mask is off its image. None where that does not show."""
        self._pipelines = self._pipelines or [self._pipeline(drawn) for _ in range(2)]
        spec, mask_layout = self._built.step.spec, self._built.step.inputs[MASK].layout
        values = {f"drawn {name}": batch.samples for name, batch in drawn.items()}
        levels = [_levels(x, spec) for x in images]
        ids = [np.array([0, max(x.max(), 1)], x.dtype) for x in masks]
        differences: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in images]
        for number in range(len(_CELLS) + 1):
            shapes = (_spatial_shape(x.shape, spec.layout) for x in images)
            patterns = [_pattern(shape, number, self._generator) for shape in shapes]
            positive, negative = (
                self._run(
                    pipeline,
                    image=_painted(patterns, levels, sign, images, spec.layout),
                    mask=_painted(patterns, ids, sign, masks, mask_layout),
                    **values,
                )
                for pipeline, sign in zip(self._pipelines, (1, -1), strict=True)
            )
            for position, own in enumerate(differences):
                image, mask = (
                    _difference(positive[n][position], negative[n][position]) for n in (0, 1)
                )
                own += [(image, mask)] if image.shape == mask.shape else []
        return [_wrong_share(own) for own in differences]


def _fault_in(before: Shape, image: Shape, mask: Shape, share: float | None) -> str | None:
    """Why a mask no longer lies on its image, given the spatial shapes and `_wrong_share`."""
    if image != mask:
        return f"the image has the shape {image}, but its mask {mask}"
    is_thin = len(before) == len(image) and any(
        extent < min(old, _LEAST_SIDE) for extent, old in zip(image, before, strict=True)
    )
    if share is None or is_thin or share <= _MOST_WRONG_SHARE:
        return None
    return (
        f"the mask no longer lies on its image: {share:.0%} of a marked pair's pixels disagree, so "
        "for_field() must move it as apply() moves the image"
    )


def mask_checks(graph: Graph, batch_size: int) -> dict[int, MaskCheck]:
    """By their index, for the steps on decoded pairs, up to one that leaves only statistics."""
    checks = {}
    for index, built in enumerate(graph.steps):
        if isinstance(built.step.stage, Mean | Moments):
            break
        if MASK in built.inputs and built.step.spec.layout:
            checks[index] = MaskCheck(built, batch_size)
    return checks
