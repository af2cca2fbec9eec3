// Copies an operand's part of a box between global and shared memory.
#pragma once

#include "gpu/box/plan.h"
#include "gpu/common/async_copy.cuh"
#include "gpu/common/divisor.cuh"
#include "gpu/common/launch.cuh"

namespace dali_norm::gpu {

// Rows of equal length, each cut into aligned *pieces* of 16 bytes and two ends. A thread's whole
// pieces are evenly spaced, along the row or along one axis of rows, so its loop only adds.
// What runs once for each box is not inlined, to keep the kernels small.
class Rows {
 public:
  __device__ void locate(const Boxes &view, int operand, Address origin, int shared_origin,
                         const Divisor *extents) {
    int low = 0, bytes = view.size[operand], count = 1, rank = 0, strides = 0, tallest = 0,
        height = 1;
    for (int index = 0; index < view.rank; ++index) {
      const BoxAxis &axis = view.axes[index];
      int extent = extents[index].value, stride = axis.local_stride[operand];
      if (axis.run_of >> operand & 1) {
        low += lesser((extent - 1) * stride, 0), bytes += abs((extent - 1) * stride);
      } else if (extent == 0 || (extent > 1 && stride != 0)) {
        if (extent > height) tallest = rank, height = extent;
        axes_[rank++] = {extents[index], axis.stride[operand], stride};
        count *= extent, strides |= stride;
      }
    }
    first_ = {origin + low, shared_origin + low};
    int most_skew = strides % 16 ? 15 : first_.shared & 15;
    int pieces = greater((most_skew + bytes) / 16, 1);
    bytes_ = bytes, count_ = count, rank_ = rank, has_ends_ = (most_skew | bytes) % 16 != 0;

    constexpr int kLine = 8;  // pieces in a cache line
    if (pieces >= lesser(height, kLine * kLine)) {
      loop_ = kAlongRows;
      ways_ = across_ =
          Divisor::of(lesser(greater(kBoxThreads / greater(count, 1) & -kLine, kLine), pieces));
      step_ = {16 * ways_.value, int(16 * ways_.value)}, tasks_ = count * ways_.value;
      return;
    }
    // Rows that are a multiple of `period` apart are aligned alike.
    const RowAxis &axis = axes_[loop_ = tallest];
    int period = 16 >> (__ffs(axis.shared_stride | 16) - 1),
        beside = pieces * axis.extent.divide(count);
    int ways = lesser(greater(kBoxThreads / greater(beside, 1) & -period, period), height);
    across_ = Divisor::of(pieces), ways_ = Divisor::of(ways);
    step_ = {ways * axis.stride, ways * axis.shared_stride}, tasks_ = beside * ways;
  }

  // The bytes before a row's start are copied too, and those past its end never are.
  __device__ __noinline__ void start_load() const {
    in_shared_memory(this);
    for_each_piece</*kTakesHead=*/true>(
        [&](Place at) { start_copy(at.in_shared<uint4>(), pointer_to<const uint4>(at.global)); });
    for_each_ends([&](Place at) {
      int tail = (at.shared + bytes_) & 15;
      at.advance({1, 1}, bytes_ - tail);
      auto move = [&]<typename Bits>(Bits) {
        if (!(tail & sizeof(Bits))) return;
        start_copy(at.in_shared<Bits>(), pointer_to<const Bits>(at.global));
        at.advance({1, 1}, sizeof(Bits));
      };
      move(uint64_t{}), move(uint32_t{}), move(uint16_t{}), move(uint8_t{});
    });
  }

  __device__ __noinline__ void store() const {
    in_shared_memory(this);
    for_each_piece</*kTakesHead=*/false>(
        [&](Place at) { __stcs(pointer_to<uint4>(at.global), *at.in_shared<uint4>()); });
    for_each_ends([&](Place at) { store_ends(at); });
  }

 private:
  static constexpr int kAlongRows = -1;

  struct Place {
    Address global;
    int shared;

    __device__ void advance(Place step, int count) {
      global += count * step.global, shared += count * step.shared;
    }
    template <typename T>
    __device__ T *in_shared() const {
      return reinterpret_cast<T *>(dynamic_shared_memory() + shared);
    }
  };

  struct RowAxis {
    Divisor extent;
    int64_t stride;
    int shared_stride;

    __device__ Place step() const { return {stride, shared_stride}; }
  };

  template <bool kTakesHead, typename Visitor>
  __device__ void for_each_piece(const Visitor &visitor) const {
#pragma unroll 1
    for (unsigned task = threadIdx.x; task < tasks_; task += kBoxThreads) {
      unsigned rest = task;
      int piece = across_.take(rest), left = 0;
      Place at = first_;
#pragma unroll 1
      for (int index = 0; index < rank_; ++index) {
        int own = (index == loop_ ? ways_ : axes_[index].extent).take(rest);
        at.advance(axes_[index].step(), own);
        if (index == loop_) left = axes_[index].extent.value - own;
      }
      int skew = at.shared & 15, end = (skew + bytes_) >> 4;
      bool skips = !kTakesHead && piece == 0 && skew > 0;
      if (loop_ == kAlongRows) {
        piece += skips ? ways_.value : 0, left = end - piece;
      } else if (skips || piece >= end) {
        continue;
      }
      at.advance({1, 1}, 16 * piece - skew);
      Place step = step_;
#pragma unroll 4
      for (int count = ways_.divide(greater<int>(left + ways_.value - 1, 0)); count > 0;
           --count, at.advance(step, 1))
        visitor(at);
    }
  }

  // Calls `visitor` with each row's start, unless all rows are whole pieces.
  template <typename Visitor>
  __device__ void for_each_ends(const Visitor &visitor) const {
    // The last threads are the likeliest to have no pieces.
#pragma unroll 1
    for (unsigned row = kBoxThreads - 1 - threadIdx.x; has_ends_ && row < count_;
         row += kBoxThreads) {
      Place at = first_;
#pragma unroll 1
      for (unsigned index = 0, rest = row; index < rank_; ++index)
        at.advance(axes_[index].step(), axes_[index].extent.take(rest));
      visitor(at);
    }
  }

  // What whole pieces leave of a row goes in widths that rise to the first, and fall from the last.
  __device__ void store_ends(Place place) const {
    int done = 0;
    auto move = [&]<typename Bits>(Bits, bool wanted) {
      if (!wanted || done + int{sizeof(Bits)} > bytes_) return;
      *pointer_to<Bits>(place.global + done) =
          *reinterpret_cast<Bits *>(dynamic_shared_memory() + place.shared + done);
      done += sizeof(Bits);
    };
    auto rise = [&](auto... bits) { (move(bits, (place.shared + done) & sizeof(bits)), ...); };
    auto fall = [&](auto... bits) { (move(bits, true), ...); };
    rise(uint8_t{}, uint16_t{}, uint32_t{}, uint64_t{});
    done += (bytes_ - done) & ~15;
    fall(uint64_t{}, uint32_t{}, uint16_t{}, uint8_t{});
  }

  Place first_, step_;
  int bytes_, count_, rank_, has_ends_;
  int loop_, tasks_;
  Divisor across_, ways_;  // threads along a row, and along the loop
  RowAxis axes_[kBoxRank];
};

}  // namespace dali_norm::gpu
