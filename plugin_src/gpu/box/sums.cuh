// What a thread gathers in each slot as it goes down a column.
//
// Each type adds chunks of its `Value`, and gives a slot's `part`.
#pragma once

#include "gpu/box/walk.cuh"
#include "gpu/common/float_sums.cuh"

namespace dali_norm::gpu {

// Of `x - pivot`. They merge with no division.
struct alignas(16) PivotedSums {
  double weight, pivot, sum, squares;

  __device__ void move_pivot(double value) {
    double distance = pivot - value, moved = sum + weight * distance;
    squares += distance * (sum + moved), sum = moved, pivot = value;
  }

  __device__ void add(PivotedSums other) {
    other.move_pivot(pivot);
    weight += other.weight, sum += other.sum, squares += other.squares;
  }
};

__device__ inline Moments total_of(const PivotedSums &sums) {
  return moments_from_sums(sums.weight, sums.pivot, sums.sum, sums.squares);
}
__device__ inline Extrema total_of(const Extrema &extrema) { return extrema; }

// For integers of up to 16 bits, which are summed exactly.
class SlotIntegers {
 public:
  using Value = int;

  __device__ void add(Chunk<int> &x, unsigned selected) {
    fill_gaps(flat(x), selected, 0);
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) count_[slot] += __popc(slot_bits(selected, slot));
    for_each_value([&](int slot, int turn) {
      sum_[slot] += x[slot][turn], squares_[slot] += int64_t{x[slot][turn]} * x[slot][turn];
    });
  }

  __device__ PivotedSums part(int slot) const {
    PivotedSums sums{double(count_[slot]), 0, double(sum_[slot]), double(squares_[slot])};
    sums.move_pivot(rintf(__fdividef(sum_[slot], greater(count_[slot], 1))));
    return sums;
  }

 private:
  int count_[kSlots] = {}, sum_[kSlots] = {};
  int64_t squares_[kSlots] = {};
};

class SlotFloats {
 public:
  using Value = float;

  // It is enough for the pivots to follow the means whenever the values have doubled in number.
  __device__ void add(Chunk<float> &x, unsigned selected) {
    whole_chunks_ = selected == kWholeChunk ? whole_chunks_ + 1 : 0;
    if (whole_chunks_ & (whole_chunks_ - 1)) {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) of[slot].add_about_pivot(x[slot]);
    } else {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) of[slot].add(x[slot], slot_bits(selected, slot));
    }
  }

  __device__ bool is_accurate() const {
    bool accurate = true;
#pragma unroll
    for (const FloatSums &sums : of) accurate &= sums.is_accurate();
    return accurate;
  }

  __device__ PivotedSums part(int slot) const {
    return {of[slot].count, of[slot].pivot, of[slot].sum, of[slot].squares};
  }

  FloatSums of[kSlots];

 private:
  int whole_chunks_ = 0;  // in a row
};

template <typename Real>
class SlotDoubles {
 public:
  using Value = Real;

  __device__ void add(Chunk<Real> &x, unsigned selected) {
    if (selected != kWholeChunk || !has_pivots_) {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        unsigned own = slot_bits(selected, slot);
        Real first = first_selected(x[slot], own);
        if (count_[slot] == 0) pivot_[slot] = fabs(first) < HUGE_VALF ? first : 0;
        fill_gaps(x[slot], own, pivot_[slot]);
      }
      has_pivots_ = selected == kWholeChunk;
    }
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) count_[slot] += __popc(slot_bits(selected, slot));
    for_each_value([&](int slot, int turn) {
      double distance = double(x[slot][turn]) - pivot_[slot];
      sum_[slot] += distance, squares_[slot] += distance * distance;
    });
  }

  __device__ PivotedSums part(int slot) const {
    return {double(count_[slot]), pivot_[slot], sum_[slot], squares_[slot]};
  }

 private:
  Real pivot_[kSlots] = {};
  double sum_[kSlots] = {}, squares_[kSlots] = {};
  int count_[kSlots] = {};
  bool has_pivots_ = false;
};

// What hardly counts may lie arbitrarily far out, so it must not stay the pivot.
template <typename Real>
class SlotWeightedSums {
 public:
  __device__ void add(const Chunk<Real> &x, const Chunk<Real> &weights) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      Real heaviest = 0, value = 0;
#pragma unroll
      for (Real weight : weights[slot]) heaviest = fmax(heaviest, fabs(weight));
      PivotedSums &sums = sums_[slot];
      if (heaviest / 16 > pivot_weight_[slot] || pivot_weight_[slot] == 0) {
#pragma unroll
        for (int turn = 0; turn < kTurns; ++turn)
          value = fabs(weights[slot][turn]) == heaviest ? x[slot][turn] : value;
        sums.move_pivot(pivot_from(value)), pivot_weight_[slot] = heaviest;
      }
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        double weight = weights[slot][turn];
        double distance = double(weights[slot][turn] == 0 ? 0 : x[slot][turn]) - sums.pivot;
        double weighted = weight * distance;
        sums.weight += weight, sums.sum += weighted, sums.squares += weighted * distance;
      }
    }
  }

  __device__ PivotedSums part(int slot) const { return sums_[slot]; }

 private:
  PivotedSums sums_[kSlots] = {};
  Real pivot_weight_[kSlots] = {};
};

// A mean alone needs no pivot, and a third of the registers.
template <typename Real>
class SlotWeightedMeans {
 public:
  __device__ void add(const Chunk<Real> &x, const Chunk<Real> &weights) {
    for_each_value([&](int slot, int turn) {
      double weight = weights[slot][turn];
      weight_[slot] += weight,
          sum_[slot] += weight * (weights[slot][turn] == 0 ? 0 : x[slot][turn]);
    });
  }

  __device__ PivotedSums part(int slot) const { return {weight_[slot], 0, sum_[slot], 0}; }

 private:
  double weight_[kSlots] = {}, sum_[kSlots] = {};
};

template <typename Real>
class SlotExtrema {
 public:
  using Value = Real;

  __device__ SlotExtrema() {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) lowest[slot] = HUGE_VALF, highest[slot] = -HUGE_VALF;
  }

  __device__ void add(const Chunk<Real> &x, unsigned selected) {
    for_each_value([&](int slot, int turn) {
      if (!has(selected, slot, turn)) return;
      lowest[slot] = fmin(lowest[slot], x[slot][turn]);
      highest[slot] = greater_or_nan(highest[slot], x[slot][turn]);
    });
  }

  __device__ Extrema part(int slot) const { return {lowest[slot], highest[slot]}; }

  Real lowest[kSlots], highest[kSlots];
};

// Of the column that starts at the box `first`.
template <typename Sums>
__device__ Sums add_up(const Walk &walk, int first) {
  Sums sums;
#pragma unroll 1
  for (int box = first; box < first + walk.depth; ++box) {
    Chunk<typename Sums::Value> x;
    unsigned selected = walk.read<Read::kEarly>(box, x);
    sums.add(x, selected);
  }
  return sums;
}

}  // namespace dali_norm::gpu
