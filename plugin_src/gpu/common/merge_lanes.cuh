// Merges the partials of `teams` teams of `lanes` threads each, in a fixed order. The whole block
// calls it, and thread t gets the total of team t. A thread in no team passes a negative one.
#pragma once

#include "core/reducers.h"

namespace dali_norm::gpu {

constexpr int kMergeThreads = 256;

struct Lanes {
  int team, teams, lane, lanes;

  __device__ int place() const { return lane * teams + team; }
};

// In shared memory.
struct Exchange {
  Moments slots[kMergeThreads];
  int heaviest[kMergeThreads];
};

// The first threads do the work, whatever their teams, so that whole warps can skip it.
template <typename T, typename Add>
__device__ T add_lanes(const T &own, const Lanes &at, Exchange &exchange, const Add &add) {
  constexpr int kAtOnce = 8;
  T *slots = reinterpret_cast<T *>(exchange.slots), total = own;
  if (at.team >= 0) slots[at.place()] = own;
  int count = at.lanes * at.teams;
  for (int lanes = at.lanes; lanes > 1;) {
    __syncthreads();
    lanes = divide_up(lanes, kAtOnce);
    int step = lanes * at.teams;
    if (threadIdx.x < step) {
      total = slots[threadIdx.x];
#pragma unroll
      for (int i = 1; i < kAtOnce; ++i) {
        if (threadIdx.x + i * step < count) total = add(total, slots[threadIdx.x + i * step]);
      }
      slots[threadIdx.x] = total;
    }
    count = step;
  }
  return total;
}

__device__ inline Extrema merge_lanes(const Extrema &own, const Lanes &at, Exchange &exchange) {
  return add_lanes(own, at, exchange,
                   [](const Extrema &a, const Extrema &b) { return merge(a, b); });
}

// The block waits for this, so it is plain sums about the heaviest lane's mean, with one division.
__device__ inline Moments merge_lanes(const Moments &own, const Lanes &at, Exchange &exchange) {
  if (at.lanes == 1) return own;
  exchange.heaviest[threadIdx.x] = 0;
  if (at.team >= 0) exchange.slots[at.place()] = own;
  __syncthreads();
  if (at.team >= 0)
    atomicMax(&exchange.heaviest[at.team], (__double2hiint(own.weight) & 0x7fffff00) | at.place());
  __syncthreads();
  const Moments &heavy = exchange.slots[exchange.heaviest[greater(at.team, 0)] & 0xff];
  double pivot = pivot_from(heavy.pivot + heavy.offset);
  __syncthreads();
  // The record holds sums for now: in `offset` of the distances, and in `m2` of their squares.
  double distance = own.weight == 0 ? 0 : (own.pivot - pivot) + own.offset,
         sum = own.weight * distance;
  Moments sums =
      add_lanes(Moments{own.weight, pivot, sum, own.m2 + sum * distance}, at, exchange,
                [](const Moments &a, const Moments &b) {
                  return Moments{a.weight + b.weight, a.pivot, a.offset + b.offset, a.m2 + b.m2};
                });
  return threadIdx.x < at.teams ? moments_from_sums(sums.weight, sums.pivot, sums.offset, sums.m2)
                                : own;
}

}  // namespace dali_norm::gpu
