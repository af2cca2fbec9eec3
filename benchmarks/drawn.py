"""Looks for slow paths: times calls drawn from what users may ask for."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from nvidia.dali import types

from stock import with_stock
from survey import options, survey
from workloads import Operand, Shape, Workload, value_range

T = TypeVar("T")
# The least and the most that a call moves.
MEGABYTES = {"gpu": (64, 400), "cpu": (4, 32)}
TARGET = 3  # times the floor, for each call
TYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32")
_MOST_SAMPLES = 1024
_MOST_CONSTANTS = 200_000  # a graph holds these as a list


@dataclass(frozen=True)
class Kind:
    """A kind of data. An extent is drawn from a range, or is one of a tuple."""

    layouts: Sequence[str]
    extents: dict[str, Sequence[int]]
    usual_types: Sequence[str]
    ragged_axes: str


def _sides(letters: str, least: int, most: int) -> dict[str, Sequence[int]]:
    return dict.fromkeys(letters, range(least, most + 1))


_PIXELS = ("uint8", "uint8", "uint8", "uint16", "float32")
_SCANS = ("int16", "uint16", "float32", "float32")
_FLOATS = ("float16", "float32")
_WIDTHS = (16, 24, 32, 64, 96, 128, 192, 256, 512, 768, 1024, 2048)
# With how often each is drawn.
KINDS = [
    (30, Kind(("HWC", "HWC", "HWC", "CHW", "CHW", "HW"),
              _sides("HW", 96, 2048) | {"C": (1, 2, 3, 3, 3, 3, 3, 4, 13)}, _PIXELS, "HW")),
    (18, Kind(("CHW", "HWC"), _sides("HW", 7, 128) | {"C": _WIDTHS}, _FLOATS, "HW")),
    (18, Kind(("CDHW", "CDHW", "DHWC", "DHW"),
              _sides("DHW", 32, 256) | {"C": (1, 2, 3, 4)}, _SCANS, "DHW")),
    (10, Kind(("FHWC", "FHWC", "FCHW"),
              _sides("HW", 112, 360) | {"F": range(4, 33), "C": (3,)}, _PIXELS, "F")),
    (9, Kind(("ft", "tf"), {"f": (40, 64, 80, 128, 257, 513), "t": range(200, 3001)},
             ("float32",), "t")),
    (5, Kind(("t", "t", "tC", "Ct"), {"t": range(16_000, 960_001), "C": (2, 6, 12)},
             ("int16", "float32"), "t")),
    (6, Kind(("tC",), {"t": range(50, 2049), "C": (256, 384, 768, 1024, 4096)}, _FLOATS, "t")),
    (4, Kind(("FCDHW", "FDHWC", "VFCDHW"),
             _sides("HW", 32, 128) | _sides("FD", 4, 32) | _sides("VC", 2, 4), _SCANS, "FD")),
]  # fmt: skip
OPERATORS = [
    (44, "normalize"), (13, "min_max"), (9, "instance_norm"), (9, "batch_norm"), (9, "lrn"),
    (8, "mean"), (8, "moments"),
]  # fmt: skip


class Unfit(Exception):
    """The data that was drawn does not suit the call."""


class Draw:
    """One call in the making, for a batch of one sample at first."""

    def __init__(self, rng: random.Random, operator: str) -> None:
        self.rng, self.operator = rng, operator
        self.kind = _weighted(rng, KINDS)
        self.layout = rng.choice(self.kind.layouts)
        self.every = tuple(range(len(self.layout)))
        self.input_type = rng.choice(self.kind.usual_types if self.chance(0.7) else TYPES)
        extents = {letter: self._extent(self.kind.extents[letter]) for letter in self.layout}
        if "H" in extents and self.chance(0.5):
            extents["W"] = extents["H"]
        self.shape = tuple(extents.values())
        self.is_ragged = self.chance(0.3)
        self.keywords: dict[str, Any] = {}
        self.operands: dict[str, Operand] = {}
        getattr(self, f"_{operator}")()

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def _extent(self, choices: Sequence[int]) -> int:
        if not isinstance(choices, range):
            return self.rng.choice(choices)
        extent = round(_log_uniform(self.rng, choices[0], choices[-1]))
        return extent - extent % 16 if extent > 16 and self.chance(0.5) else extent

    def _axes_of(self, letters: str) -> Shape:
        return tuple(axis for axis in self.every if self.layout[axis] in letters)

    def _others(self, axes: Shape) -> Shape:
        return tuple(axis for axis in self.every if axis not in axes)

    def _select_axes(self) -> Shape:
        """Per channel or band, the whole sample, per position, or any set."""
        features = self._axes_of("Cf")
        anything = self.rng.sample(self.every, self.rng.randint(1, len(self.every)))
        choices = [(45, self._others(features)), (15, self.every), (10, features), (30, anything)]
        axes = tuple(sorted(_weighted(self.rng, choices)))
        if math.prod(self.shape[axis] for axis in axes) < 2:
            raise Unfit
        self.keywords["axis_names"] = "".join(self.layout[axis] for axis in axes)
        if self.chance(0.12):
            self.keywords["batch"] = True
        return axes

    def _elementwise(self, name: str, dtypes: Sequence[str]) -> None:
        channels, dtype = self._axes_of("C"), self.rng.choice(dtypes)
        if channels and self.chance(0.65):
            self.operands[name] = Operand(self._others(channels), 0, 2, dtype, squeezed=True)
        else:
            self.operands[name] = Operand(self.every, 0, 2, dtype)

    def _mask(self) -> None:
        if self.chance(0.18):
            self._elementwise(
                "mask", ("uint8", "uint8", "uint8", "bool", "bool", "int32", "float32")
            )
        elif self.chance(0.08):
            self.keywords["mask"] = "nonzero"

    def _parameters(self, axes: Shape, **ranges: tuple[float, float]) -> None:
        """Parameters that vary along `axes`: constants, or a value for each sample."""
        cropped = tuple(self.keywords.get("roi_shape", self.shape))
        per_channel = bool(axes) and axes == self._axes_of("C")
        varies = self.is_ragged and set(axes) & set(self._axes_of(self.kind.ragged_axes))
        is_large = math.prod(cropped[axis] for axis in axes) > _MOST_CONSTANTS
        is_constant = self.chance(0.6) and not varies and not is_large
        values = np.random.default_rng(self.rng.getrandbits(32))
        for name, (low, high) in ranges.items():
            operand = Operand(axes, low, high, squeezed=per_channel)
            if not is_constant:
                self.operands[name] = operand
            elif axes:
                self.keywords[name] = np.float32(values.uniform(low, high, operand.shape(cropped)))
            else:
                self.keywords[name] = (low + high) / 2

    def _statistics(self, axes: Shape, *names: str) -> None:
        low, high = value_range(self.input_type)
        span = high - low
        ranges = {
            "mean": (low + 0.4 * span, low + 0.6 * span),
            "stddev": (0.2 * span, 0.4 * span),
            "variance": (0.04 * span**2, 0.16 * span**2),
        }
        self._parameters(axes, **{name: ranges[name] for name in names})

    def _output(self, dtypes: Sequence[str]) -> np.dtype:
        """Picks the type and layout. `dtypes` are those of a quarter of the calls."""
        halves = 0.7 if self.input_type == "float16" else 0.25
        dtype = "float16" if self.chance(halves) else "float32"
        dtype = self.rng.choice(dtypes) if self.chance(0.25) else dtype
        if dtype != "float32":
            self.keywords["dtype"] = types.to_dali_type(np.dtype(dtype))
        if self.operator != "lrn" and len(self.layout) > 1 and self.chance(0.2):
            self.keywords["output_layout"] = _transposed(self.layout)
        return np.dtype(dtype)

    def _crop_and_mirror(self) -> None:
        if self.chance(0.12):
            # A ragged batch's smallest sample has half of each extent.
            share, cut = (0.4 if self.is_ragged else 0.875), self._axes_of("FDHWt")
            self.keywords["roi_start"] = [n // 17 * (a in cut) for a, n in enumerate(self.shape)]
            self.keywords["roi_shape"] = [
                int(n * share) if a in cut else n for a, n in enumerate(self.shape)
            ]
        if "W" in self.layout and self.chance(0.15):
            self.operands["mirror"] = Operand((), 0, 2, "int32", squeezed=True)

    def _normalize(self) -> None:
        self._crop_and_mirror()
        if self.chance(0.3):
            choices = [(60, self._axes_of("Cf")), (20, ()), (20, self.every)]
            self._statistics(_weighted(self.rng, choices), "mean", "stddev")
        else:
            kept = self._others(self._select_axes())
            if self.chance(0.15) and "batch" not in self.keywords:
                self._statistics(kept, self.rng.choice(("mean", "stddev")))
            if self.chance(0.3):
                self.keywords["epsilon"] = 1e-5
            self._mask()
        dtype = self._output(TYPES)
        if dtype.kind != "f":
            low, high = value_range(dtype.name)
            self.keywords |= {"scale": (high - low) / 8, "shift": (low + high) / 2}
        elif "C" in self.layout and self.chance(0.15):
            self._parameters(self._axes_of("C"), scale=(0.5, 2), shift=(-1, 1))
        elif self.chance(0.1):
            self.keywords["clip"] = (-1.5, 1.5)

    def _min_max(self) -> None:
        self._select_axes()
        self._mask()
        dtype = self._output(("uint8", "uint8", "uint8", "int8", "uint16", "int16"))
        if dtype.kind != "f":
            self.keywords |= {"low": np.iinfo(dtype).min, "high": np.iinfo(dtype).max}

    def _affine(self) -> None:
        if "C" in self.layout and self.chance(0.6):
            self._parameters(self._axes_of("C"), gamma=(0.5, 2), beta=(-1, 1))
        if self.chance(0.3):
            self.keywords["activation"] = "relu"
        self._output(_FLOATS)

    def _instance_norm(self) -> None:
        if "H" not in self.layout:
            raise Unfit
        self._affine()

    def _batch_norm(self) -> None:
        if "C" not in self.layout:
            raise Unfit
        if self.chance(0.5):
            self._statistics(self._axes_of("C"), "mean", "variance")
        self._affine()

    def _lrn(self) -> None:
        names = "".join(letter for letter in self.layout if letter in "DHWft")
        if "C" in self.layout and self.chance(0.45):
            names = "C"
        size = self.rng.choice((3, 3, 4, 5, 5, 5, 7, 9))
        self.keywords |= {"axis_names": names, "size": size}
        self._output(_FLOATS)

    def _mean(self) -> None:
        self._select_axes()
        if self.chance(0.4):
            self._elementwise("weights", ("float32", "float32", "uint8", "float16"))

    _moments = _mean

    def workload(self, least_bytes: float) -> Workload:
        """The call on as many samples as move `least_bytes`."""
        one = Workload(
            "", [self.shape], self.layout, self.input_type, self.operator, self.keywords,
            self.operands, zeros=0.5 if "mask" in self.keywords else 0, target=TARGET,
        )  # fmt: skip
        ragged = set(self._axes_of(self.kind.ragged_axes) if self.is_ragged else ())
        if one.pools_batch:
            ragged &= set(one.reduced_axes)
        shapes: list[Shape] = []
        moved = 0
        while moved < least_bytes:
            count = math.ceil((least_bytes - moved) / one.bytes_moved)
            if len(shapes) + count > _MOST_SAMPLES:
                raise Unfit
            shapes += [
                tuple(
                    self.rng.randint(n - n // 2, n) if a in ragged else n
                    for a, n in enumerate(self.shape)
                )
                for _ in range(count)
            ]
            moved = replace(one, shapes=shapes).bytes_moved
        return replace(one, shapes=shapes)


def _weighted(rng: random.Random, choices: Sequence[tuple[int, T]]) -> T:
    return rng.choices(choices, [weight for weight, _ in choices])[0][1]


def _log_uniform(rng: random.Random, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def _transposed(layout: str) -> str:
    """Channels last to first, and any others to last. Without channels, the reverse order."""
    rest = layout.replace("C", "")
    return layout[::-1] if rest == layout else "C" + rest if layout[-1] == "C" else rest + "C"


def _described(workload: Workload) -> str:
    def text(value: Any) -> str:
        if isinstance(value, Operand):
            along = "".join(workload.layout[axis] for axis in value.axes)
            return f"own[{along}]" + ("" if value.dtype == "float32" else value.dtype)
        if isinstance(value, np.ndarray | list):
            sides = value if isinstance(value, list) else value.shape
            return f"[{'x'.join(map(str, sides))}]"
        if isinstance(value, types.DALIDataType):
            return workload.output_type.name
        return f"{value:g}" if isinstance(value, float) else str(value)

    given = workload.keywords | workload.operands
    arguments = [f"{name}={text(value)}" for name, value in given.items() if name != "roi_start"]
    shape = "x".join(map(str, np.max(workload.shapes, axis=0)))
    batch = f"{len(workload.shapes)}{' ragged' * (len(set(workload.shapes)) > 1)}"
    data = f"{batch} x {shape} {workload.layout} {workload.input_type}"
    return " ".join([workload.operator, data, *arguments])


def drawn_call(seed: int, number: int, device: str) -> Workload:
    rng = random.Random(f"{seed} {number}")
    operator, (least, most) = _weighted(rng, OPERATORS), MEGABYTES[device]
    while True:
        try:
            workload = Draw(rng, operator).workload(1e6 * _log_uniform(rng, least, most))
        except Unfit:
            continue
        if workload.bytes_moved <= 1e6 * most:
            return with_stock(replace(workload, name=_described(workload)))


if __name__ == "__main__":
    parser = options(__doc__, most_checked=1e6)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=200, help="how many calls to draw")
    arguments = parser.parse_args()
    calls = [drawn_call(arguments.seed, n, arguments.device) for n in range(arguments.count)]
    survey(calls, arguments)
