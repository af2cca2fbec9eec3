// Where a box lies, and the way of a block's boxes through shared memory.
#pragma once

#include "gpu/box/rows.cuh"
#include "gpu/box/work.h"

namespace dali_norm::gpu {

// Lives in shared memory.
struct Box {
  int shared_origin[kStaged];
  Rows rows[kStaged];
  PerOperand at;
  int64_t first_group, first[kBoxRank];
  Divisor extent[kBoxRank];
  bool varies[kOperands];

  // The first warp calls it.
  __device__ __noinline__ void locate(const Boxes &view, unsigned column, unsigned level) {
    in_shared_memory(this), in_shared_memory(&view);
    if (int index = threadIdx.x; index < view.rank) {
      const BoxAxis &axis = view.axes[index];
      first[index] =
          int64_t{(axis.is_reduced() ? level : column) / axis.boxes_inside % axis.boxes} * axis.box;
      extent[index] = Divisor::of(int(lesser<int64_t>(axis.extent - first[index], axis.box)));
    }
    __syncwarp();
    int operand = threadIdx.x;
    if (operand >= kOperands) return;
    Address origin = view.start[operand];
    int64_t group = 0;
    bool moves = false;
    for (int index = 0; index < view.rank; ++index) {
      const BoxAxis &axis = view.axes[index];
      origin += first[index] * axis.stride[operand], group += first[index] * axis.group_stride;
      moves |= axis.stride[operand] != 0 && axis.box > 1;
    }
    at[operand] = origin, varies[operand] = moves;
    if (operand == 0) first_group = group;
    if (operand >= kStaged || !view.size[operand]) return;
    shared_origin[operand] = view.origin[operand] + int(origin & 15);
    rows[operand].locate(view, operand, origin, shared_origin[operand], extent);
  }
};

template <typename T>
__device__ T *reserved_memory() {
  return reinterpret_cast<T *>(dynamic_shared_memory() + kQueueBytes);
}

// Leaves in the first byte of each of a mask's values whether it selects.
__device__ __noinline__ inline void shorten_mask(Type type, int begin, int end) {
  visit_any_type(type, [&]<typename T>(T) {
#pragma unroll 2
    for (int at = begin + threadIdx.x * sizeof(T); at < end; at += kBoxThreads * sizeof(T)) {
      char *value = dynamic_shared_memory() + at;
      *value = widen<std::conditional_t<sizeof(T) == 8, double, float>>(
                   *reinterpret_cast<T *>(value)) != 0;
    }
  });
}

// A block's boxes, one after another. While one is stored the next is loaded, and the one after
// that located. The whole block calls each method.
class BoxQueue {
 public:
  // The boxes come up so many times, in turn forwards and backwards: the latest is still loaded,
  // and those before it are the likeliest to be in L2.
  __device__ BoxQueue(const BoxWork &work, unsigned block, int sweeps, const Settings &settings)
      : view_(work.view), settings_(settings) {
    block -= unsigned(work.first_block);
    slice_ = block / view_.columns, column_ = block - slice_ * view_.columns;
    first_ = slice_ * int(work.boxes_per_block);
    count_ = lesser(int(work.boxes_per_block), view_.depth - first_), turns_ = sweeps * count_;
    locate(0);
    __syncthreads();
    start_load(0);
    locate(1);
  }

  __device__ int slice() const { return slice_; }
  // The next box to come up, or after the last that one.
  __device__ const Box &box() const { return slot(lesser(turn_, turns_ - 1)); }

  template <typename Visitor>
  __device__ void read(const Visitor &visitor) {
    sweep<false>(visitor);
  }
  // `visitor` fills the box's output in shared memory.
  template <typename Visitor>
  __device__ void write(const Visitor &visitor) {
    sweep<true>(visitor);
  }

 private:
  template <bool kWrites, typename Visitor>
  __device__ void sweep(const Visitor &visitor) {
    if (turn_ == 0) await_load();
#pragma unroll 1
    for (int left = count_; left > 0; --left, ++turn_) {
      const Box &box = slot(turn_);
      visitor(box);
      if (kWrites && view_.writes_directly && turn_ + 1 == turns_) return;
      __syncthreads();
      if (left > 1) start_load(turn_ + 1);
      if (kWrites && !view_.writes_directly) box.rows[kOutput].store();
      if (turn_ + 1 == turns_) continue;
      locate(turn_ + 2);
      left > 1 ? await_load() : __syncthreads();
    }
  }

  __device__ void await_load() const {
    await_copies();
    if (view_.size[kWeights] == 1 || !settings_.weighted || settings_.weighs()) return;
    shorten_mask(settings_.type[kWeights], view_.origin[kWeights], view_.shared_bytes);
    __syncthreads();
  }

  __device__ static Box &slot(int turn) {
    static_assert(3 * sizeof(Box) <= kQueueBytes);
    return reinterpret_cast<Box *>(dynamic_shared_memory())[unsigned(turn) % 3];
  }

  __device__ void locate(int turn) const {
    if (threadIdx.x >= 32 || turn >= turns_) return;
    int step = turn % (2 * count_);
    slot(turn).locate(view_, column_, first_ + lesser(step, 2 * count_ - 1 - step));
  }

  __device__ void start_load(int turn) const {
#pragma unroll 1
    for (int operand = kInput; operand <= (settings_.weighted ? kWeights : kInput);
         operand += kWeights)
      slot(turn).rows[operand].start_load();
  }

  const Boxes &view_;
  const Settings &settings_;
  int slice_, column_, first_, count_, turns_, turn_ = 0;
};

}  // namespace dali_norm::gpu
