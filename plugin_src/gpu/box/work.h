// The box kernels' descriptors and launchers.
#pragma once

#include <algorithm>

#include "gpu/box/plan.h"
#include "gpu/common/passes.h"
#include "gpu/limits.h"

namespace dali_norm::gpu {

// A block lists its boxes in shared memory. It also keeps float32 sums short enough to be accurate.
constexpr int kMostBoxes = 64;

// Each kernel has these forms. The first spends no registers on a mask or a weighted stddev, nor on
// a scale or a shift that varies within a group, so more of its blocks fit on a multiprocessor. The
// last is in double.
enum class Form { kLean, kFull, kWide };
constexpr int resident_blocks(Form form) { return form == Form::kLean ? 3 : 2; }

// A block takes one slice of a column, or several whole columns.
struct BoxWork : Work {
  Boxes view;
  int block_depth, block_columns;
  int64_t first_group;  // among the batch's, for those who keep state by group

  // Neither may be 0.
  void share_out(int64_t most_depth, int64_t most_columns);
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

// A warp reads launch parameters one address at a time, so constants that threads step through are
// uploaded.
template <typename Item>
Settings with_constants_in_memory(std::vector<Item> &items, Settings settings, Context &context) {
  Address uploaded = 0;
  for (Operand operand : {kMean, kSpread, kScale, kShift}) {
    auto varies = [&](const Item &item) { return item.view.varying >> operand & 1; };
    if (!settings.embedded[operand] || !settings.has_parameter(operand) ||
        std::ranges::none_of(items, varies))
      continue;
    if (!uploaded)
      uploaded = address_of(context.upload(settings.constants, Settings::kMaxEmbedded));
    settings.embedded[operand] = false;
    for (Item &item : items) item.view.start[operand] += uploaded;
  }
  return settings;
}

// With a block for each column.
std::vector<BoxWork> plan_work(std::span<const Boxes> views, const BoxNeeds &needs,
                               const Settings &settings);

// Shares the boxes of one launch out among its blocks.
class Dealer {
 public:
  Dealer(int blocks_per_multiprocessor, const DeviceLimits &limits)
      : wave_(int64_t{blocks_per_multiprocessor} * limits.multiprocessors) {}

  // Moves out the items whose columns stay whole: each is too small a share to hold the GPU up.
  std::vector<BoxWork> take_shallow(std::vector<BoxWork> &items) const;
  // Cuts the columns into slices that keep the whole GPU busy.
  void slice(std::span<BoxWork> items) const;
  // Gives each block several columns, where one would not pay for its start.
  void bundle(std::span<BoxWork> items) const;

 private:
  int64_t wave_;  // the blocks that run at once
};

struct BoxLaunch {
  Table<BoxWork> table;
  int shared_bytes;
};

int shared_bytes_of(std::span<const BoxWork> items);
inline BoxLaunch launch_of(std::vector<BoxWork> &items, Context &context) {
  return {make_table(items, context), shared_bytes_of(items)};
}

// Whether float32 has every value of the type.
inline bool fits_float(Type type) {
  return visit_any_type(type, []<typename T>(T) { return kHolds<float, T> && sizeof(T) <= 4; });
}

// `scaled` says that the scale or the shift varies within a group.
Form form_to_reduce(const Settings &settings);
Form form_to_apply(bool scaled, const Settings &settings);

// Each is one pass.
void launch_reduce(const BoxLaunch &boxes, const Settings &settings, Context &context);
void launch_apply(const BoxLaunch &boxes, bool scaled, const Settings &settings, Context &context);
void launch_fused(const BoxLaunch &boxes, bool scaled, const Settings &settings, Context &context);
void launch_elementwise(const BoxLaunch &boxes, const Settings &settings, Context &context);

}  // namespace dali_norm::gpu
