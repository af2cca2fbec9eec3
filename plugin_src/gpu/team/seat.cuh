// A thread's place in its team, and the team's way through the block's rounds.
#pragma once

#include <array>

#include "gpu/box/reading.cuh"
#include "gpu/common/launch.cuh"
#include "gpu/common/shuffle.cuh"
#include "gpu/team/work.h"

namespace dali_norm::gpu {

// `kGroups` is how many groups a thread's chunk is on: 1 or kSlots.
template <int kGroups>
class Seat {
 public:
  // The values that a thread has of each.
  static constexpr int kShare = kSlots * kTurns / kGroups;

  // The whole block makes one.
  __device__ Seat(const Table<TeamWork> &table, const Settings &settings) : settings(settings) {
    table.fetch_owner(blockIdx.x, work());
    lane_ = threadIdx.x & bits_below(view().lane_bits);
    __builtin_assume(view().has_a_group_in_each_slot() == (kGroups > 1));
    present_ = mask_of([&](int slot, int turn) { return view().member(lane(), slot, turn) >= 0; });
  }

  __device__ static TeamWork &work() {
    __shared__ TeamWork work;
    return work;
  }
  __device__ static const Teams &view() { return work().view; }

  // Calls `visitor(team)` as often in every thread of the block.
  template <typename Visitor>
  __device__ void for_each_team(const Visitor &visitor) {
    unsigned span = unsigned(work().block_rounds) * in_block();
    unsigned first = (blockIdx.x - unsigned(work().first_block)) * span;
    unsigned end = lesser(first + span, view().count);
#pragma unroll 1
    for (; first < end; first += in_block()) {
      unsigned own = kGroups > 1 ? threadIdx.x : threadIdx.x >> view().lane_bits;
      // Otherwise all that follows from these is worked out ahead of the loop, and spilled.
      asm volatile("" : "+r"(present_), "+r"(lane_));
      visitor(int(lesser(first + own, end - 1)));
    }
  }

  __device__ int lane() const { return kGroups > 1 ? 0 : lane_; }
  __device__ unsigned present(int = 0) const { return present_; }

  // Where the thread's chunk of each of these operands lies. They share the way to the team.
  template <typename... Operands>
  __device__ std::array<Spot, sizeof...(Operands)> spots(int team, Operands... operands) const {
    std::array found{Spot{view().start[operands], view().slot_step[operands],
                          view().turn_step[operands], present_,
                          bool(view().packed >> operands & 1)}...};
    auto advance = [&](const PerOperand &stride, uint32_t elements) {
      Spot *next = found.data();
      ((next++->first += stride[operands] * elements), ...);
    };
    view().go_to(team, advance);
    if (kGroups == 1) view().go_to_lane(lane(), advance);
    return found;
  }

  __device__ Spot spot(int operand, int team, unsigned present) const {
    auto [found] = spots(team, operand);
    found.present = present;
    return found;
  }

  // Gives every lane the total of the team's `part`s, added in a fixed order. The whole block
  // calls it.
  template <typename Part>
  __device__ Part join(Part part) {
    if constexpr (kGroups == 1) {
      int lanes = 1 << view().lane_bits;
      part = combine_across(lesser(lanes, 32), part, [](Part sum, const Part &other) {
        sum.add(other);
        return sum;
      });
      if (lanes > 32) return join_warps(part, lanes / 32);
    }
    return part;
  }

  template <typename Number>
  __device__ Number sum(Number own) {
    return join(Addend<Number>{own}).value;
  }

  const Settings &settings;

 private:
  template <typename Number>
  struct Addend {
    Number value;

    __device__ void add(const Addend &other) { value += other.value; }
  };

  __device__ static int in_block() { return kGroups > 1 ? kTeamThreads : view().in_block(); }

  // Two buffers take turns, so that one barrier is enough.
  template <typename Part>
  __device__ Part join_warps(const Part &own, int warps) {
    static_assert(sizeof(Part) <= sizeof(uint4));
    Part *parts = reinterpret_cast<Part *>(buffer(turn_ ^= 1));
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = own;
    __syncthreads();
    parts += threadIdx.x / 32 & -warps;
    Part total = *parts;
#pragma unroll 1
    for (int other = 1; other < warps; ++other) total.add(parts[other]);
    return total;
  }

  __device__ static uint4 *buffer(int turn) {
    __shared__ uint4 buffers[2][kTeamThreads / 32];
    return buffers[turn];
  }

  unsigned present_;
  int lane_, turn_ = 0;
};

// A chunk's values of one of its groups.
template <int kGroups, typename Value>
__device__ auto &share_of(Chunk<Value> &x, int group) {
  return reinterpret_cast<Value(&)[Seat<kGroups>::kShare]>(x[group]);
}

// Calls `visitor(group, values, selected)` for a chunk's groups.
template <int kGroups, typename Value, typename Visitor>
__device__ void for_each_group(Chunk<Value> &x, unsigned selected, const Visitor &visitor) {
#pragma unroll
  for (int group = 0; group < kGroups; ++group)
    visitor(group, share_of<kGroups>(x, group), selected >> group * Seat<kGroups>::kShare);
}

template <typename Real>
struct alignas(2 * sizeof(Real)) Pair {
  Real first, second;

  __device__ void add(const Pair &other) { first += other.first, second += other.second; }
};

}  // namespace dali_norm::gpu
