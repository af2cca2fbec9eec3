"""Per-channel statistics that know their scale: presets, and the file of ``dali-norm stats``."""

import json
import math
import numbers
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .sources.skipping import Skipped
from .writing import Json, whole_file

# Version 2 added `percentiles`, and a `value_range` of null.
FORMAT_VERSION = 2
_REQUIRED_FIELDS = ("mean", "stddev", "value_range")


def _finite_numbers(name: str, values: Any) -> tuple[float, ...]:
    listed = list(values) if hasattr(values, "__iter__") else []
    if not listed or not all(
        isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
        for value in listed
    ):
        raise ValueError(f"`{name}` is {values!r}; expected a list of finite numbers.")
    return tuple(value if isinstance(value, int) else float(value) for value in listed)


@dataclass(frozen=True)
class Statistics:
    """A mean and stddev for each channel, for pixels that span `value_range`, such as (0, 255).

    With no range they are in the data's own units. `percentiles` maps a number, as text, to a
    value for each channel.
    """

    mean: Sequence[float]
    stddev: Sequence[float]
    value_range: Sequence[float] | None
    images: int | None = None
    pixels: int | None = None
    skipped: Sequence[Skipped] = ()
    percentiles: Mapping[str, Sequence[float]] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        for name in _REQUIRED_FIELDS[: 2 if self.value_range is None else 3]:
            object.__setattr__(self, name, _finite_numbers(name, getattr(self, name)))
        if len(self.stddev) != len(self.mean) or min(self.stddev) < 0:
            raise ValueError(
                f"`stddev` is {self.stddev}; expected {len(self.mean)} values like `mean`, none "
                "negative."
            )
        if self.percentiles is not None:
            rows = {q: _finite_numbers("percentiles", x) for q, x in dict(self.percentiles).items()}
            if any(len(row) != len(self.mean) for row in rows.values()):
                raise ValueError(f"`percentiles` is {rows}; expected {len(self.mean)} values each.")
            object.__setattr__(self, "percentiles", rows)
        if self.value_range is None:
            return
        if len(self.value_range) != 2 or self.value_range[0] >= self.value_range[1]:
            raise ValueError(f"`value_range` is {self.value_range}; expected (low, high).")
        low, high = self.value_range
        if not all(low <= mean <= high for mean in self.mean):
            raise ValueError(f"`mean` is {self.mean}; expected it within {self.value_range}.")

    def rescaled(self, value_range: Sequence[float]) -> "Statistics":
        """The same statistics, for the same pixels stretched over another range."""
        if self.value_range is None:
            raise ValueError("The statistics have no `value_range` to convert from.")
        (low, high), (new_low, new_high) = self.value_range, value_range
        factor = (new_high - new_low) / (high - low)

        def moved(values: Sequence[float]) -> list[float]:
            return [min(new_low + (value - low) * factor, new_high) for value in values]

        return replace(
            self,
            mean=moved(self.mean),
            percentiles=self.percentiles and {q: moved(x) for q, x in self.percentiles.items()},
            stddev=[stddev * factor for stddev in self.stddev],
            value_range=value_range,
        )

    def to_json(self) -> Json:
        """In the lowest format version that holds it, so that older releases read what they can."""
        percentiles = {q: list(row) for q, row in (self.percentiles or {}).items()}
        return {
            "format_version": FORMAT_VERSION if percentiles or not self.value_range else 1,
            "value_range": None if self.value_range is None else list(self.value_range),
            "mean": list(self.mean),
            "stddev": list(self.stddev),
            **({"percentiles": percentiles} if percentiles else {}),
            "images": self.images,
            "pixels": self.pixels,
            "skipped": [file._asdict() for file in self.skipped],
        }

    def save(self, path: str | os.PathLike) -> None:
        with whole_file(path) as draft:
            draft.write_text(json.dumps(self.to_json(), indent=2) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike) -> "Statistics":
        try:
            return cls._from_json(json.loads(Path(path).read_bytes()))
        except (ValueError, TypeError) as error:
            raise ValueError(f"{path} is not a usable statistics file: {error}") from error

    @classmethod
    def _from_json(cls, fields: Any) -> "Statistics":
        for name in ("format_version", *_REQUIRED_FIELDS):
            if not isinstance(fields, dict) or name not in fields:
                raise ValueError(f"it has no `{name}`.")
            if fields["format_version"] not in range(1, FORMAT_VERSION + 1):
                raise ValueError(
                    f"`format_version` is {fields['format_version']!r}; this release of dali-norm "
                    f"reads 1 to {FORMAT_VERSION}."
                )
        if fields["format_version"] == 1:
            _finite_numbers("value_range", fields["value_range"])
        return cls(
            **{
                name: fields.get(name)
                for name in (*_REQUIRED_FIELDS, "images", "pixels", "percentiles")
            },
            skipped=tuple(Skipped(**file) for file in fields.get("skipped") or ()),
        )


PRESETS = {
    "imagenet": Statistics((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), value_range=(0, 1)),
    # Maps the whole range to -1..1.
    "symmetric": Statistics((0.5, 0.5, 0.5), (0.5, 0.5, 0.5), value_range=(0, 1)),
}


def find_statistics(source: Statistics | str | os.PathLike) -> Statistics:
    if isinstance(source, Statistics):
        return source
    if isinstance(source, str) and source in PRESETS:
        return PRESETS[source]
    if not isinstance(source, str | os.PathLike) or not Path(source).is_file():
        raise ValueError(
            f"`statistics` is {source!r}; expected a preset ({', '.join(PRESETS)}), a file from "
            "`dali-norm stats` or a Statistics."
        )
    return Statistics.load(source)
