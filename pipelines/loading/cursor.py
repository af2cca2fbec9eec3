"""Where the next loop begins."""

from typing import NamedTuple


class Place(NamedTuple):
    """Before which batch the loader stands. It is replaced whole, so no signal can see half."""

    epoch: int
    step: int = 0
    checkpoint: bytes | None = None  # DALI's, of the random stages

    def advanced(self, steps: int, checkpoint: bytes | None) -> "Place":
        epochs, step = divmod(self.step + 1, steps)
        return Place(self.epoch + epochs, step, checkpoint)


class Cursor:
    """A place, and how it was reached. A new cursor ends the loop that used the old one."""

    def __init__(self, place: Place, is_loaded: bool = False) -> None:
        self.place, self._first, self._is_loaded = place, place, is_loaded
        self._skips_a_loop = False

    @property
    def is_abandoned(self) -> bool:
        """Whether a loop has left its epoch unfinished."""
        return self.place is not self._first and self.place.step != 0

    def in_epoch(self, epoch: int) -> "Cursor":
        # A state from an epoch's last batch leaves nothing of that epoch.
        self._skips_a_loop = self._is_loaded and self.place[:2] == (epoch + 1, 0)
        is_there = epoch == self.place.epoch and not self.is_abandoned
        return self if is_there or self._skips_a_loop else Cursor(Place(epoch))

    def for_a_loop(self, forgets_a_look: bool) -> tuple["Cursor", bool]:
        """The loop's cursor, and whether the loop has any batch."""
        place = Place(self.place.epoch + 1) if self.is_abandoned else self.place
        if forgets_a_look and self.is_abandoned and self.place[:2] == (0, 1):
            place = self._first
        return Cursor(place), not self._skips_a_loop

    def for_another_share(self) -> "Cursor":
        place = Place(self.place.epoch + 1) if self.is_abandoned else Place(*self.place[:2])
        cursor = Cursor(place, self._is_loaded)
        cursor._skips_a_loop = self._skips_a_loop
        return cursor
