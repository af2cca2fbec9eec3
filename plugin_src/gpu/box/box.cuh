// One box: where it lies, and its copies between global and shared memory.
#pragma once

#include "gpu/box/work.h"
#include "gpu/common/async_copy.cuh"
#include "gpu/common/launch.cuh"

namespace dali_norm::gpu {

// Divides in two instructions, where number times divisor is below 2^31.
struct Divisor {
  unsigned value, magic;

  __device__ static Divisor of(unsigned value) {
    return {value, (1u << 31) / greater(value, 1u) + 1};
  }
  __device__ unsigned divide(unsigned number) const { return __umulhi(2 * number, magic); }
};

// An operand's part of a box, as rows of equal length.
class Rows {
 public:
  __device__ void locate(const Boxes &view, int operand, Address origin, int shared_origin,
                         const Divisor *extents) {
    int low = 0, bytes = view.size[operand], count = 1, rank = 0, strides = 0;
    for (int index = 0; index < view.rank; ++index) {
      const BoxAxis &axis = view.axes[index];
      int extent = extents[index].value, stride = axis.shared_stride[operand];
      if (axis.run_of >> operand & 1) {
        low += lesser((extent - 1) * stride, 0), bytes += abs((extent - 1) * stride);
      } else if (extent == 0 || (extent > 1 && stride != 0)) {
        axes_[rank++] = {extents[index], axis.stride[operand], stride};
        count *= extent, strides |= stride;
      }
    }
    first_ = origin + low, shared_first_ = shared_origin + low;
    bytes_ = bytes, count_ = count, rank_ = rank;
    int most_skew = strides % 16 ? 15 : int(first_ & 15);
    pieces_ = Divisor::of(divide_up(most_skew + bytes, 16));
    has_ends_ = (most_skew | bytes) % 16 != 0;
  }

  // The bytes before a row's start are copied too, and those past its end never are.
  __device__ void start_load(bool last_read) const {
    for_each_piece([&](Address global, char *shared, int, int left) {
      if (left > 0) start_copy(shared, pointer_to<const char>(global), lesser(left, 16), last_read);
    });
  }

  __device__ void store() const {
    for_each_piece([&](Address global, char *shared, int offset, int left) {
      if (offset >= 0 && left >= 16)
        __stcs(pointer_to<uint4>(global), *reinterpret_cast<uint4 *>(shared));
    });
    for (int row = threadIdx.x; has_ends_ && row < count_; row += kBoxThreads)
      store_ends(place_of(row));
  }

 private:
  struct Place {
    Address global;
    int shared;
  };

  __device__ Place place_of(unsigned row) const {
    Place place{first_, shared_first_};
#pragma unroll 1
    for (int index = 0; index < rank_; ++index) {
      const RowAxis &axis = axes_[index];
      unsigned outer = axis.extent.divide(row), own = row - outer * axis.extent.value;
      place.global += own * axis.stride, place.shared += own * axis.shared_stride;
      row = outer;
    }
    return place;
  }

  // Calls `visitor(global, shared, offset in the row, bytes to its end)` for aligned pieces.
  template <typename Visitor>
  __device__ void for_each_piece(const Visitor &visitor) const {
    Divisor pieces = pieces_;
    int bytes = bytes_, total = count_ * pieces.value;
    auto visit = [&](Place place, int piece) {
      int offset = 16 * piece - (place.shared & 15);
      visitor(place.global + offset, dynamic_shared_memory() + place.shared + offset, offset,
              bytes - offset);
    };
    // Most boxes have one axis of rows or none, whose strides can stay in registers.
    if (rank_ <= 1) {
      Place first{first_, shared_first_}, step{axes_[0].stride, axes_[0].shared_stride};
#pragma unroll 2
      for (unsigned i = threadIdx.x; i < total; i += kBoxThreads) {
        unsigned row = pieces.divide(i);
        visit({first.global + row * step.global, int(first.shared + row * step.shared)},
              i - row * pieces.value);
      }
      return;
    }
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < total; i += kBoxThreads) {
      unsigned row = pieces.divide(i);
      visit(place_of(row), i - row * pieces.value);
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

  struct RowAxis {
    Divisor extent;
    int64_t stride;
    int shared_stride;
  };

  Address first_;
  int shared_first_, bytes_, count_, rank_;
  Divisor pieces_;
  bool has_ends_;
  RowAxis axes_[kBoxRank];
};

// Lives in shared memory.
struct Box {
  // In shared memory: the first element, and the bytes that a thread moves in a turn of each loop.
  struct alignas(16) Staged {
    int origin, step[kLoops];
  };

  Staged staged[kStaged];
  Rows rows[kStaged];
  PerOperand at;
  int64_t first_group, first[kBoxRank];
  Divisor extent[kBoxRank];
  bool varies[kOperands];

  // The first warp calls it.
  __device__ void locate(const Boxes &view, unsigned column, unsigned level) {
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
    staged[operand].origin = view.origin[operand] + int(origin & 15);
    for (int loop = 0; loop < kLoops; ++loop) {
      const BoxAxis &axis = view.axes[greater(view.loops[loop], 0)];
      staged[operand].step[loop] = axis.shared_stride[operand] * axis.threads;
    }
    rows[operand].locate(view, operand, origin, staged[operand].origin, extent);
  }
};

template <typename T>
__device__ T *reserved_memory() {
  return reinterpret_cast<T *>(dynamic_shared_memory() + kQueueBytes);
}

// A block's boxes, one after another. While one is stored the next is loaded, and the one after
// that located. The whole block calls each method.
class BoxQueue {
 public:
  // The boxes come up so many times, in turn forwards and backwards: the latest is still loaded,
  // and those before it are the likeliest to be in L2.
  __device__ BoxQueue(const BoxWork &work, unsigned block, int sweeps, bool read_again)
      : view_(work.view), read_again_(read_again) {
    block -= unsigned(work.first_block);
    slice_ = block / view_.columns, column_ = block - slice_ * view_.columns;
    first_ = slice_ * int(work.boxes_per_block);
    count_ = lesser(int(work.boxes_per_block), view_.depth - first_), turns_ = sweeps * count_;
    locate(0);
    __syncthreads();
    start_load(0);
    locate(1);
    await_copies();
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
#pragma unroll 1
    for (int left = count_; left > 0; --left, ++turn_) {
      const Box &box = slot(turn_);
      visitor(box);
      __syncthreads();
      if (left > 1) start_load(turn_ + 1);
      if (kWrites) box.rows[kOutput].store();
      if (turn_ + 1 == turns_) continue;
      locate(turn_ + 2);
      await_copies();
    }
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
    bool last_read = !read_again_ && turn + count_ + 1 >= turns_;
#pragma unroll 1
    for (int operand = kInput; operand <= (view_.size[kWeights] ? kWeights : kInput);
         operand += kWeights)
      slot(turn).rows[operand].start_load(last_read && operand == kInput);
  }

  const Boxes &view_;
  bool read_again_;
  int slice_, column_, first_, count_, turns_, turn_ = 0;
};

}  // namespace dali_norm::gpu
