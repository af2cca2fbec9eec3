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
};

// Either all of its items have a group in each slot, or none has.
struct TeamLaunch {
  Table<TeamWork> table;
  bool group_in_each_slot;
};

void launch_normalize(const TeamLaunch &teams, const Settings &settings, Context &context);
void launch_statistics(const TeamLaunch &teams, const Settings &settings, Context &context);

}  // namespace dali_norm::gpu
