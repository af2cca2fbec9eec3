"""Random values. The plugin draws the same ones as DALI, in a fraction of the host's time."""

import math
from collections.abc import Sequence

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from dali_norm.backends.library import has_plugin

from ..arguments import Range


def uniform(count: int, in_double: bool = False) -> DataNode:
    """That many values for each sample, from 0 to below 1."""
    if has_plugin():
        return fn.plugin.norm_stages.uniform(count=count, in_double=in_double)
    dtype = types.FLOAT64 if in_double else types.FLOAT
    return fn.random.uniform(range=[0, 1], shape=[count], dtype=dtype)


def drawn_within(ranges: Sequence[Range], draws: np.ndarray) -> np.ndarray:
    """What uniform draws stand for. An operator gets its ranges as float32."""
    low, high = np.array(ranges, np.float32).astype(float).T
    return low + (high - low) * draws[: len(ranges)]


def true_noise(seed: np.uint64, shape: Sequence[int], first: int = 0) -> np.ndarray:
    """Standard normal, from SplitMix64 by Box and Muller's method, as in the plugin."""
    bits = (
        np.arange(first + 1, first + math.prod(shape) + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15
        + seed
    )
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        bits = (bits ^ bits >> shift) * factor
    radii = np.sqrt(-2 * np.log(((bits >> 40) + 1) / 2**24))
    return (radii * np.cos(math.tau * (bits % 2**24) / 2**24)).reshape(shape)


def coin_flip(probability: float) -> DataNode:
    operators = fn.plugin.norm_stages if has_plugin() else fn.random
    return operators.coin_flip(probability=float(probability))


def batch_share(alpha: float) -> DataNode:
    """From Beta(alpha, alpha). Only the first sample's value is to be used."""
    if has_plugin():
        return fn.plugin.norm_stages.beta(alpha=alpha)
    return fn.random.beta(alpha=alpha, beta=alpha)


def drawn_from(values: Sequence[int], count: int) -> DataNode:
    if has_plugin():
        return fn.plugin.norm_stages.uniform(values=list(values), count=count)
    return fn.random.uniform(values=list(values), shape=[count], dtype=types.INT32)


def looked_up(
    positions: DataNode, values: Sequence[float], dtype: types.DALIDataType = types.FLOAT
) -> DataNode:
    table = list(map(float, values))
    if has_plugin():
        return fn.plugin.norm_stages.lookup_table(positions, values=table, dtype=dtype)
    return fn.lookup_table(positions, keys=list(range(len(table))), values=table, dtype=dtype)
