// The team kernels' descriptor and launchers.
#pragma once

#include "gpu/common/table.h"
#include "gpu/team/plan.h"

namespace dali_norm::gpu {

// A *round* is as many teams as a block has threads for.
struct TeamWork {
  int64_t blocks, first_block;
  Teams view;
  int64_t block_rounds;
  // Where all members count: 1 / members, and 1 / (members - ddof) or 0.
  double per_member, per_degree;
  // A pool's statistics go to each of its samples.
  int64_t copies, mean_copy_stride, stddev_copy_stride;
};

// All of its items are seated alike.
struct TeamLaunch {
  Table<TeamWork> table;
  Seating seating;
  bool staged;  // some are
};

void launch_normalize(const TeamLaunch &teams, const Settings &settings, Context &context);
void launch_statistics(const TeamLaunch &teams, const Settings &settings, Context &context);

}  // namespace dali_norm::gpu
