"""Which files a rank gets at each step: a function of the seed and the epoch alone."""

import functools
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Schedule:
    files: int
    batch_size: int
    rank: int
    world_size: int
    shuffle: bool
    drop_last: bool
    seed: int

    @property
    def steps(self) -> int:
        """Per epoch, on every rank."""
        whole, rest = divmod(self.files, self.batch_size * self.world_size)
        return whole + (rest > 0 and not self.drop_last)

    def batch(self, epoch: int, step: int) -> tuple[np.ndarray, np.ndarray]:
        """The files' indices, and which of them are padding.

        The last batch is short. Padding only makes it equally long on all ranks.
        """
        per_rank = -(-self.files // self.world_size)
        own = np.arange(step * self.batch_size, min((step + 1) * self.batch_size, per_rank))
        places = own * self.world_size + self.rank
        indices = places % self.files
        if self.shuffle:
            indices = _permutation(self.files, self.seed, epoch)[indices]
        return indices, places >= self.files


@functools.lru_cache(maxsize=4)
def _permutation(files: int, seed: int, epoch: int) -> np.ndarray:
    # NumPy keeps this generator's stream fixed, so that a checkpoint outlives an upgrade.
    return np.random.RandomState([seed % 2**32, seed >> 32, epoch]).permutation(files)
