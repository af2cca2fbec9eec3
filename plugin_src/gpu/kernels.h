// The GPU kernels. A call queues a few launches for the whole batch and never waits.
#pragma once

#include <span>

#include "core/job.h"
#include "core/lrn.h"
#include "core/resample.h"
#include "gpu/context.h"

namespace dali_norm::gpu {

DeviceLimits current_device_limits();

void run(std::span<const Sample> samples, const Settings &settings, Context &context);
void run(std::span<const LrnSample> samples, const LrnSettings &settings, Context &context);
void run(std::span<const ResampleSample> samples, const ResampleSettings &settings,
         Context &context);

}  // namespace dali_norm::gpu
