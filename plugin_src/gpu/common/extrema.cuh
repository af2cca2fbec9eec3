// `Extrema` in a kernel's own precision.
#pragma once

#include "core/types.h"

namespace dali_norm::gpu {

template <typename Real>
struct ExtremaIn {
  Real lowest = HUGE_VALF, highest = -HUGE_VALF;

  __device__ void add(const ExtremaIn &other) {
    lowest = fmin(lowest, other.lowest), highest = greater_or_nan(highest, other.highest);
  }
};

}  // namespace dali_norm::gpu
