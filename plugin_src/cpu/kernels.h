// The CPU kernels. Results do not depend on the number of workers.
#pragma once

#include <span>

#include "core/job.h"
#include "core/lrn.h"
#include "core/resample.h"
#include "cpu/workers.h"

namespace dali_norm::cpu {

void run(std::span<const Sample> samples, const Settings &settings, Workers &workers);
void run(std::span<const LrnSample> samples, const LrnSettings &settings, Workers &workers);
void run(std::span<const ResampleSample> samples, const ResampleSettings &settings,
         Workers &workers);

}  // namespace dali_norm::cpu
