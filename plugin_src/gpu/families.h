// The families of kernels that reduce and apply, from the most particular to the most general.
// Those that return a bool have queued nothing if it is false.
#pragma once

#include <span>

#include "core/job.h"
#include "gpu/context.h"

namespace dali_norm::gpu {

bool run_slabs(std::span<const Sample> samples, const Settings &settings, Context &context);
void run_groups(std::span<const Sample> samples, const Settings &settings, Context &context);

}  // namespace dali_norm::gpu
