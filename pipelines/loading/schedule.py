"""Which files a rank gets at each step: a function of the seed and the epoch alone.

An epoch is one sequence for all ranks, and each step takes its next part. So what has been had is
always a prefix, after which any number of ranks can go on.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from ..inputs.prefetch import Order
from ..sources.sampling import fixed_generator
from .repeats import apart


class Carry(NamedTuple):
    """What remains of an epoch that was begun with another batch size or world size.

    Each step lies `shift` places later in the sequence, which was made for `world_size` ranks.
    """

    shift: int
    world_size: int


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
    repeats: int = 1
    _orders: dict[tuple[int, int, int], Callable] = field(
        default_factory=dict, init=False, repr=False
    )
    _deal: np.ndarray | None = field(default=None, init=False, repr=False)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_orders": {}, "_deal": None}

    @property
    def length(self) -> int:
        return self.files * self.repeats

    def _steps_for(self, samples: int) -> int:
        whole, rest = divmod(samples, self.batch_size * self.world_size)
        return whole + (rest > 0 and not self.drop_last)

    @property
    def steps(self) -> int:
        """Per epoch, on every rank."""
        return self._steps_for(self.length)

    @property
    def is_random(self) -> bool:
        return bool(self.shuffle) or self.chances is not None

    @property
    def _shard_size(self) -> int:
        return -(-self.length // self.world_size)

    def samples_before(self, epoch: int, step: int) -> int:
        """How many a rank gets before that step, from the first epoch on."""
        return epoch * min(self._shard_size, self.steps * self.batch_size) + step * self.batch_size

    def done_before(self, step: int, carry: Carry | None) -> int:
        """How many of its epoch all ranks have had."""
        return step * self.batch_size * self.world_size + (carry.shift if carry else 0)

    def after(self, done: int, world_size: int) -> tuple[int, Carry]:
        """The step that goes on from there. The epoch still ends with its usual last step."""
        step = self.steps - self._steps_for(max(self.length - done, 0))
        return step, Carry(done - self.done_before(step, None), world_size)

    def batch(self, epoch: int, step: int, carry: Carry | None = None) -> Order:
        """The last batch is short. Padding only makes it equally long on all ranks."""
        first = self.done_before(step, carry)
        own = np.arange(min(self.batch_size, -(-(self.length - first) // self.world_size)))
        if self.repeats == 1:
            places = first + own * self.world_size + self.rank
        else:  # a sample's copies stay on one rank
            places = first + self.rank * len(own) + own
            real = np.count_nonzero(places < self.length)
            places[:real] = places[apart(real, int(places[0]) % self.repeats, self.repeats)]
        dealt = (carry or self).world_size if self.shuffle == "local" else 1
        rounds, ranks = np.divmod(places // self.repeats, dealt)
        indices = np.empty(len(places), np.int64)
        for rank in np.unique(ranks).tolist():
            indices[ranks == rank] = self._order(epoch, rank, dealt)(rounds[ranks == rank])
        return Order(indices, places >= self.length)

    def _local_shard(self, rank: int, world_size: int) -> np.ndarray:
        """Drawn once, as a list may be sorted. With more ranks than files, some repeat one."""
        if self._deal is None:
            order = fixed_generator(self.seed).permutation(self.files)
            self._deal = order.astype(np.min_scalar_type(self.files))
        return self._deal[rank % self.files :: world_size]

    def own_files(self) -> np.ndarray:
        """A flag for each file that this rank may ever get, but for a `Carry`."""
        flags = np.zeros(self.files, bool)
        if self.shuffle == "local" and self.world_size > 1:
            flags[self._local_shard(self.rank, self.world_size)] = True
        elif self.is_random or self.repeats > 1:
            flags[:] = True
        else:
            count = min(self._shard_size, self.steps * self.batch_size)
            flags[(np.arange(count) * self.world_size + self.rank) % self.files] = True
        return flags if self.chances is None else flags & (self.chances > 0)

    def _order(self, epoch: int, rank: int, dealt: int) -> Callable[[np.ndarray], np.ndarray]:
        """From places to files: in the whole sequence, or in a rank's if several share it out."""
        if (epoch, rank, dealt) not in self._orders:
            self._orders = {key: own for key, own in self._orders.items() if key[0] == epoch}
            self._orders[epoch, rank, dealt] = self._new_order(epoch, rank, dealt)
        return self._orders[epoch, rank, dealt]

    def _new_order(self, epoch: int, rank: int, dealt: int) -> Callable[[np.ndarray], np.ndarray]:
        generator = fixed_generator(self.seed, epoch, *[rank] * (dealt > 1))
        shard = self._local_shard(rank, dealt) if dealt > 1 else None
        if self.chances is not None:
            own = self.chances if shard is None else self.chances[shard] / self.chances[shard].sum()
            # `RandomState.choice`, with its search left to each batch.
            limits, draws = own.cumsum(), generator.random_sample(len(own))
            limits /= limits[-1]

            def drawn(places: np.ndarray) -> np.ndarray:
                found = limits.searchsorted(draws.take(places, mode="wrap"), "right")
                return found if shard is None else shard[found]

            return drawn
        if not self.shuffle:
            return lambda places: places % self.files
        order = generator.permutation(self.files if shard is None else shard)
        return functools.partial(order.take, mode="wrap")
