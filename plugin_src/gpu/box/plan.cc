#include "gpu/box/plan.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <stdexcept>

namespace dali_norm::gpu {
namespace {

// A thread needs this much of a column, or merging the column costs more than reading it. Less will
// do before an apply pass, where narrow boxes keep a column in L2.
constexpr int kOwnBytes = 192;
constexpr int kOwnBytesWithoutApply = 768;
// A column of up to this size is still in L2 when its block reads it again.
constexpr int kCachedColumnBytes = 65536;
// The least that runs should have: the input's after a change of layout, and in elements, one
// within a group and the output's where the input is gathered.
constexpr int kInputRunBytes = 128;
constexpr int kRunInGroup = 8;
constexpr int kGatheredRun = 16;
// Along each axis of a transposed box, if both are long.
constexpr int kTransposedThreads = 16;
constexpr int kLeastTransposedRun = 8;

// Grows a box from one element. A *run* is the elements of a box that lie side by side in memory.
class Shaper {
 public:
  Shaper(const Boxes &view, const BoxNeeds &needs, const Settings &settings)
      : view_(view), needs_(needs), settings_(settings) {
    view_.slot_axis = view_.turn_axis = view_.written_axis = kNoAxis;
    view_.teams = view_.lanes = view_.kept_slots = 1, view_.packed = view_.kept_axes = 0;
    for (BoxAxis &axis : view_.used_axes()) axis.threads = axis.box = 1;
    // Loads may gather through the cache, but scattered stores each go to L2.
    std::ranges::stable_sort(view_.used_axes(), {},
                             [&](const BoxAxis &axis) { return std::abs(axis.stride[lead()]); });
    wanted_lanes_ = divide_up<int64_t>(view_.group_size() * size(kInput),
                                       settings.normalizes ? kOwnBytes : kOwnBytesWithoutApply);
  }

  Boxes shaped() {
    pack();
    int gathered = gathered_axis();
    lengthen_lead_run(gathered);
    lengthen_input_run();
    // More threads on the output's run would make each load touch more lines.
    if (gathered != kNoAxis) {
      std::rotate(view_.axes + run_axes_, view_.axes + gathered, view_.axes + gathered + 1);
      frozen_axes_ = run_axes_;
    }
    place_turns();
    if (!view_.packed) place_slots();
    widen_all(/*reduced=*/true, wanted_lanes_);
    widen_all(/*reduced=*/false, kBoxThreads);
    widen_all(/*reduced=*/true, kBoxThreads);
    count_boxes();
    return view_;
  }

  // From a shaper that does not write, and so follows the input. Empty where that would not pay.
  std::optional<Boxes> transposed() {
    auto axes = view_.used_axes();
    auto written = std::ranges::min_element(
        axes, {}, [](const BoxAxis &axis) { return std::abs(axis.stride[kOutput]); });
    if (view_.rank < 2 || std::abs(written->stride[kInput]) < kSectorBytes ||
        written->extent < kLeastTransposedRun || view_.groups() * view_.group_size() == 0 ||
        written == axes.begin() || !(written->is_reduced() || axes[0].is_reduced()))
      return {};
    int index = view_.written_axis = int(written - axes.begin());
    if (written->is_reduced()) pack();
    if (!view_.packed) take_slots(written->is_reduced() ? 0 : index);
    view_.turn_axis = written->is_reduced() ? index : 0;
    axes[view_.turn_axis].box *= kTurns;
    widen(0, kTransposedThreads);
    widen(index, kBoxThreads / written->box);
    widen(0, kBoxThreads);
    count_boxes();
    if (view_.teams * view_.lanes < kBoxThreads / 2) return {};
    return view_;
  }

 private:
  Operand lead() const { return needs_.writes ? kOutput : kInput; }
  int size(int operand) const { return size_of(settings_.type[operand]); }
  int64_t boxes_along(int index) const {
    return divide_up(view_.axes[index].extent, view_.axes[index].box);
  }

  bool has_vectors(int operand) const {
    int64_t offsets = view_.start[operand];
    for (const BoxAxis &axis : view_.used_axes().subspan(1)) offsets |= axis.stride[operand];
    return slots_are_a_vector(view_.axes[0].stride[operand], size(operand), offsets);
  }

  void pack() {
    const BoxAxis &axis = view_.axes[0];
    if (view_.rank == 0 || axis.extent % kSlots != 0 || !has_vectors(lead())) return;
    if (!axis.is_reduced() && needs_.one_group_a_team) return;
    for (int operand = 0; operand < kOperands; ++operand)
      view_.packed |= unsigned{has_vectors(operand)} << operand;
    take_slots(0);
  }

  // The input's innermost axis, where a warp that follows the output would touch a line of the
  // input for each thread.
  int gathered_axis() const {
    int64_t elements = 1;
    auto axes = view_.used_axes();
    for (const BoxAxis &axis : axes) {
      if (!needs_.writes || elements >= kSlots) break;
      elements *= axis.extent;
      if (elements < 16 || std::abs(axis.stride[kInput]) < kSectorBytes) continue;
      auto innermost = std::ranges::min_element(
          axes, {}, [](const BoxAxis &axis) { return std::abs(axis.stride[kInput]); });
      return &*innermost > &axis ? int(innermost - axes.begin()) : kNoAxis;
    }
    return kNoAxis;
  }

  // In elements, where groups lie side by side. A block reads its column twice, so a shorter run
  // is worth it where it keeps the column in L2.
  int64_t run_across_groups() const {
    int64_t bytes = view_.group_size() * 128, most = kCachedColumnBytes;
    int run_bytes = bytes <= most ? 128 : bytes <= 4 * most ? 64 : 256;
    return std::max(run_bytes / size(kInput), 16);
  }

  void lengthen_lead_run(int gathered) {
    int64_t run = 1;
    for (int index = 0; index < view_.rank && index != gathered; ++index) {
      const BoxAxis &axis = view_.axes[index];
      int64_t wanted = axis.is_reduced()
                           ? std::clamp<int64_t>(wanted_lanes_ * axis.box * run, kRunInGroup,
                                                 32 * view_.thread_pitch(0))
                           : std::min<int64_t>(run_across_groups(), 64 * view_.thread_pitch(0));
      if (gathered != kNoAxis) wanted = std::max(kGatheredRun, kSectorBytes / size(kOutput));
      if (run >= wanted) break;
      // An axis is not cut for the sake of a few elements.
      wanted = divide_up(wanted, run);
      if (gathered == kNoAxis && !axis.is_reduced() && axis.extent < 2 * wanted)
        wanted = axis.extent;
      widen(index, divide_up(wanted, axis.box));
      run *= axis.box, run_axes_ = index + 1;
      if (axis.box < axis.extent) break;
    }
  }

  // After a change of layout, the box must still use the sectors of the input that it touches.
  void lengthen_input_run() {
    for (int64_t run_bytes = size(kInput); needs_.writes && run_bytes < kInputRunBytes;) {
      auto axes = view_.used_axes();
      auto next = std::ranges::find(axes, run_bytes,
                                    [](const BoxAxis &axis) { return axis.stride[kInput]; });
      int index = int(next - axes.begin());
      if (next == axes.end() || next->extent < 2) return;
      if (index >= run_axes_) widen(index, divide_up<int64_t>(kInputRunBytes, run_bytes));
      if (next->box < next->extent) return;
      run_bytes *= next->extent;
    }
  }

  // The first that is long, or else the one that leaves the fewest of four places empty.
  int axis_for_four(bool reduced) const {
    constexpr int kLong = 16;
    auto score = [&](int index) {
      int64_t boxes = boxes_along(index);
      return boxes >= 2 * kLong
                 ? 2.0
                 : double(boxes) / round_up(greater<int64_t>(boxes, 1), 4) + 0.01 * boxes;
    };
    int best = kNoAxis;
    for (int index = 0; index < view_.rank; ++index) {
      if (view_.axes[index].is_reduced() == reduced &&
          (best == kNoAxis || score(index) > score(best)))
        best = index;
    }
    return best;
  }

  void place_turns() {
    view_.turn_axis = axis_for_four(/*reduced=*/true);
    if (view_.turn_axis != kNoAxis) view_.axes[view_.turn_axis].box *= kTurns;
  }

  void place_slots() {
    int reduced = axis_for_four(/*reduced=*/true);
    int kept = needs_.one_group_a_team ? kNoAxis : axis_for_four(/*reduced=*/false);
    bool fills = reduced != kNoAxis && boxes_along(reduced) >= kSlots - 1;
    int index = fills || kept == kNoAxis ? reduced : kept;
    if (index != kNoAxis) take_slots(index);
  }

  void take_slots(int index) {
    view_.slot_axis = index, view_.axes[index].box *= kSlots;
    view_.kept_slots = view_.axes[index].is_reduced() ? 1 : kSlots;
  }

  // Gives an axis up to `wanted` threads, and no more than its boxes need to be alike.
  void widen(int index, int64_t wanted) {
    BoxAxis &axis = view_.axes[index];
    int &own = axis.is_reduced() ? view_.lanes : view_.teams;
    int beside = axis.is_reduced() ? view_.teams : view_.lanes, others = own / axis.threads;
    int limit =
        std::min(axis.is_reduced() ? kBoxThreads : needs_.most_teams, kBoxThreads / beside) /
        others;
    int each = axis.box / axis.threads;
    int64_t shares = divide_up(axis.extent, each),
            most = std::min<int64_t>({wanted, limit, shares});
    if (most <= axis.threads) return;
    int threads = int(divide_up(shares, divide_up(shares, most)));
    // Each turn should start on a sector.
    int64_t pitch = index == view_.written_axis ? axis.stride[kOutput] * each
                                                : axis.stride[lead()] * view_.thread_pitch(index);
    int unit = kSectorBytes / int(std::gcd<int64_t>(kSectorBytes, pitch));
    if (threads * view_.thread_pitch(index) < axis.extent &&
        round_up(threads, unit) <= std::min<int64_t>(limit, round_up(most, unit)) &&
        threads >= unit)
      threads = round_up(threads, unit);
    if (threads <= axis.threads) return;
    own = others * threads, axis.threads = threads, axis.box = each * threads;
  }

  // Until the axes of that kind have `wanted` threads together.
  void widen_all(bool reduced, int64_t wanted) {
    for (int index = frozen_axes_; index < view_.rank + frozen_axes_; ++index) {
      const BoxAxis &axis = view_.axes[index % view_.rank];
      int others = (reduced ? view_.lanes : view_.teams) / axis.threads;
      if (axis.is_reduced() == reduced)
        widen(index % view_.rank, int64_t(std::bit_ceil<uint64_t>(wanted)) / others);
    }
  }

  void count_boxes() {
    int64_t columns = 1, depth = 1;
    for (BoxAxis &axis : view_.used_axes()) {
      int64_t boxes = std::max<int64_t>(divide_up(axis.extent, axis.box), 1);
      view_.kept_axes |= !axis.is_reduced() << (&axis - view_.axes);
      axis.boxes = int(boxes), axis.last_box = int(axis.extent - (boxes - 1) * axis.box);
      if (((axis.is_reduced() ? depth : columns) *= boxes) > INT_MAX / 2)
        throw std::invalid_argument("The batch is too large for one GPU launch.");
    }
    view_.columns = int(columns), view_.depth = int(depth);
  }

  Boxes view_;
  const BoxNeeds &needs_;
  const Settings &settings_;
  int64_t wanted_lanes_;
  int run_axes_ = 0;     // the first so many axes make the lead operand's run
  int frozen_axes_ = 0;  // and the first so many are widened last
};

}  // namespace

Boxes plan_boxes(const Boxes &view, const BoxNeeds &needs, const Settings &settings) {
  Boxes gathered = Shaper(view, needs, settings).shaped();
  // Where the output moves in vectors, gathering the input costs less than transposing.
  if (!needs.may_transpose || gathered.packed) return gathered;
  return Shaper(view, {.writes = false}, settings).transposed().value_or(gathered);
}

}  // namespace dali_norm::gpu
