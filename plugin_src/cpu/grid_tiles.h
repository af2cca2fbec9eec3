// Vectorized reduce and apply in double, for any number of a grid's rows in a few of its columns.
#pragma once

#include "core/reducers.h"
#include "cpu/grid.h"

namespace dali_norm::cpu {

// `partials` and `totals` have an entry for each column.
void reduce_tile(const Cells &tile, Moments *partials);
void reduce_tile(const Cells &tile, Extrema *partials);
void apply_tile(const Cells &tile, const Moments *totals);
void apply_tile(const Cells &tile, const Extrema *totals);

}  // namespace dali_norm::cpu
