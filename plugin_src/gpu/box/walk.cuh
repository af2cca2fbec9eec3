// A thread's way through a box, and the chunks of values that it reads and writes there.
//
// Types are told apart outside a loop or once for each chunk, so one kernel serves all of them.
#pragma once

#include "gpu/box/box.cuh"
#include "gpu/common/chunk.h"

namespace dali_norm::gpu {

// A thread's place in each of its block's boxes.
class Seat {
 public:
  __device__ explicit Seat(const Boxes &view) {
    unsigned rest = threadIdx.x;
    for (int index = 0, teams = 1, lanes = 1; index < view.rank; ++index) {
      const BoxAxis &axis = view.axes[index];
      if (axis.threads == 1) continue;
      unsigned outer = rest / axis.threads, own = rest - outer * axis.threads;
      places_ |= uint64_t{own} << 8 * index;
      for (int operand = 0; operand < kStaged; ++operand)
        offset[operand] += own * axis.local_stride[operand];
      if (axis.is_reduced()) {
        lane += own * lanes, lanes *= axis.threads;
      } else {
        team += own * teams, teams *= axis.threads;
      }
      rest = outer;
    }
    if (rest > 0) team = -1;
  }

  __device__ int place(int axis) const { return places_ >> 8 * axis & 0xff; }

  int team = 0, lane = 0;  // no team: -1
  int offset[kStaged] = {};

 private:
  uint64_t places_ = 0;
};

// The group that a team is on.
struct TeamGroup {
  PerOperand at;
  int64_t group;
  bool exists;

  __device__ TeamGroup(const Boxes &view, const Box &box, unsigned team)
      : at(box.at), group(box.first_group), exists(team < view.teams) {
    for (int index = 0; exists && index < view.rank; ++index) {
      const BoxAxis &axis = view.axes[index];
      if (axis.is_reduced()) continue;
      unsigned own = team % axis.threads;
      team /= axis.threads;
      at.advance(axis.stride, own), group += own * axis.group_stride;
      exists = own < box.extent[index].value;
    }
  }
};

// A turn of each loop, and the number of values from there on along the first.
struct Chunk {
  int turn[kLoops], count;
  int offset[kStaged];
};

// Making a double from an integer's bits spares the slow conversion unit.
template <typename Real, typename T>
__device__ Real to_real(T value) {
  if constexpr (std::is_integral_v<T> && sizeof(T) <= 4 && std::is_same_v<Real, double>) {
    constexpr unsigned kBias = std::is_signed_v<T> ? 1u << 31 : 0;
    return __hiloint2double(0x43300000, unsigned(value) ^ kBias) - (0x1p52 + kBias);
  } else {
    return widen<Real>(value);
  }
}

// The optimizer takes minutes over chains of minima that it can see into.
__device__ inline int opaque_min(int a, int b) {
#ifdef __CUDA_ARCH__
  asm("min.s32 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
#else
  return lesser(a, b);
#endif
}

// To shared or global memory. Floats are marked so that they do not push input out of L2.
template <typename T>
__device__ void store_streaming(char *target, T value) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, float>) {
    asm volatile("st.cs.f32 [%0], %1;" ::"l"(target), "f"(value));
  } else if constexpr (std::is_same_v<T, Half>) {
    asm volatile("st.cs.b16 [%0], %1;" ::"l"(target), "h"(value.bits));
  } else
#endif
    *reinterpret_cast<T *>(target) = value;
}

class Walk {
 public:
  __device__ Walk(const Boxes &view, const Box &box, const Seat &seat, const Settings &settings)
      : view(view), box(box), seat(seat), settings(settings) {
    bool inside = seat.team >= 0;
#pragma unroll 1
    for (int index = 0; index < view.rank; ++index)
      inside &= seat.place(index) < box.extent[index].value;
#pragma unroll
    for (int loop = 0; loop < kLoops; ++loop) {
      int index = view.loops[loop];
      turns_[loop] = inside;
      if (inside && index != kNoLoop)
        turns_[loop] = SmallDivisor(view.axes[index].threads)
                           .divide(box.extent[index].value - seat.place(index) - 1) +
                       1;
    }
    for (int operand = 0; operand < kStaged; ++operand) step_[operand] = step(0, operand);
    output_ = view.writes_directly ? reinterpret_cast<char *>(box.at[kOutput])
                                   : dynamic_shared_memory() + box.shared_origin[kOutput];
  }

  __device__ Chunk start() const {
    return {{},
            0,
            {box.shared_origin[kInput] + seat.offset[kInput], seat.offset[kOutput],
             box.shared_origin[kWeights] + seat.offset[kWeights]}};
  }

  // Along the first loop alone.
  template <int kCount, typename Visitor>
  __device__ void for_each_in_line(Chunk chunk, const Visitor &visitor) const {
#pragma unroll 1
    for (; chunk.turn[0] < turns_[0]; chunk.turn[0] += kCount) {
      chunk.count = lesser(turns_[0] - chunk.turn[0], kCount);
      visitor(chunk);
      for (int operand = 0; operand < kStaged; ++operand)
        chunk.offset[operand] += kCount * step_[operand];
    }
  }

  // Along the other two.
  template <typename Visitor>
  __device__ void for_each_beside(Chunk chunk, const Visitor &visitor) const {
#pragma unroll 1
    while (true) {
      visitor(chunk);
      if (++chunk.turn[1] < turns_[1]) {
        for (int operand = 0; operand < kStaged; ++operand)
          chunk.offset[operand] += step(1, operand);
        continue;
      }
      if (++chunk.turn[2] >= turns_[2]) return;
      chunk.turn[1] = 0;
      for (int operand = 0; operand < kStaged; ++operand)
        chunk.offset[operand] += step(2, operand) - (turns_[1] - 1) * step(1, operand);
    }
  }

  template <typename Visitor>
  __device__ void for_each_chunk(const Visitor &visitor) const {
    for_each_beside(start(), [&](const Chunk &line) { for_each_in_line<kChunk>(line, visitor); });
  }

  // Calls `visitor(chunk, x)` in a loop of the input's own type, for visitors with little code.
  template <typename Real, typename Visitor>
  __device__ void for_each_input(const Visitor &visitor) const {
    visit_type(settings.type[kInput], [&]<typename In>(In) {
      if constexpr (kHolds<Real, In>) {
        for_each_chunk([&](const Chunk &chunk) {
          Real x[kChunk];
          read_as<In>(kInput, chunk, x);
          visitor(chunk, x);
        });
      }
    });
  }

  // The places past a chunk's count repeat its last value.
  template <typename T, int kCount>
  __device__ void read(Operand operand, const Chunk &chunk, T (&values)[kCount]) const {
    int offset = chunk.offset[operand], last = offset + (chunk.count - 1) * step_[operand];
#pragma unroll
    for (int i = 0; i < kCount; ++i, offset = opaque_min(offset + step_[operand], last))
      values[i] = *reinterpret_cast<const T *>(dynamic_shared_memory() + offset);
  }

  template <typename Real, int kCount>
  __device__ void read_input(const Chunk &chunk, Real (&x)[kCount]) const {
    visit_type(settings.type[kInput], [&]<typename In>(In) {
      if constexpr (kHolds<Real, In>) read_as<In>(kInput, chunk, x);
    });
  }

  template <int kCount>
  __device__ void read_weights(const Chunk &chunk, double (&weights)[kCount]) const {
    visit_any_type(settings.type[kWeights],
                   [&]<typename T>(T) { read_as<T>(kWeights, chunk, weights); });
  }

  // A bit for each value that is there, and that no mask leaves out.
  template <typename Real, int kCount>
  __device__ unsigned selection(const Chunk &chunk, const Real (&x)[kCount]) const {
    unsigned present = bits_below(chunk.count);
    if (settings.nonzero) return present & nonzeros(x);
    if (!settings.weighted) return present;
    uint8_t mask[kCount];
    read(kWeights, chunk, mask);
    return present & nonzeros(mask);
  }

  // Clamps, converts and stores.
  template <typename Real, int kCount>
  __device__ void write(const Chunk &chunk, Real (&y)[kCount]) const {
    if (settings.clamps()) {
#pragma unroll
      for (Real &value : y) value = clamp<Real>(value, settings.low, settings.high);
    }
    char *target = output_ + chunk.offset[kOutput];
    visit_type(settings.type[kOutput], [&]<typename Out>(Out) {
      using Rounded = std::conditional_t<kHolds<float, Out>, float, Real>;
#pragma unroll
      for (int i = 0; i < kCount; ++i, target += step_[kOutput]) {
        if (i == 0 || i < chunk.count) store_streaming(target, narrow<Out>(Rounded(y[i])));
      }
    });
  }

  const Boxes &view;
  const Box &box;
  const Seat &seat;
  const Settings &settings;

 private:
  __device__ int step(int loop, int operand) const {
    const BoxAxis &axis = view.axes[greater(view.loops[loop], 0)];
    return axis.local_stride[operand] * axis.threads;
  }

  template <typename T, typename Real, int kCount>
  __device__ void read_as(Operand operand, const Chunk &chunk, Real (&values)[kCount]) const {
    T stored[kCount];
    read(operand, chunk, stored);
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = to_real<Real>(stored[i]);
  }

  int turns_[kLoops], step_[kStaged];
  char *output_;  // in shared memory or in global
};

inline Grid grid_of(const BoxLaunch &boxes) {
  return {boxes.table.blocks, kBoxThreads, boxes.shared_bytes};
}

}  // namespace dali_norm::gpu
