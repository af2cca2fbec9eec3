"""The records that tell a kernel what to do with one sample."""

import numpy as np

from ..._limits import MAX_RANK, MOST_PERCENTILES

# The rows of a plan's `walk`. Those from CENTER on have a float64 table each.
EXTENT, GROUP, CENTER, OFFSET, SPREAD, SCALE, SHIFT, WEIGHTS = range(8)
ROWS = 8
# Room for the axes of a sample, and for two of extent 1 that complete its innermost block.
AXES = MAX_RANK + 2

PLAN = np.dtype(
    [
        ("kernel", "i8"),  # its address; 0 where there is nothing to do
        ("output_shape", "i8", MAX_RANK),
        ("input_type", "i8"),
        ("output_type", "i8"),
        ("size", "i8"),  # in elements, after the crop
        # The crop, mirror and transposition, as a strided view of the input.
        ("view_offset", "i8"),
        ("view_extents", "i8", MAX_RANK),
        ("view_strides", "i8", MAX_RANK),
        # The view's axes: an extent, and a stride into each table. The last two are a block of
        # pixels that share their coefficients, times channels.
        ("walk", "i8", (ROWS, AXES)),
        # A table is at an address or, if that is negative, so many bytes after the plan.
        ("tables", "i8", ROWS),
        ("table_offsets", "i8", ROWS),
        ("groups", "i8"),
        ("computes_mean", "i8"),
        ("computes_spread", "i8"),
        ("spread_is_variance", "i8"),
        ("extrema", "i8"),  # the minimum and the range stand in for the mean and the stddev
        ("nonzero", "i8"),
        ("streams", "i8"),  # the output is too large to be worth keeping in the cache
        ("min_stddev", "f8"),
        ("epsilon", "f8"),
        ("ddof", "f8"),
        ("low", "f8"),
        ("high", "f8"),
        ("percentiles", "i8"),  # how many
        ("fractions", "f8", MOST_PERCENTILES),
        ("interpolates", "i8"),
        # LRN. Its extents are `output_shape`, padded with ones.
        ("window_axes", "i8"),
        ("back", "i8"),
        ("ahead", "i8"),
        ("k", "f8"),
        ("c", "f8"),
        ("beta", "f8"),
    ]
)

# The rows of the moments kernel's output, each with one value per group. For extrema, PIVOT is
# the minimum and M2 the maximum.
WEIGHT, PIVOT, REST, M2 = range(4)

NEAREST, BILINEAR, BICUBIC, LANCZOS = range(4)  # each is also the reach of its filter
FIRST, SOURCE, TARGET, START, LENGTH = range(5)  # the fields of a `Stretch`

# The means and the stddevs follow it, in float64.
RESAMPLE_PLAN = np.dtype(
    [
        *PLAN.descr[:4],
        ("interpolation", "i8"),
        ("height", "i8"),
        ("width", "i8"),
        ("channels", "i8"),
        ("planes", "i8"),  # 1 where the channels are interleaved
        ("stretches", "i8", (2, 5)),  # of the rows and of the columns
        ("fill", "f8"),
        ("mirrored", "i8"),
        ("vertical_first", "i8"),
        ("means", "i8"),
        ("stddevs", "i8"),
        ("strides", "i8", (3, 3)),  # of the output, the means and the stddevs, along H, W and C
    ]
)
