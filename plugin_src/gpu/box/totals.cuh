// Merges the parts that a column's threads hold into the totals of its groups, in a fixed order.
#pragma once

#include "gpu/box/sums.cuh"
#include "gpu/common/shuffle.cuh"

namespace dali_norm::gpu {

// In dynamic shared memory, where each group of each lane has a slot.
template <typename T>
__device__ T &exchange(int lane, int group) {
  static_assert(sizeof(T) <= sizeof(Scratch::Slot));
  auto *slots = reinterpret_cast<Scratch::Slot *>(dynamic_shared_memory());
  return *reinterpret_cast<T *>(slots + lane * Walk::view().groups_in_box() + group);
}

// Each joins what `for_each_part` visits in `threads` neighbouring threads.

template <typename ForEachPart>
__device__ Extrema join(Extrema, int threads, const ForEachPart &for_each_part) {
  Extrema total;
  for_each_part([&](const Extrema &part) { total = merge(total, part); });
  return combine_across(threads, total, [](Extrema a, Extrema b) { return merge(a, b); });
}

// The heaviest part gives the pivot: an outlier must not become the origin.
template <typename ForEachPart>
__device__ PivotedSums join(PivotedSums, int threads, const ForEachPart &for_each_part) {
  struct Pivot {
    double weight, value;
  };
  auto heavier = [](Pivot a, Pivot b) {
    return a.weight > b.weight || (a.weight == b.weight && a.value > b.value) ? a : b;
  };
  Pivot pivot{};
  for_each_part([&](const PivotedSums &part) {
    if (fabs(part.weight) > pivot.weight) pivot = {fabs(part.weight), part.pivot};
  });
  PivotedSums total{0, combine_across(threads, pivot, heavier).value, 0, 0};
  for_each_part([&](const PivotedSums &part) { total.add(part); });
  return combine_across(threads, total, [](const PivotedSums &a, const PivotedSums &b) {
    return PivotedSums{a.weight + b.weight, a.pivot, a.sum + b.sum, a.squares + b.squares};
  });
}

// Puts a thread's sums in the exchange.
template <typename Sums>
__device__ void hand_in(const Walk &walk, const Sums &sums) {
  using Part = decltype(sums.part(0));
  if (!walk.is_seated()) return;
  if (walk.view().kept_slots > 1) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot)
      exchange<Part>(walk.lane, walk.group_of(slot)) = sums.part(slot);
  } else {
    exchange<Part>(walk.lane, walk.team) = join(Part{}, 1, [&](const auto &visitor) {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) visitor(sums.part(slot));
    });
  }
}

template <typename Reducer>
using PartOf = std::conditional_t<std::is_same_v<Reducer, MomentsReducer>, PivotedSums, Extrema>;

// Each hands in the thread's share of a column. `Real` holds every value of the input.

template <typename Real>
__device__ void reduce_column(ExtremaReducer, const Walk &walk, int first) {
  hand_in(walk, add_up<SlotExtrema<Real>>(walk, first));
}

template <typename Real>
__device__ void reduce_column(MomentsReducer, const Walk &walk, int first) {
  if constexpr (std::is_same_v<Real, float>) {
    if (walk.settings.type[kInput] < Type::kU32)
      return hand_in(walk, add_up<SlotIntegers>(walk, first));
    if (!walk.settings.needs_double_sums()) {
      SlotFloats sums = add_up<SlotFloats>(walk, first);
      if (sums.is_accurate()) return hand_in(walk, sums);
    }
  }
  hand_in(walk, add_up<SlotDoubles<Real>>(walk, first));
}

// The whole block calls it. One thread for each group of the box calls `use(index, total)`, and may
// then overwrite `exchange(0, index)`.
template <typename Part, typename Use>
__device__ void for_each_total(const Use &use) {
  const Boxes &view = Walk::view();
  __syncthreads();
  // Few threads do the work, so that whole warps can skip it.
  int bits = clamp(29 - __clz(view.lanes), 0, 5), threads = 1 << bits,
      groups = view.groups_in_box();
#pragma unroll 1
  for (int item = threadIdx.x; (item & ~31) < groups * threads; item += kBoxThreads) {
    int index = item >> bits, first = item & (threads - 1), lanes = index < groups ? view.lanes : 0;
    Part total = join(Part{}, threads, [&](const auto &visitor) {
#pragma unroll 2
      for (int lane = first; lane < lanes; lane += threads) visitor(exchange<Part>(lane, index));
    });
    __syncwarp();
    if (first == 0 && index < groups) use(index, total_of(total));
  }
}

}  // namespace dali_norm::gpu
