"""Makes the ranks of a process group deal from one list."""

import collections
from collections.abc import Hashable

from ..sharing import Board
from ..sources.folder import Folder
from ..sources.source import Source

_made: collections.Counter[Hashable] = collections.Counter()


def identity(*traits: Hashable) -> Hashable:
    """Tells this loader from the program's others, in the same way on every rank."""
    _made[traits] += 1
    return traits, _made[traits]


def agreed_source(loader: Hashable, source: Source, seed: int | None) -> Source:
    """The first rank to come here decides. `seed` is None where the order does not use it."""
    board, names = Board("loader", loader), source.fingerprint()
    is_whole_folder = isinstance(source, Folder) and source.is_another_look_at(source)
    if board.ticket("arrivals") == 0:
        board.put("source", source if is_whole_folder else None)
        board.put("summary", (names, len(source), seed))
    their_names, their_count, their_seed = board.get("summary")
    if seed != their_seed:
        raise ValueError(
            f"`seed` is {seed} on this rank and {their_seed} on another, so their shares would "
            "overlap. Give all ranks the same; each still gets its own random crops."
        )
    if names == their_names:
        return source
    theirs = board.get("source")
    if isinstance(source, Folder) and source.is_another_look_at(theirs):
        return theirs
    raise ValueError(
        f"This rank has other files ({len(source)}) than another ({their_count}). Give all ranks "
        "the same data, opened with distributed=True, or give rank=0 and world_size=1 to read all "
        "of a rank's own."
    )
