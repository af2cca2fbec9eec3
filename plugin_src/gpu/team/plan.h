// Seats a sample's groups in registers. Pure functions, with no CUDA calls.
#pragma once

#include <optional>

#include "gpu/box/view.h"

namespace dali_norm::gpu {

constexpr int kTeamThreadBits = 8, kTeamThreads = 1 << kTeamThreadBits;
constexpr int kTeamRank = 5;

// Teams are numbered along these, the first one fastest. A step moves `pitch` elements, but never
// past `last`: what would overhang the sample repeats another team's work, and needs no test.
struct TeamAxis {
  PerOperand stride;
  uint32_t steps, pitch, last;
  uint32_t multiplier, shift, unused;  // to divide by `steps`

  DN_SHARED uint32_t divide(uint32_t number) const {
    return (uint32_t(uint64_t{number} * multiplier >> 32) + number) >> shift;
  }
};

enum class Seating {
  kTeam,    // a group in the chunks of one or more threads
  kSlot,    // a group of up to kTurns members in each slot of one thread
  kColumn,  // a longer one in each slot, which the thread sums chunk after chunk
};

// A *team* is the neighbouring threads whose chunks hold one group, and its *lanes* are a power of
// two. The group's *members* are numbered row by row: slots go along a row, and turns to other
// rows.
struct Teams {
  PerOperand start, slot_step, turn_step;
  PerOperand lane_step, row_step;
  TeamAxis axes[kTeamRank];
  Seating seating;
  int staged;  // a warp puts its results in order before it stores them
  int rank;
  uint32_t count;
  int members, row;
  int lane_bits, row_lane_bits;  // the latter of those that share a row
  unsigned packed, varying;      // as in `Boxes`

  DN_SHARED bool has_a_group_in_each_slot() const { return seating != Seating::kTeam; }
  int room() const {
    return has_a_group_in_each_slot() ? round_up(members, kTurns) : kSlots * kTurns << lane_bits;
  }
  DN_SHARED int in_block() const { return kTeamThreads >> lane_bits; }

  // Calls `advance(stride, elements)` for each axis on the way to a team.
  template <typename Advance>
  DN_SHARED void go_to(uint32_t team, const Advance &advance) const {
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int index = 0; index < rank; ++index) {
      const TeamAxis &axis = axes[index];
      uint32_t outer = axis.divide(team);
      advance(axis.stride, lesser((team - outer * axis.steps) * axis.pitch, axis.last));
      team = outer;
    }
  }

  // Where a lane's first value lies.
  DN_SHARED int row_of(int lane) const { return lane >> row_lane_bits; }
  DN_SHARED int place_of(int lane) const {
    return (lane & ((1 << row_lane_bits) - 1)) * (packed ? kSlots : 1);
  }

  template <typename Advance>
  DN_SHARED void go_to_lane(int lane, const Advance &advance) const {
    advance(lane_step, place_of(lane));
    if (row_lane_bits < lane_bits) advance(row_step, row_of(lane));
  }

  // The member in a lane's slot and turn, or -1.
  DN_SHARED int member(int lane, int slot, int turn) const {
    if (has_a_group_in_each_slot()) return turn < members ? turn : -1;
    int place = place_of(lane) + (packed ? slot : slot << row_lane_bits);
    int number = (row_of(lane) + (turn << (lane_bits - row_lane_bits))) * row + place;
    return place < row && number < members ? number : -1;
  }
};

// Empty where the groups are too large, or boxes do better.
std::optional<Teams> plan_teams(const Boxes &view, const Settings &settings);

}  // namespace dali_norm::gpu
