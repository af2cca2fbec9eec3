// Shares boxes out among blocks.
#include "gpu/box/work.h"

#include <algorithm>

namespace dali_norm::gpu {
namespace {

int64_t boxes_in(std::span<const BoxWork> items) {
  int64_t boxes = 0;
  for (const BoxWork &item : items) boxes += int64_t{item.view.columns} * item.view.depth;
  return boxes;
}

}  // namespace

BoxWork box_work(const Boxes &view, int boxes_per_block) {
  int64_t slices = divide_up(view.depth, boxes_per_block);
  return {{view.columns * slices, 0, view.groups(), slices, {}},
          view,
          divide_up<int64_t>(view.depth, slices)};
}

std::vector<BoxWork> whole_columns(std::span<const Boxes> views, const BoxPlanner &planner,
                                   int most_groups) {
  std::vector<BoxWork> items;
  items.reserve(views.size());
  for (const Boxes &unplanned : views) {
    Boxes view = planner.for_teams(unplanned, most_groups);
    items.push_back(box_work(view, view.depth));
  }
  return items;
}

std::vector<BoxWork> take_shallow(std::vector<BoxWork> &items, const BoxPlanner &planner,
                                  const Settings &settings) {
  if (!can_finish_alone(items.size(), settings)) return {};
  int64_t share = std::max<int64_t>(boxes_in(items) / planner.resident_blocks(), 1);
  return take_if(items, [&](const BoxWork &item) { return item.view.depth <= share; });
}

void slice(std::vector<BoxWork> &items, const BoxPlanner &planner, int64_t wanted_size) {
  constexpr int kWaves = 4, kMostBoxes = 8;
  int64_t share = divide_up(boxes_in(items), planner.resident_blocks());
  for (BoxWork &item : items) {
    int64_t size = std::max<int64_t>(item.view.group_size() / item.view.depth, 1);
    int64_t boxes = std::max(std::clamp<int64_t>(share / kWaves, 1, kMostBoxes),
                             std::min(wanted_size / size, share));
    Scratch scratch = item.scratch;
    (item = box_work(item.view, int(boxes))).scratch = scratch;
  }
}

int shared_bytes_of(std::span<const BoxWork> items) {
  int most = 0;
  for (const BoxWork &item : items) most = std::max(most, item.view.shared_bytes);
  return most;
}

}  // namespace dali_norm::gpu
