// The box kernels' descriptors and launchers.
#pragma once

#include <algorithm>

#include "gpu/box/plan.h"
#include "gpu/common/passes.h"

namespace dali_norm::gpu {

// A block takes one slice of a column: so many of its boxes.
struct BoxWork : Work {
  Boxes view;
  int64_t boxes_per_block;
};

// Whether a block that holds all of a sample's group can finish it. A pool's other samples would be
// missing from its total, or go without their copy of the statistics.
inline bool can_finish_alone(size_t views, const Settings &settings) {
  return !settings.pooled || (views == 1 && settings.normalizes);
}

template <typename Item, typename Wanted>
std::vector<Item> take_if(std::vector<Item> &items, const Wanted &wanted) {
  std::vector<Item> taken;
  std::ranges::copy_if(items, std::back_inserter(taken), wanted);
  items.erase(std::ranges::remove_if(items, wanted).begin(), items.end());
  return taken;
}

BoxWork box_work(const Boxes &view, int boxes_per_block);
// With a block for each column, and a team for each group.
std::vector<BoxWork> whole_columns(std::span<const Boxes> views, const BoxPlanner &planner,
                                   int most_groups = kBoxThreads);
// Moves out the items whose columns stay whole, since each is too small a share to hold the GPU up.
std::vector<BoxWork> take_shallow(std::vector<BoxWork> &items, const BoxPlanner &planner,
                                  const Settings &settings);
// Cuts the columns into slices that keep the whole GPU busy.
void slice(std::vector<BoxWork> &items, const BoxPlanner &planner);

// Where a block's threads hand each other partials and coefficients.
constexpr int kExchangeBytes = kBoxThreads * (sizeof(Scratch::Slot) + sizeof(int));

struct BoxLaunch {
  Table<BoxWork> table;
  int shared_bytes;
};

int shared_bytes_of(std::span<const BoxWork> items);
inline BoxLaunch launch_of(std::vector<BoxWork> &items, Context &context) {
  return {make_table(items, context), shared_bytes_of(items)};
}

// Float32 does not hold a 32-bit integer.
inline bool applies_in_double(const Settings &settings) {
  return settings.type[kInput] == Type::kI32 || settings.type[kInput] == Type::kU32;
}
inline bool reduces_in_double(const Settings &settings) {
  return applies_in_double(settings) || settings.needs_double_sums();
}

// Each is one pass. `scaled` says that the scale or the shift varies within a group.
void launch_reduce(const BoxLaunch &boxes, const Settings &settings, Context &context);
void launch_apply(const BoxLaunch &boxes, bool scaled, const Settings &settings, Context &context);
void launch_fused(const BoxLaunch &boxes, bool scaled, const Settings &settings, Context &context);
void launch_short_groups(const BoxLaunch &boxes, const Settings &settings, Context &context);
void launch_elementwise(const BoxLaunch &boxes, const Settings &settings, Context &context);

}  // namespace dali_norm::gpu
