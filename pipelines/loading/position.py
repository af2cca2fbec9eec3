"""Where the next loop begins."""

from typing import NamedTuple

from .schedule import Carry


class Position(NamedTuple):
    """Before which batch the loader stands. It is replaced whole, so no signal can see half."""

    epoch: int
    step: int = 0
    checkpoint: bytes = b""  # DALI's, of the random stages
    carry: Carry | None = None

    def advanced(self, steps: int, checkpoint: bytes) -> "Position":
        epochs, step = divmod(self.step + 1, steps)
        return Position(self.epoch + epochs, step, checkpoint, None if epochs else self.carry)


class Cursor:
    """A position, and how it was reached. A new cursor ends the loop that used the old one."""

    def __init__(self, position: Position, is_loaded: bool = False) -> None:
        self.position, self._first, self._is_loaded = position, position, is_loaded
        self._skips_a_loop = False

    @property
    def is_abandoned(self) -> bool:
        """Whether a loop has left its epoch unfinished."""
        return self.position is not self._first and self.position.step != 0

    def in_epoch(self, epoch: int) -> "Cursor":
        # A state from an epoch's last batch leaves nothing of that epoch.
        self._skips_a_loop = self._is_loaded and self.position[:2] == (epoch + 1, 0)
        is_there = epoch == self.position.epoch and not self.is_abandoned
        return self if is_there or self._skips_a_loop else Cursor(Position(epoch))

    def for_a_loop(self, forgets_a_look: bool) -> tuple["Cursor", bool]:
        """The loop's cursor, and whether the loop has any batch."""
        position = Position(self.position.epoch + 1) if self.is_abandoned else self.position
        if forgets_a_look and self.is_abandoned and self.position[:2] == (0, 1):
            position = self._first
        return Cursor(position), not self._skips_a_loop

    def for_another_shard(self) -> "Cursor":
        position = (
            Position(self.position.epoch + 1)
            if self.is_abandoned
            else self.position._replace(checkpoint=b"")
        )
        cursor = Cursor(position, self._is_loaded)
        cursor._skips_a_loop = self._skips_a_loop
        return cursor
