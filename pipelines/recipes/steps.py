"""The record of a graph, from which it can be checked."""

from dataclasses import dataclass, field
from typing import NamedTuple

from nvidia.dali.data_node import DataNode

from ..stages.resampling import Resampling
from ..stages.stage import DataSpec, Stage


class Field(NamedTuple):
    """One part of the samples, such as their images, at some point of the graph."""

    node: DataNode
    spec: DataSpec


class Fused(NamedTuple):
    """One operator's result for the last `length` steps."""

    length: int
    output: DataNode


class Folded(NamedTuple):
    """The last `length` steps as a call of `resample`, which the next step may join."""

    length: int
    run: Resampling


@dataclass
class Step:
    """A stage as it was added to a graph. `others` are its steps on fields other than the image."""

    stage: Stage
    spec: DataSpec
    input: DataNode
    drawn: dict[str, DataNode]
    output: DataNode
    others: dict[str, "Step"] = field(default_factory=dict)
    folded: Folded | None = None
    fused: Fused | None = None
