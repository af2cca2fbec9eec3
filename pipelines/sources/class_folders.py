"""Folders that stand where class folders would, and are none."""

import collections
import re
from collections.abc import Sequence

from ..terminal import printable

_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing", "eval"}
_IMAGES = {"images", "image", "imgs", "img"}
_MASKS = {"masks", "mask", "labels", "label", "annotations", "segmentations", "gt"}
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W_]")


def _variants(names: Sequence[str], words: set[str]) -> list[set[str]]:
    """Among names that differ in only one of `words`, as train2017 and val2017 do, those words."""
    groups = collections.defaultdict(set)
    for name in names:
        own = [word.lower() for word in _WORDS.findall(name)]
        for position, word in enumerate(own):
            if word in words:
                groups[(position, *own[:position], *own[position + 1 :])].add(word)
    return list(groups.values())


def refuse_other_folders(names: Sequence[str]) -> None:
    is_one_split = len(names) == 1 and names[0].lower() in _SPLITS
    if is_one_split or any(len(words) > 1 for words in _variants(names, _SPLITS)):
        problem = "look like splits. Give the path of one of them"
    elif any(w & _IMAGES and w & _MASKS for w in _variants(names, _IMAGES | _MASKS)):
        problem = "look like images and their masks. Give Folder(the images, masks=the masks)"
    else:
        return
    shown = printable(", ".join(names[:4]) + ", ..." * (len(names) > 4))
    raise ValueError(
        f"The class folders ({shown}) {problem}. If they are classes, name them in classes=."
    )
