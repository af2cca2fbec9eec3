#include "gpu/lrn/plan.h"

#include <algorithm>
#include <bit>
#include <climits>

namespace dali_norm::gpu {
namespace {

// With these, float32's rounding in the sums stays under half the tolerance.
constexpr int kMaxWindow = 128;
constexpr double kMaxBeta = 2;
// From this many elements inside the window's axis, a row of them fills the warps.
constexpr int64_t kMinRowSize = 64;

bool suits_float32(const LrnSettings &settings) {
  bool c_in_range = settings.c == 0 || (settings.c > 1e-30 && settings.c < 1e15);
  return c_in_range && std::abs(settings.beta) <= kMaxBeta;
}

}  // namespace

std::optional<Strips> plan_strips(const LrnSample &sample, const LrnSettings &settings,
                                  int strips_per_block) {
  int first = std::countr_zero(sample.window_axes), count = std::popcount(sample.window_axes);
  int last = first + count - 1;
  if (!suits_float32(settings) || count > 2 || !sample.has_window(last)) return {};
  int64_t inner = sample.volume(last + 1), plane_size = sample.volume(first);
  // Offsets within a row are 32-bit, and so are the block counts.
  if (sample.volume(last) > INT_MAX / 2 && (count == 2 || inner < kMinRowSize)) return {};
  if (inner > INT_MAX / 2 || sample.volume() / plane_size > INT_MAX) return {};

  Strips plan{};
  auto reach = [&](int axis, int &back, int &ahead) {
    back = int(std::min({settings.back, sample.extent[axis] - 1, int64_t{kMaxWindow}}));
    ahead = int(std::min({settings.ahead, sample.extent[axis] - 1, int64_t{kMaxWindow}}));
    return back + ahead < kMaxWindow;
  };
  bool vertical = count == 2 || inner >= kMinRowSize, horizontal = count == 2 || !vertical;
  if (vertical && !reach(first, plan.up, plan.down)) return {};
  if (horizontal && !reach(last, plan.left, plan.right)) return {};
  plan.segment = int(horizontal ? sample.extent[last] : inner);
  plan.step = horizontal ? int(inner) : 1;
  // Without a vertical window rows are free to choose: as many short segments as fill a block.
  int segments = vertical ? 1 : std::max(kLrnThreads / (plan.segment * plan.step), 1);
  plan.positions = segments * plan.segment;
  plan.row_size = plan.positions * plan.step;
  plan.plane_size = vertical ? plane_size : sample.volume();
  plan.planes = int(sample.volume() / plan.plane_size);
  plan.rows = divide_up(plan.plane_size, plan.row_size);

  int overlap = plan.left + plan.right;
  plan.lanes = plan.row_size <= kLrnThreads ? plan.step : std::min(plan.step, 16);
  auto loaded = [&] { return kLrnThreads / plan.lanes; };
  while (plan.positions > loaded() && 2 * overlap > loaded()) plan.lanes /= 2;
  bool whole_rows = plan.positions <= loaded();
  plan.span = whole_rows ? plan.positions : loaded() - overlap;
  plan.halo = whole_rows ? 0 : plan.left;
  // Without a horizontal window the kernel waits on memory, and many short blocks hide that best.
  if (!horizontal) strips_per_block = 1;
  plan.bands = int(divide_up(plan.rows, kStripRows * strips_per_block));
  plan.strips = int(divide_up(plan.rows, int64_t{kStripRows} * plan.bands));
  plan.horizontal = horizontal;
  plan.spans = divide_up(plan.positions, plan.span);
  plan.lane_sets = divide_up(plan.step, plan.lanes);
  return plan;
}

}  // namespace dali_norm::gpu
