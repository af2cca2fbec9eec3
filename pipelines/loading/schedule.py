"""Which files a rank gets at each step: a function of the seed and the epoch alone."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ..inputs.prefetch import Order
from ..sources.sampling import fixed_generator


@dataclass
class Schedule:
    files: int
    batch_size: int
    rank: int
    world_size: int
    shuffle: bool | Literal["local"]
    drop_last: bool
    seed: int
    chances: np.ndarray | None = None  # of each file, to draw with replacement
    _latest: tuple[int, np.ndarray] | None = field(default=None, init=False, repr=False)

    @property
    def steps(self) -> int:
        """Per epoch, on every rank."""
        whole, rest = divmod(self.files, self.batch_size * self.world_size)
        return whole + (rest > 0 and not self.drop_last)

    @property
    def is_random(self) -> bool:
        return bool(self.shuffle) or self.chances is not None

    @property
    def _shard_size(self) -> int:
        return -(-self.files // self.world_size)

    def samples_before(self, epoch: int, step: int) -> int:
        """How many a rank gets before that step, from the first epoch on."""
        return epoch * min(self._shard_size, self.steps * self.batch_size) + step * self.batch_size

    def batch(self, epoch: int, step: int) -> Order:
        """The last batch is short. Padding only makes it equally long on all ranks."""
        own = np.arange(step * self.batch_size, min((step + 1) * self.batch_size, self._shard_size))
        positions = own * self.world_size + self.rank
        if self._latest is None or self._latest[0] != epoch:
            self._latest = epoch, self._order(epoch)
        order = self._latest[1]
        return Order(
            order[(own if self._is_local else positions) % len(order)], positions >= self.files
        )

    @property
    def _is_local(self) -> bool:
        return self.shuffle == "local" and self.world_size > 1

    def _local_shard(self) -> np.ndarray:
        """Drawn once, as a list may be sorted. With more ranks than files, some repeat one."""
        return fixed_generator(self.seed).permutation(self.files)[
            self.rank % self.files :: self.world_size
        ]

    def own_files(self) -> np.ndarray:
        """A flag for each file that this rank may ever get."""
        flags = np.zeros(self.files, bool)
        if self._is_local:
            flags[self._local_shard()] = True
        elif self.is_random:
            flags[:] = True
        else:
            count = min(self._shard_size, self.steps * self.batch_size)
            flags[(np.arange(count) * self.world_size + self.rank) % self.files] = True
        return flags if self.chances is None else flags & (self.chances > 0)

    def _order(self, epoch: int) -> np.ndarray:
        """Of all ranks' samples in turn, or of this rank's if they are local."""
        if self._is_local:
            shard, generator = self._local_shard(), fixed_generator(self.seed, epoch, self.rank)
            if self.chances is None:
                return generator.permutation(shard)
            chances = self.chances[shard]
            return generator.choice(shard, len(shard), p=chances / chances.sum())
        generator = fixed_generator(self.seed, epoch)
        if self.chances is not None:
            return generator.choice(self.files, self.files, p=self.chances)
        return generator.permutation(self.files) if self.shuffle else np.arange(self.files)
