"""Whether two sets of augmented images could have come from one distribution."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

_FALSE_ALARMS = 1e-6
# Measures that differ by less count as equal. Those of colour are in a byte's steps. The others,
# which colours hardly change, have no unit.
_SLACK = {
    "height": 1, "width": 1, "mean of the first channel": 2, "mean of the middle channel": 2,
    "mean of the last channel": 2, "contrast": 2, "colourfulness": 2, "roughness across": 0.5,
    "roughness down": 0.5, "lean to one side": 0.03, "lean up or down": 0.03,
    "slant of the edges": 0.005,
    "lean to the middle": 0.03, "likeness to the file": 0.03, "likeness to its mirror image": 0.03,
}  # fmt: skip


class Outline(NamedTuple):
    """8 x 8 standardized means, and the three measures that a flip negates."""

    cells: np.ndarray
    leans: np.ndarray


def outline_of(image: np.ndarray) -> Outline:
    """Of HW or HWC, in a byte's steps. A nearly flat image, mostly rounding, has a faint one."""
    grey = np.atleast_3d(image).mean(2, dtype=np.float32)
    cells = np.array(Image.fromarray(grey).resize((8, 8), Image.Resampling.BOX))
    cells = (cells - cells.mean()) / (cells.std() + 4)
    down, across = grey[2:, 1:-1] - grey[:-2, 1:-1], grey[1:-1, 2:] - grey[1:-1, :-2]
    slant = (down * across / (down**2 + across**2 + 50)).sum() / grey.size
    return Outline(cells, np.array([cells[:, :4].mean(), cells[:4].mean(), slant]))


def measures_of(image: np.ndarray, level: float, file: Outline) -> list[float]:
    """Of one image in HWC, in the order of `_SLACK`."""
    planes = np.moveaxis(image, 2, 0).astype(np.float32, order="C") / np.float32(level)
    means, grey = planes.mean((1, 2)), planes.mean(0)
    cells, leans = outline_of(grey)
    return [
        *grey.shape, *means[[0, len(means) // 2, -1]], grey.std(), np.abs(planes - grey).mean(),
        *(np.abs(np.diff(grey, axis=axis)).sum() / grey.size for axis in (1, 0)),
        # By the file's own signs, or more flips would move one file's up and another's down.
        *leans * np.copysign(1, file.leans),
        *(x.mean() for x in (cells[2:6, 2:6], cells * file.cells, cells * file.cells[:, ::-1])),
    ]  # fmt: skip


class Distance(NamedTuple):
    """Kolmogorov and Smirnov's, for the measure that differs most, and the file that shows it."""

    value: float
    allowed: float
    measure: str
    file: int


def _lead(first: np.ndarray, second: np.ndarray) -> float:
    """By how much more often `first` lies below some value."""
    first, second = np.sort(first, axis=None), np.sort(second, axis=None)
    return (
        float((np.arange(1, first.size + 1) - second.searchsorted(first, "right")).max())
        / first.size
    )


def distance(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> Distance:
    """Each has, for each file, a row of measures for each of as many variants.

    Values are ranked within their file, so that differences between the files hide nothing.
    """
    a, b = np.array(ours), np.array(theirs)
    allowed = math.sqrt(math.log(2 * len(_SLACK) / _FALSE_ALARMS) / (a.shape[0] * a.shape[1]))
    found = []
    for column, (name, slack) in enumerate(_SLACK.items()):
        x, y = a[..., column], b[..., column]
        if not np.isfinite([x, y]).all():
            return Distance(math.inf, allowed, name, int(np.isfinite([x, y]).all((0, 2)).argmin()))
        pooled = np.sort(np.hstack([x, y]))
        lower, right, higher = (
            np.array(list(map(np.searchsorted, pooled, own))) for own in (x - slack, y, x + slack)
        )
        by_file = [
            max(_lead(h, r), _lead(r, n)) for n, r, h in zip(lower, right, higher, strict=True)
        ]
        value = max(_lead(higher, right), _lead(right, lower))
        found.append(Distance(value, allowed, name, int(np.argmax(by_file))))
    return max(found)
