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
  std::erase_if(items, wanted);
  return taken;
}

BoxWork box_work(const Boxes &view, int boxes_per_block);
// With a block for each column, and a team for each group.
std::vector<BoxWork> whole_columns(std::span<const Boxes> views, const BoxPlanner &planner,
                                   int most_groups = kBoxThreads);
// Moves out the items whose columns stay whole, since each is too small a share to hold the GPU up.
std::vector<BoxWork> take_shallow(std::vector<BoxWork> &items, const BoxPlanner &planner,
                                  const Settings &settings);
// Cuts the columns into slices, of at least `wanted_size` elements of a group if there is enough
// work.
void slice(std::vector<BoxWork> &items, const BoxPlanner &planner, int64_t wanted_size = 0);

// Where a block's threads hand each other partials and coefficients.
constexpr int kExchangeBytes = kBoxThreads * sizeof(Scratch::Slot);

struct BoxLaunch {
  Table<BoxWork> table;
  int shared_bytes;
};

int shared_bytes_of(std::span<const BoxWork> items);
inline BoxLaunch launch_of(std::vector<BoxWork> &items, Context &context) {
  return {make_table(items, context), shared_bytes_of(items)};
}

// Float32 does not hold a 32-bit integer.
inline bool is_wide_integer(Type type) { return type == Type::kI32 || type == Type::kU32; }
inline bool reduces_in_double(const Settings &settings) {
  return is_wide_integer(settings.type[kInput]) || settings.needs_double_sums();
}
inline bool applies_in_double(const Settings &settings) {
  return is_wide_integer(settings.type[kInput]) || is_wide_integer(settings.type[kOutput]);
}

// Each is one pass. `scaled` says that the scale or the shift varies within a group.
void launch_reduce(const BoxLaunch &boxes, const Settings &settings, Context &context);
void launch_apply(const BoxLaunch &boxes, bool scaled, const Settings &settings, Context &context);
void launch_fused(const BoxLaunch &boxes, bool scaled, const Settings &settings, Context &context);
void launch_short_groups(const BoxLaunch &boxes, const Settings &settings, Context &context);
void launch_elementwise(const BoxLaunch &boxes, const Settings &settings, Context &context);

}  // namespace dali_norm::gpu
