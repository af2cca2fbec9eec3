"""Which files a rank gets at each step: a function of the seed and the epoch alone."""

from dataclasses import dataclass, field

import numpy as np

from ..inputs.prefetch import Order
from ..sources.sampling import fixed_generator


@dataclass
class Schedule:
    files: int
    batch_size: int
    rank: int
    world_size: int
    shuffle: bool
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
        return self.shuffle or self.chances is not None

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
        return Order(self._latest[1][positions % self.files], positions >= self.files)

    def _order(self, epoch: int) -> np.ndarray:
        generator = fixed_generator(self.seed, epoch)
        if self.chances is not None:
            return generator.choice(self.files, self.files, p=self.chances)
        return generator.permutation(self.files) if self.shuffle else np.arange(self.files)
