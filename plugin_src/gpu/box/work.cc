// Shares boxes out among blocks.
#include "gpu/box/work.h"

#include <algorithm>
#include <utility>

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
  // A column may be somewhat more than a fair share, since staying whole saves it a second read.
  int64_t share = std::max<int64_t>(boxes_in(items) * 8 / 5 / planner.resident_blocks(), 1);
  auto is_shallow = [&](const BoxWork &item) { return item.view.depth <= share; };
  if (std::ranges::all_of(items, is_shallow)) return std::exchange(items, {});
  constexpr int kElementsPerPartial = 512;
  // Others are spared a launch of their own, unless their partials would outweigh them.
  return take_if(items, [&](const BoxWork &item) {
    return is_shallow(item) && item.view.group_size() < kElementsPerPartial;
  });
}

void slice(std::vector<BoxWork> &items, const BoxPlanner &planner) {
  // A block is slow to start, so there is one wave of them. A few more would double the time.
  int64_t most_blocks = planner.resident_blocks();
  int64_t even = divide_up(boxes_in(items), most_blocks), boxes = even;
  for (; boxes < 2 * even; boxes += 1 + even / 8) {
    int64_t blocks = 0;
    for (const BoxWork &item : items)
      blocks += int64_t{item.view.columns} * divide_up<int64_t>(item.view.depth, boxes);
    if (blocks <= most_blocks) break;
  }
  // Where one wave cannot hold them, the last matters less among more.
  if (boxes >= 2 * even) boxes = divide_up(even, 2);
  for (BoxWork &item : items) {
    Scratch scratch = item.scratch;
    (item = box_work(item.view, int(std::min<int64_t>(boxes, item.view.depth)))).scratch = scratch;
  }
}

int shared_bytes_of(std::span<const BoxWork> items) {
  int most = 0;
  for (const BoxWork &item : items) most = std::max(most, item.view.shared_bytes);
  return most;
}

}  // namespace dali_norm::gpu
