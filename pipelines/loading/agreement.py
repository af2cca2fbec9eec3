"""Makes the ranks of a process group take their shards from one list."""

import collections
import contextlib
import hashlib
import os
import sysconfig
import traceback
from collections.abc import Hashable
from typing import Any

from ..sharing import Board
from ..sources.folder import Folder
from ..sources.source import Source

_made: collections.Counter[Hashable] = collections.Counter()
_LIBRARIES = "<frozen", *map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))


def _making_lines() -> tuple[tuple[str, int], ...]:
    """The program's own lines that lead here. A framework's differ from rank to rank."""
    callers = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_stack(None)
        if not frame.f_globals.get("__name__", "").startswith("dali_norm.")
    ]
    own = [c for c in callers[1:] if not (c[0].startswith(_LIBRARIES) or "-packages" in c[0])]
    return tuple((os.path.basename(file), line) for file, line in callers[:1] + own)


def identity(*traits: Hashable) -> Hashable:
    """Tells this loader from the program's others, though some exist on only one rank."""
    key = _making_lines(), traits
    _made[key] += 1
    return key, _made[key]


def _first_rank_s(board: Board, **values: Any) -> None:
    if board.ticket("arrivals") == 0:
        for name, value in values.items():
            board.put(name, value)


def _targets(source: Source) -> dict[str, str]:
    """What a model learns from the files, by the arguments that give it."""
    values = {
        "`classes`": ascii(source.classes).encode(),
        "`labels`": source.label_array.tobytes(),
        "`mask_ids`, `mask_fill` or `mask_orientation`": ascii(source.rules.masks).encode(),
    }
    return {name: hashlib.sha256(value).hexdigest() for name, value in values.items()}


def agreed_source(loader: Hashable, source: Source, seed: int | None) -> Source:
    """The first rank to come here decides. `seed` is None where the order does not use it."""
    board, names, targets = Board("loader", loader), source.fingerprint(), _targets(source)
    request = source.request if isinstance(source, Folder) else None
    summary = names, len(source), seed, targets
    _first_rank_s(board, source=source if request else None, summary=summary)
    their_names, their_count, their_seed, their_targets = board.get("summary")
    if seed != their_seed:
        raise ValueError(
            f"`seed` is {seed} on this rank and {their_seed} on another, so their shares would "
            "overlap. Give all ranks the same; each still gets its own random crops."
        )
    if (names, targets) == (their_names, their_targets):
        return source
    theirs = board.get("source")
    if request and theirs and request == theirs.request:
        return theirs
    if names == their_names:
        name = next(name for name in targets if targets[name] != their_targets[name])
        raise ValueError(
            f"This rank has other {name} than another, so they would contradict each other. Give "
            "all ranks the same, in the same order, which a set does not have."
        )
    raise ValueError(
        f"This rank has other files ({len(source)}) than another ({their_count}). Give all ranks "
        "the same data, opened with distributed=True, or give rank=0 and world_size=1 to read all "
        "of a rank's own."
    )


def require_same_epoch(loader: Hashable, finished: int, epoch: int) -> None:
    """Ranks that have finished as many loops must be in one epoch, or their shares overlap."""
    board, theirs = Board("epoch", loader, finished), epoch
    with contextlib.suppress(RuntimeError):  # the rank that held the store has finished
        _first_rank_s(board, epoch=epoch)
        theirs = board.get("epoch")
    if theirs != epoch:
        raise ValueError(
            f"This rank is in epoch {epoch} and another in epoch {theirs}, so their shares "
            "overlap: one has left a loop that the other never began. Call set_epoch() before "
            "each loop."
        )
