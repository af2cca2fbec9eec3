// Sizes the histograms of a radix selection. A pure function, with no CUDA calls.
#pragma once

#include "gpu/box/plan.h"
#include "gpu/limits.h"

namespace dali_norm::gpu {

// A *target* is one order statistic of a group. Each round counts, for each target, the next digit
// of the keys that begin as the target's does, and so settles that digit.
struct alignas(16) Target {
  int64_t rank;     // among the keys that begin with `prefix`
  uint32_t prefix;  // the digits that are settled, in their places
  int histogram;    // the first of the group's targets with this prefix, which counts for all
};

struct alignas(16) Selection {
  int64_t size;
  int has_nan;
};

struct SelectPlan {
  int key_bits, digit_bits;
  int targets;      // for each group
  int histograms;   // likewise; the first round needs only one
  int most_groups;  // in a box

  BoxNeeds needs() const { return {.most_teams = most_groups, .one_group_a_team = true}; }
  DN_SHARED int rounds() const { return divide_up(key_bits, digit_bits); }
  DN_SHARED int bins() const { return 1 << digit_bits; }
  DN_SHARED int bins_per_group() const { return histograms << digit_bits; }
  // In a block's shared memory.
  DN_SHARED int shared_bytes() const {
    return most_groups *
           int(sizeof(Selection) + targets * sizeof(Target) + bins_per_group() * sizeof(uint32_t));
  }
};

SelectPlan plan_selection(std::span<const Boxes> batch, const Settings &settings,
                          const DeviceLimits &limits);

}  // namespace dali_norm::gpu
