// The families of kernels that reduce and apply, from the most particular to the most general.
// Those that return a bool have queued nothing if it is false.
#pragma once

#include <span>
#include <vector>

#include "gpu/box/view.h"
#include "gpu/context.h"

namespace dali_norm::gpu {

// `totals`, unless it is 0, has every group's statistics, and leaves only the apply pass to do.
bool run_slabs(std::span<const Sample> samples, const Settings &settings, Address totals,
               Context &context);
bool run_teams(std::span<const Sample> samples, std::span<const Boxes> views,
               const Settings &settings, Context &context);
bool run_boxes(std::span<const Sample> samples, std::vector<Boxes> views, const Settings &settings,
               Address totals, Context &context);
void run_groups(std::span<const Sample> samples, const Settings &settings, Address totals,
                Context &context);

// Writes the percentiles out or, for a normalization, returns them as its totals.
Address select_percentiles(std::span<const Sample> samples, const Settings &settings,
                           Context &context);

}  // namespace dali_norm::gpu
