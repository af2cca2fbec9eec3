// Shares a sample's groups out among threads. A pure function, with no CUDA calls.
#pragma once

#include "gpu/group/groups.h"
#include "gpu/limits.h"

namespace dali_norm::gpu {

constexpr int kGroupThreads = 256;

struct GroupTiling {
  int64_t slice_size;
  int lanes;        // a power of two
  int lane_stride;  // threads from one lane of a group to the next
  int groups;       // per block
  int slices;
};

// `batch_elements` says how much other work there is to fill the GPU with.
GroupTiling plan_groups(const Groups &groups, int64_t batch_elements, const DeviceLimits &limits);

}  // namespace dali_norm::gpu
