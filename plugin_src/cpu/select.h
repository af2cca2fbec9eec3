// Exact percentiles, by radix selection.
#pragma once

#include "cpu/grid.h"
#include "cpu/workers.h"

namespace dali_norm::cpu {

// For each pool of samples and each of its groups in turn, the percentiles that `settings` names.
std::vector<double> find_percentiles(std::span<const Grid> grids, const Settings &settings,
                                     Workers &workers);

}  // namespace dali_norm::cpu
