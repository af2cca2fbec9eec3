#include "gpu/group/plan.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace dali_norm::gpu {

GroupTiling plan_groups(const Groups &groups, int64_t batch_elements, const DeviceLimits &limits) {
  // A thread takes more elements when there are enough to keep the GPU full anyway.
  int64_t resident_threads = int64_t{limits.multiprocessors} * 1024;
  int64_t per_thread = std::clamp<int64_t>(batch_elements / resident_threads, 8, 64);
  // Neighbouring threads go along whichever axis is closer together in memory.
  int64_t element_stride = std::abs(groups.run_axis().stride[kInput]);
  bool groups_adjacent = groups.kept_rank > 0 && groups.size > 1 &&
                         groups.axes[groups.kept_rank - 1].stride[kInput] < element_stride;
  int adjacent =
      groups_adjacent ? int(std::min<int64_t>(groups.axes[groups.kept_rank - 1].extent, 32)) : 1;
  uint64_t wanted = std::max<int64_t>(groups.size / (groups_adjacent ? per_thread : 8), 1);
  int lanes = int(std::bit_floor(std::min<uint64_t>(wanted, kGroupThreads / adjacent)));
  int per_block = kGroupThreads / lanes;
  if (groups_adjacent) per_block = int(std::min<int64_t>(per_block, groups.count));
  // Slicing costs a second read, so a group is only cut where it is well past one block's share.
  int64_t slices = std::clamp<int64_t>(groups.size / (2 * per_thread * lanes), 1, 1 << 20);
  return {.slice_size = round_up(divide_up(groups.size, slices), lanes),
          .lanes = lanes,
          .lane_stride = groups_adjacent ? per_block : 1,
          .groups = per_block,
          .slices = int(slices)};
}

}  // namespace dali_norm::gpu
