"""Each way in which the CPU plugin cuts a batch is right, and the same on any number of threads."""

import numpy as np
import pytest
from nvidia.dali import types

from harness import PerSample, Target, noise

RAGGED = [(70, 90, 3), (300, 211, 3), (1, 5, 3)]
MASKS = PerSample(y % 3 for y in noise([shape[:2] for shape in RAGGED], "uint8"))
IMAGE, LEVELS = noise([(70, 90, 3), (1, 1, 5000)])
HALVES = {"dtype": types.FLOAT16}
CALLS = {
    "more columns than a chunk": ("normalize", [(3, 7, 5000)], {"axis_names": "HW"}),
    "few rows": ("moments", [(2, 300, 70)], {"axis_names": "H"}),
    "short rows": ("normalize", RAGGED, {"axis_names": "C"} | HALVES),
    "axes apart": ("normalize", RAGGED, {"axis_names": "HC", "scale": [1, 2, 3]}),
    "columns of runs": ("normalize", [(40, 9, 218), (40, 2, 33)], {"axes": (1, 2), "batch": True}),
    "runs, transposed": ("min_max", [(130, 11, 19)], {"axes": (1, 2), "output_layout": "WCH"}),
    "channels, transposed": ("instance_norm", [(30, 40, 200)], {"output_layout": "CHW"} | HALVES),
    "one group, transposed": (
        "normalize", [(130, 70, 19), (33000, 1, 2)], {"output_layout": "WCH", "scale": -2},
    ),
    "one large group": ("normalize", [(700, 500, 3)], {"mirror": True, "dtype": types.INT32}),
    "masked and pooled": ("normalize", RAGGED, {"axis_names": "HW", "mask": MASKS, "batch": True}),
    "weighted": ("moments", RAGGED, {"axis_names": "HW", "weights": MASKS}),
    "a mean image": ("normalize", RAGGED[:1] * 2, {"mean": IMAGE, "stddev": abs(IMAGE)}),
    "one stddev": ("normalize", RAGGED[:1], {"mean": IMAGE, "stddev": 7, "scale": 2, "shift": 1}),
    "one stddev, few means": ("normalize", [(70, 9, 3)], {"mean": IMAGE[:1, :9, :1], "stddev": 7}),
    "huge stddevs": ("normalize", [(3, 7, 5000)], {"mean": 0, "stddev": 2 ** (LEVELS % 60 + 20)}),
    "numbers, transposed": (
        "normalize", [(70, 33, 90)], {"mean": 3, "stddev": 7, "output_layout": "CWH"},
    ),
    "large percentiles": ("percentile", [(700, 500, 2)], {"q": (1, 50), "axis_names": "HW"}),
    "pooled tails": ("min_max", RAGGED, {"percentiles": (2, 98), "mask": MASKS, "batch": True}),
    "tails of slabs": ("min_max", [(3, 90, 80)] * 4, {"percentiles": (2, 98), "axes": (1, 2)}),
}  # fmt: skip


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "float16", "float32"])
@pytest.mark.parametrize("name", CALLS)
def test_right_on_any_number_of_threads(name, dtype):
    operator, shapes, keywords = CALLS[name]
    samples, plugin = noise(shapes, dtype), Target("plugin")
    plugin.check(operator, samples, "HWC", **keywords)
    one, several = (plugin.run(operator, samples, "HWC", num_threads=n, **keywords) for n in (1, 7))
    np.testing.assert_equal(one, several)
