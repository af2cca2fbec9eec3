// Shares boxes out among blocks.
#include "gpu/box/work.h"

#include <algorithm>
#include <utility>

namespace dali_norm::gpu {
namespace {

// A column may be more than a fair share, since staying whole saves it a second read.
constexpr int kWholePercent = 300;
constexpr int kSharingBoxes = 2;
constexpr int kMostBundled = 16;

int64_t boxes_in(std::span<const BoxWork> items) {
  int64_t boxes = 0;
  for (const BoxWork &item : items) boxes += int64_t{item.view.columns} * item.view.depth;
  return boxes;
}

// After a change of layout, rows of the output that do not start on sectors are finished by other
// boxes. Those must run at about the same time, so in other blocks.
bool shares_sectors(const Boxes &view) {
  if (view.is_transposed()) return false;  // its runs are long
  return view.rank > 1 && std::abs(view.axes[0].stride[kInput]) >= kSectorBytes &&
         view.axes[0].boxes > 1 && view.axes[1].stride[kOutput] % kSectorBytes != 0;
}

}  // namespace

void BoxWork::share_out(int64_t most_depth, int64_t most_columns) {
  slices = divide_up<int64_t>(view.depth, most_depth);
  int64_t bundles = divide_up<int64_t>(view.columns, most_columns);
  blocks = slices * bundles;
  block_depth = int(divide_up<int64_t>(view.depth, slices));
  block_columns = int(divide_up<int64_t>(view.columns, bundles));
}

std::vector<BoxWork> plan_work(std::span<const Boxes> views, const BoxNeeds &needs,
                               const Settings &settings) {
  std::vector<BoxWork> items;
  items.reserve(views.size());
  for (const Boxes &view : views) {
    items.push_back({{.groups = view.groups()}, plan_boxes(view, needs, settings)});
    items.back().share_out(items.back().view.depth, 1);
  }
  return items;
}

std::vector<BoxWork> Dealer::take_shallow(std::vector<BoxWork> &items) const {
  int64_t share = std::clamp<int64_t>(boxes_in(items) * kWholePercent / 100 / wave_, 4, kMostBoxes);
  auto is_shallow = [&](const BoxWork &item) { return item.view.depth <= share; };
  if (std::ranges::all_of(items, is_shallow)) return std::exchange(items, {});
  constexpr int kElementsPerPartial = 512;
  // Others are spared a launch of their own, unless their partials would outweigh them.
  return take_if(items, [&](const BoxWork &item) {
    return is_shallow(item) && item.view.group_size() < kElementsPerPartial;
  });
}

void Dealer::slice(std::span<BoxWork> items) const {
  // A block is slow to start, so there is one wave of them. A few more would double the time.
  int64_t even = divide_up(boxes_in(items), wave_), boxes = even;
  for (; boxes < 2 * even; boxes += 1 + even / 8) {
    int64_t blocks = 0;
    for (const BoxWork &item : items)
      blocks += int64_t{item.view.columns} * divide_up<int64_t>(item.view.depth, boxes);
    if (blocks <= wave_) break;
  }
  // Where one wave cannot hold them, the last matters less among more.
  if (boxes >= even + 1 + even / 3 || boxes > kMostBoxes)
    boxes = std::min<int64_t>(divide_up(even, 3), kMostBoxes);
  for (BoxWork &item : items) item.share_out(shares_sectors(item.view) ? kSharingBoxes : boxes, 1);
}

void Dealer::bundle(std::span<BoxWork> items) const {
  int64_t boxes = std::min<int64_t>(boxes_in(items) / (4 * wave_), kMostBundled);
  for (BoxWork &item : items) {
    if (item.slices == 1)
      item.share_out(item.view.depth, std::max<int64_t>(boxes / item.view.depth, 1));
  }
}

Form form_to_reduce(const Settings &settings) {
  if (!fits_float(settings.type[kInput])) return Form::kWide;
  if (settings.weighs()) {
    if (!fits_float(settings.type[kWeights])) return Form::kWide;
    return settings.writes_spread ? Form::kFull : Form::kLean;
  }
  return settings.weighted ? Form::kFull : Form::kLean;
}

Form form_to_apply(bool scaled, const Settings &settings) {
  Form form = form_to_reduce(settings);
  if (!scaled) return form;
  // Only a group's own stddev keeps the value before the scale within float32's range.
  return settings.needs_double_sums() ? Form::kWide : std::max(form, Form::kFull);
}

int shared_bytes_of(std::span<const BoxWork> items) {
  static_assert(sizeof(Scratch::Slot) == kExchangeBytes);
  int most = 0;
  for (const BoxWork &item : items) most = std::max(most, item.view.shared_bytes());
  return most;
}

}  // namespace dali_norm::gpu
