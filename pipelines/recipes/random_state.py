"""Moves a pipeline's random operators to any point of a run.

Each is a Philox generator, whose key comes from the pipeline's seed, and which counts the samples
that it has served. DALI restores only a checkpoint of the very same graph, so we edit the counts in
the new graph's own. They are text of a fixed width there.
"""

import re

from nvidia.dali import Pipeline

from dali_norm import _dali

_GENERATOR = re.compile(rb"(Philox_[0-9A-F]{16}_)([0-9A-F]{16})")


def generators_in(checkpoint: bytes) -> bytes:
    """All that `seek` needs of it."""
    return b" ".join(key + count for key, count in _GENERATOR.findall(checkpoint))


def seek(pipeline: Pipeline, samples: int, checkpoint: bytes) -> None:
    """`pipeline` is built but has not run. Each generator goes on as if after that many samples.

    One that is in `checkpoint` goes on from there, since within an `if` it serves fewer.
    """
    counts, count = dict(_GENERATOR.findall(checkpoint)), b"%016X" % (samples % 2**64)
    moved = _GENERATOR.sub(lambda own: own[1] + counts.get(own[1], count), pipeline.checkpoint())
    _dali.restore(pipeline, moved)
