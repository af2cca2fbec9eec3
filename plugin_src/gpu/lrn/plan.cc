#include "gpu/lrn/plan.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <optional>

namespace dali_norm::gpu {
namespace {

// With these, float32's rounding in the sums stays under half the tolerance.
constexpr int kMaxWindow = 128;
constexpr double kMaxBeta = 2;
// From this many elements inside the window's axis, a row of them fills the warps.
constexpr int64_t kMinRowSize = 64;
constexpr int kSpansAtOnce = 16, kShortAxis = 10;

bool suits_float32(const LrnSettings &settings) {
  bool c_in_range = settings.c == 0 || (settings.c > 1e-30 && settings.c < 1e15);
  return c_in_range && std::abs(settings.beta) <= kMaxBeta;
}

double strip_fill(int64_t rows) { return double(rows) / round_up(rows, kStripRows); }

// Where that leaves fewer of the strips' rows empty.
void fold_segments(Strips &plan) {
  int loaded = kLrnThreads / plan.lanes, written = loaded - plan.left - plan.right;
  if (plan.segment <= loaded) return;
  int64_t rows = divide_up(plan.segment + plan.left, written);
  if (strip_fill(rows) <= strip_fill(plan.rows)) return;
  plan.folded = true, plan.rows = rows;
  plan.plane_size = int64_t{plan.segment} * plan.step, plan.row_size = written * plan.step;
  plan.last_positions = int(plan.segment + plan.left - (rows - 1) * written);
  plan.positions = plan.segment = loaded;
}

// Along the axes `first` and `last`, which may be the same.
std::optional<Strips> plan_strips(const LrnSample &sample, int first, int last,
                                  const LrnSettings &settings, int strips_per_block) {
  int64_t inner = sample.volume(last + 1), plane_size = sample.volume(first);
  // A strip would be mostly empty along a short axis, so it goes along the elements inside.
  bool crosswise =
      first == last && sample.extent[last] <= kShortAxis && inner >= kStripRows * kLrnThreads / 2;
  bool vertical = first != last || (inner >= kMinRowSize && !crosswise),
       horizontal = first != last || !vertical;
  // Offsets within a row are 32-bit.
  if (sample.volume(vertical ? first + 1 : first) > INT_MAX / 2) return {};

  Strips plan{};
  auto reach = [&](int axis, int &back, int &ahead) {
    back = int(std::min({settings.back, sample.extent[axis] - 1, int64_t{kMaxWindow}}));
    ahead = int(std::min({settings.ahead, sample.extent[axis] - 1, int64_t{kMaxWindow}}));
    return back + ahead < kMaxWindow;
  };
  if (vertical && !reach(first, plan.up, plan.down)) return {};
  if (horizontal && !reach(last, plan.left, plan.right)) return {};
  plan.segment = int(horizontal ? sample.extent[last] : inner);
  plan.step = horizontal ? int(inner) : 1;
  int overlap = plan.left + plan.right;
  auto loaded = [&] { return kLrnThreads / plan.lanes; };
  if (crosswise) {
    plan.row_size = plan.lanes = kLrnThreads / plan.segment / 8 * 8;
    plan.positions = plan.segment, plan.plane_size = plane_size, plan.lane_sets = 1;
    plan.rows = divide_up(inner, plan.row_size);
    plan.last_lanes = int(inner - (plan.rows - 1) * plan.row_size),
    plan.last_positions = plan.positions;
  } else {
    // Without a vertical window rows are free to choose: as many short segments as fill a block.
    plan.row_size = vertical ? sample.volume(first + 1)
                             : plane_size * std::max<int64_t>(kLrnThreads / plane_size, 1);
    plan.positions = int(plan.row_size / plan.step);
    plan.plane_size = vertical ? plane_size : sample.volume();
    plan.rows = divide_up(plan.plane_size, plan.row_size);
    plan.last_positions = int((plan.plane_size - (plan.rows - 1) * plan.row_size) / plan.step),
    plan.last_lanes = plan.step;
    bool fits = int64_t{plan.segment} * plan.step <= kLrnThreads;
    plan.lanes = fits ? plan.step : divide_up(plan.step, divide_up(plan.step, 16));
    while (plan.segment > loaded() && 2 * overlap > loaded()) plan.lanes /= 2;
    plan.lane_sets = divide_up(plan.step, plan.lanes);
    if (!vertical) fold_segments(plan);
  }
  plan.all_positions = sample.volume() / plan.plane_size * plan.positions;

  int whole_segments = loaded() / plan.segment * plan.segment;
  plan.span = std::max(whole_segments, loaded() - overlap);
  plan.halo = plan.span == whole_segments ? 0 : plan.left;
  plan.run = overlap >= 8 ? int(std::sqrt(overlap + 1)) : 1;
  // Without a horizontal window the kernel waits on memory, and many short blocks hide that best.
  if (!horizontal) strips_per_block = 1;
  plan.bands = int(divide_up(plan.rows, kStripRows * strips_per_block));
  plan.strips = int(divide_up(plan.rows, int64_t{kStripRows} * plan.bands));
  plan.horizontal = horizontal;
  plan.spans_at_once = std::min(divide_up(plan.positions, plan.span), kSpansAtOnce);
  plan.spans = round_up(int(divide_up(plan.all_positions, plan.span)), plan.spans_at_once);
  return plan;
}

}  // namespace

int count_passes(const LrnSample &sample) {
  return divide_up(std::popcount(sample.window_axes), 2);
}

std::vector<Strips> plan_passes(const LrnSample &sample, const LrnSettings &settings,
                                int strips_per_block) {
  std::vector<Strips> passes;
  unsigned axes = suits_float32(settings) ? sample.window_axes : 0;
  auto take_innermost = [&] {
    int axis = std::bit_width(axes) - 1;
    axes ^= 1u << axis;
    return axis;
  };
  while (axes) {
    int last = take_innermost(), first = axes ? take_innermost() : last;
    std::optional<Strips> plan = plan_strips(sample, first, last, settings, strips_per_block);
    if (!plan) return {};
    passes.push_back(*plan);
  }
  return passes;
}

}  // namespace dali_norm::gpu
