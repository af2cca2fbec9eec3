// Shapes a sample's boxes. Pure functions, with no CUDA calls.
#pragma once

#include "gpu/box/view.h"

namespace dali_norm::gpu {

struct BoxNeeds {
  bool writes;                    // the output
  bool may_transpose = false;     // through shared memory
  int most_teams = kBoxThreads;   // in a box
  bool one_group_a_team = false;  // its slots lie along a reduced axis
};

Boxes plan_boxes(const Boxes &view, const BoxNeeds &needs, const Settings &settings);

}  // namespace dali_norm::gpu
