#include "gpu/team/plan.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <cstdlib>
#include <ranges>

namespace dali_norm::gpu {
namespace {

// Where input and output order their groups differently, so many follow the output first.
constexpr int kOutputRun = 32;
// Boxes sum larger groups faster than teams do, where that is all there is to do.
constexpr int kMostMeasured = 256;

int bits_for(int64_t count) { return std::bit_width(uint64_t(count - 1)); }

PerOperand times(const PerOperand &stride, int64_t steps) {
  PerOperand product{};
  product.advance(stride, steps);
  return product;
}

class Seater {
 public:
  Seater(const Boxes &view, const Settings &settings) : settings_(settings) {
    teams_.start = view.start, teams_.varying = view.varying;
    teams_.members = int(view.group_size());
    for (BoxAxis axis : view.used_axes()) {
      if (!settings.normalizes)
        axis.stride[kOutput] = axis.stride[kSpread] = axis.group_stride * sizeof(float);
      (axis.is_reduced() ? reduced_ : kept_).add(axis);
    }
    for (Axes *axes : {&reduced_, &kept_})
      std::ranges::sort(axes->used(), {}, [&](const Axis &axis) { return reach(axis, lead()); });
    join_kept_axes();
  }

  std::optional<Teams> seated() {
    if (reduced_.count > 2) return {};
    if (reduced_.count < 2 && teams_.members <= kTurns) {
      spread_groups(Seating::kSlot);
    } else if (has_columns()) {
      spread_groups(Seating::kColumn);
    } else {
      spread_members();
    }
    if (!is_worth_it() || !number_teams()) return {};
    // Each of such a team's stores would fill only a small part of a sector.
    teams_.staged = settings_.normalizes && teams_.seating == Seating::kTeam && !teams_.packed &&
                    teams_.lane_bits < 2 && holds_groups_together(kOutput) &&
                    output_span() < INT_MAX / 2;
    return teams_;
  }

 private:
  // An axis that is not there has one element.
  struct Axes {
    Axis of[kBoxRank] = {{1}};
    int count = 0;

    void add(const Axis &axis) { of[count++] = axis; }
    std::span<Axis> used() { return {of, size_t(count)}; }
    std::span<const Axis> used() const { return {of, size_t(count)}; }
  };

  Operand lead() const { return settings_.normalizes ? kOutput : kInput; }
  int size(int operand) const { return size_of(settings_.type[operand]); }
  static int64_t reach(const Axis &axis, Operand operand) { return std::abs(axis.stride[operand]); }

  // The kept axis along which the input's groups are closest.
  int input_axis() const {
    auto axes = kept_.used();
    return std::ranges::min_element(axes, {}, [](const Axis &a) { return reach(a, kInput); }) -
           axes.begin();
  }

  bool holds_groups_together(Operand operand) const {
    for (const Axis &kept : kept_.used()) {
      for (const Axis &reduced : reduced_.used()) {
        if (reach(reduced, operand) > reach(kept, operand)) return false;
      }
    }
    return true;
  }

  // Makes the slots neighbours along `axis`, if that gives `wanted` aligned vectors.
  bool pack(const Axis &axis, Operand wanted) {
    if (axis.extent % kSlots != 0 || reach(axis, kInput) != size(kInput)) return false;
    unsigned packed = 0;
    for (int operand = 0; operand < kOperands; ++operand) {
      int bytes = !settings_.normalizes && operand == kSpread ? size(kOutput) : size(operand);
      int64_t offsets = teams_.start[operand];
      for (const Axes *axes : {&reduced_, &kept_}) {
        for (const Axis &other : axes->used())
          offsets |= &other == &axis ? 0 : other.stride[operand];
      }
      packed |= unsigned{slots_are_a_vector(axis.stride[operand], bytes, offsets)} << operand;
    }
    if (packed >> wanted & 1) teams_.packed = packed;
    return teams_.packed;
  }

  // Plain statistics take so few instructions that what boxes spend on merging shows.
  bool has_columns() const {
    return !settings_.normalizes && !settings_.weighted && reduced_.count == 1 &&
           teams_.members > kShortGroup && reach(kept_.of[0], kInput) == size(kInput);
  }

  // An outer one that divides well, which leaves the runs whole, or else the longest.
  Axis &axis_for_slots() {
    constexpr int kLong = 64;
    for (Axis &axis : kept_.used() | std::views::drop(1) | std::views::reverse) {
      if (axis.extent % kSlots == 0 || axis.extent >= kLong) return axis;
    }
    return *std::ranges::max_element(kept_.used(), {}, &Axis::extent);
  }

  void spread_groups(Seating seating) {
    teams_.seating = seating;
    teams_.turn_step = reduced_.of[0].stride;
    if (Axis &first = kept_.of[0]; pack(first, kOutput)) {
      teams_.slot_step = first.stride;
      first = {first.extent / kSlots, times(first.stride, kSlots)};
    } else if (kept_.count > 0) {
      // Each slot takes a quarter of an axis. The quarters may overlap a little.
      Axis &axis = axis_for_slots();
      int64_t quarter = axis.extent / kSlots;
      if (quarter >= 32 * kSectorBytes) quarter -= quarter % kSectorBytes;
      teams_.slot_step = times(axis.stride, quarter);
      axis.extent -= (kSlots - 1) * quarter;
    }
  }

  void spread_members() {
    const Axis &along = reduced_.of[0];
    int slot_pitch = 1;
    if (reduced_.count == 1) {
      teams_.lane_bits = teams_.row_lane_bits = bits_for(divide_up(along.extent, kSlots * kTurns));
      teams_.row = kSlots << teams_.lane_bits;
      teams_.row_step = times(along.stride, teams_.row);
    } else {
      teams_.row = int(along.extent), teams_.row_step = reduced_.of[1].stride;
      teams_.row_lane_bits = bits_for(divide_up(along.extent, kSlots));
      teams_.lane_bits = teams_.row_lane_bits + bits_for(divide_up(reduced_.of[1].extent, kTurns));
    }
    if (!pack(along, lead())) slot_pitch <<= teams_.row_lane_bits;
    teams_.lane_step = along.stride, teams_.slot_step = times(along.stride, slot_pitch);
    teams_.turn_step = times(teams_.row_step, 1 << (teams_.lane_bits - teams_.row_lane_bits));
  }

  // Neighbouring threads must read and write neighbouring elements. Two lanes nearly do, and boxes
  // are slow on two short axes.
  bool is_worth_it() const {
    if (teams_.seating == Seating::kColumn) return true;
    if (!settings_.normalizes && teams_.members > kMostMeasured) return false;
    if (teams_.members <= kShortGroup || (reduced_.count == 2 && teams_.lane_bits == 1))
      return true;
    return teams_.lane_bits <= kTeamThreadBits && holds_groups_together(kInput) &&
           holds_groups_together(lead());
  }

  // Saves a division for each team.
  void join_kept_axes() {
    Axes joined;
    for (const Axis &axis : kept_.used()) {
      Axis &last = joined.of[std::max(joined.count - 1, 0)];
      if (joined.count > 0 && axis.continues(last)) {
        last.extent *= axis.extent;
      } else {
        joined.add(axis);
      }
    }
    kept_ = joined;
  }

  bool number_teams() {
    int64_t count = 1;
    auto append = [&](const Axis &axis, int64_t pitch, int64_t last) {
      int64_t steps = divide_up(axis.extent, pitch);
      if ((count *= steps) > INT_MAX / 2 || axis.extent > INT_MAX || teams_.rank == kTeamRank) {
        count = 0;
        return;
      }
      uint32_t shift = bits_for(steps);
      auto multiplier = uint32_t((((uint64_t{1} << shift) - steps) << 32) / steps + 1);
      teams_.axes[teams_.rank++] = {axis.stride,    uint32_t(steps), uint32_t(pitch),
                                    uint32_t(last), multiplier,      shift};
    };
    auto append_whole = [&](const Axis &axis) { append(axis, 1, axis.extent - 1); };
    int second = input_axis();
    for (int index = 0; index < kept_.count; ++index) {
      const Axis &axis = kept_.of[index];
      if (index == 0 && second > 0) {
        bool is_cut = axis.extent >= 2 * kOutputRun;
        append_whole({is_cut ? kOutputRun : axis.extent, axis.stride});
        append_whole(kept_.of[second]);
        if (is_cut) append(axis, kOutputRun, axis.extent - kOutputRun);
      } else if (index == 0 || index != second) {
        append_whole(axis);
      }
    }
    teams_.count = uint32_t(count);
    return count > 0;
  }

  // In bytes, from the first group to the last.
  int64_t output_span() const {
    int64_t span = 0;
    for (const Axis &axis : kept_.used()) span += reach(axis, kOutput) * axis.extent;
    return span;
  }

  const Settings &settings_;
  Axes reduced_, kept_;
  Teams teams_{};
};

}  // namespace

std::optional<Teams> plan_teams(const Boxes &view, const Settings &settings) {
  int64_t members = view.group_size();
  if (members < 1 || members > kTeamThreads * kSlots * kTurns || view.groups() < 1) return {};
  return Seater(view, settings).seated();
}

}  // namespace dali_norm::gpu
