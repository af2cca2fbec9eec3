// A thread's way through a box, and the chunks of values that it reads and writes there.
//
// Types are told apart once for each chunk, so one kernel serves all of them.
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
};

// Converting a small integer by its bits spares the slow conversion unit.
template <typename Real, typename T>
__device__ Real to_real(T value) {
  if constexpr (std::is_integral_v<T> && sizeof(T) <= 2 && std::is_same_v<Real, float>) {
    return __int_as_float(0x4b400000 + value) - 0x1.8p23f;
  } else if constexpr (std::is_integral_v<T> && sizeof(T) <= 4 && std::is_same_v<Real, double>) {
    constexpr unsigned kBias = std::is_signed_v<T> ? 1u << 31 : 0;
    return __hiloint2double(0x43300000, unsigned(value) ^ kBias) - (0x1p52 + kBias);
  } else {
    return widen<Real>(value);
  }
}

// Only double is ever asked for a 32-bit integer.
template <typename Real, typename T>
constexpr bool kHolds = std::is_same_v<Real, double> || !std::is_integral_v<T> || sizeof(T) < 4;

class Walk {
 public:
  __device__ Walk(const Boxes &view, const Box &box, const Seat &seat, const Settings &settings)
      : view(view), box(box), seat(seat), settings(settings) {
    bool inside = seat.team >= 0;
#pragma unroll 1
    for (int index = 0; index < view.rank; ++index) {
      int place = seat.place(index);
      inside &= place < box.extent[index].value;
      for (int operand = 0; operand < kStaged; ++operand)
        offset_[operand] += place * view.axes[index].shared_stride[operand];
    }
#pragma unroll
    for (int loop = 0; loop < kLoops; ++loop) {
      int index = view.loops[loop];
      turns_[loop] = inside;
      if (inside && index != kNoLoop && view.axes[index].box > 1)
        turns_[loop] =
            (box.extent[index].value - seat.place(index) - 1) / view.axes[index].threads + 1;
    }
  }

  // Along the first loop alone.
  template <int kCount, typename Visitor>
  __device__ void for_each_in_line(Chunk chunk, const Visitor &visitor) const {
#pragma unroll 1
    for (chunk.turn[0] = 0; chunk.turn[0] < turns_[0]; chunk.turn[0] += kCount) {
      chunk.count = lesser(turns_[0] - chunk.turn[0], kCount);
      visitor(chunk);
    }
  }

  // Along the other two.
  template <typename Visitor>
  __device__ void for_each_beside(Chunk chunk, const Visitor &visitor) const {
    chunk.turn[1] = chunk.turn[2] = 0;
#pragma unroll 1
    while (chunk.turn[2] < turns_[2]) {
      visitor(chunk);
      if (++chunk.turn[1] == turns_[1]) chunk.turn[1] = 0, ++chunk.turn[2];
    }
  }

  template <typename Visitor>
  __device__ void for_each_chunk(const Visitor &visitor) const {
    for_each_beside({}, [&](const Chunk &line) { for_each_in_line<kChunk>(line, visitor); });
  }

  // Calls `use(i, value)` for each place of a chunk. Those past its count repeat its last value.
  template <typename T, int kCount, typename Use>
  __device__ void read(Operand operand, const Chunk &chunk, const Use &use) const {
    int offset = offset_of(operand, chunk), step = box.staged[operand].step[0];
    int last = offset + (chunk.count - 1) * step;
#pragma unroll
    for (int i = 0; i < kCount; ++i, offset = min(offset + step, last))
      use(i, *reinterpret_cast<const T *>(dynamic_shared_memory() + offset));
  }

  template <typename Real, int kCount>
  __device__ void read_input(const Chunk &chunk, Real (&x)[kCount]) const {
    visit_type(settings.type[kInput], [&]<typename In>(In) {
      if constexpr (kHolds<Real, In>)
        read<In, kCount>(kInput, chunk, [&](int i, In value) { x[i] = to_real<Real>(value); });
    });
  }

  template <int kCount>
  __device__ void read_weights(const Chunk &chunk, double (&weights)[kCount]) const {
    visit_any_type(settings.type[kWeights], [&]<typename T>(T) {
      read<T, kCount>(kWeights, chunk,
                      [&](int i, T value) { weights[i] = to_real<double>(value); });
    });
  }

  // A bit for each value that is there, and that a mask does not leave out.
  template <int kCount>
  __device__ unsigned unmasked(const Chunk &chunk) const {
    unsigned present = (1u << chunk.count) - 1, selected = 0;
    if (!settings.weighted) return present;
    Type type = settings.type[kWeights];
    auto test = [&]<typename Bits>(Bits bits, bool is_float) {
      if (is_float) bits >>= 1;  // a zero may be negative
      read<Bits, kCount>(kWeights, chunk, [&](int i, Bits value) {
        if (value & bits) selected |= 1 << i;
      });
    };
    switch (view.size[kWeights]) {
      case 1: test(uint8_t(~0), false); break;
      case 2: test(uint16_t(~0), type == Type::kF16); break;
      case 4: test(~0u, type == Type::kF32); break;
      default: test(~uint64_t{}, type == Type::kF64);
    }
    return present & selected;
  }

  // Reads the input, and returns a bit for each value that counts.
  template <typename Real, int kCount>
  __device__ unsigned read_selected(const Chunk &chunk, Real (&x)[kCount]) const {
    read_input(chunk, x);
    unsigned selected = unmasked<kCount>(chunk);
    if (settings.nonzero) {
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        if (x[i] == 0) selected &= ~(1 << i);
    }
    return selected;
  }

  // Clamps, converts and stores.
  template <typename Real, int kCount>
  __device__ void write(const Chunk &chunk, Real (&y)[kCount]) const {
    if (settings.clamps()) {
#pragma unroll
      for (Real &value : y) value = clamp<Real>(value, settings.low, settings.high);
    }
    int offset = offset_of(kOutput, chunk), step = box.staged[kOutput].step[0];
    visit_type(settings.type[kOutput], [&]<typename Out>(Out) {
      using Rounded = std::conditional_t<kHolds<float, Out>, float, Real>;
#pragma unroll
      for (int i = 0; kHolds<Real, Out> && i < kCount; ++i) {
        Out value = narrow<Out>(Rounded(y[i]));
        if (i < chunk.count)
          *reinterpret_cast<Out *>(dynamic_shared_memory() + offset + i * step) = value;
      }
    });
  }

  const Boxes &view;
  const Box &box;
  const Seat &seat;
  const Settings &settings;

 private:
  __device__ int offset_of(Operand operand, const Chunk &chunk) const {
    Box::Staged staged = box.staged[operand];
    int offset = staged.origin + offset_[operand];
    for (int loop = 0; loop < kLoops; ++loop) offset += chunk.turn[loop] * staged.step[loop];
    return offset;
  }

  int offset_[kStaged] = {}, turns_[kLoops];
};

// Steps through something that is not staged: a parameter's address, or a group's number.
class Track {
 public:
  template <typename StrideOf>
  __device__ Track(const Walk &walk, int64_t origin, const StrideOf &stride_of) : first_(origin) {
#pragma unroll 1
    for (int index = 0; index < walk.view.rank; ++index)
      first_ += walk.seat.place(index) * stride_of(walk.view.axes[index]);
  }

  // The chunk's first, and the step to each next.
  template <typename StrideOf>
  __device__ int64_t seek(const Boxes &view, const Chunk &chunk, const StrideOf &stride_of,
                          int64_t &step) const {
    int64_t at = first_;
#pragma unroll
    for (int loop = kLoops - 1; loop >= 0; --loop) {
      if (loop > 0 && chunk.turn[loop] == 0) continue;
      const BoxAxis &axis = view.axes[greater(view.loops[loop], 0)];
      step = stride_of(axis) * axis.threads, at += chunk.turn[loop] * step;
    }
    return at;
  }

 private:
  int64_t first_;
};

// Reads a parameter from global memory, or once where it is the same all over the box.
template <Operand kOperand>
class ParameterReader {
 public:
  __device__ explicit ParameterReader(const Walk &walk)
      : walk_(walk), track_(walk, walk.box.at[kOperand], StrideOf{}) {
    if (!walk.settings.has_parameter(kOperand)) return;
    varies_ = walk.box.varies[kOperand];
    if (!varies_) constant_ = walk.settings.parameter(kOperand, walk.box.at[kOperand]);
  }

  template <int kCount>
  __device__ void read(const Chunk &chunk, float (&values)[kCount]) const {
#pragma unroll
    for (float &value : values) value = constant_;
    if (!varies_) return;
    int64_t step;
    Address at = track_.seek(walk_.view, chunk, StrideOf{}, step);
    visit_any_type(walk_.settings.type[kOperand], [&]<typename T>(T) {
      T loaded[kCount] = {};
#pragma unroll
      for (int i = 0; i < kCount; ++i, at += step)
        if (i < chunk.count) loaded[i] = *pointer_to<const T>(at);
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] = to_real<float>(loaded[i]);
    });
  }

 private:
  struct StrideOf {
    __device__ int64_t operator()(const BoxAxis &axis) const { return axis.stride[kOperand]; }
  };

  const Walk &walk_;
  Track track_;
  bool varies_ = false;
  float constant_ = 0;
};

// The last steps of the formula, where the scale or the shift may change from value to value.
class Scaler {
 public:
  __device__ explicit Scaler(const Walk &walk) : scale_(walk), shift_(walk) {}

  template <typename Real, int kCount>
  __device__ void apply(const Chunk &chunk, Real (&z)[kCount], unsigned selected) const {
    float scale[kCount], shift[kCount];
    scale_.read(chunk, scale), shift_.read(chunk, shift);
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      z[i] = selected >> i & 1 ? z[i] * scale[i] + shift[i] : shift[i];
  }

 private:
  ParameterReader<kScale> scale_;
  ParameterReader<kShift> shift_;
};

// A group's formula: `Affine` in float32, and its like in double.
struct WideAffine {
  double center, gain, bias;

  __device__ double operator()(double x) const { return (x - center) * gain + bias; }
};

template <typename Real>
__device__ auto affine_in(const Standardizer &standardizer, double scale, double shift) {
  if constexpr (std::is_same_v<Real, float>) {
    return affine_of(standardizer, scale, shift);
  } else {
    double center = standardizer.pivot + standardizer.offset,
           gain = scale * standardizer.inverse_stddev;
    double rest = is_finite(center) ? (standardizer.pivot - center) + standardizer.offset : 0;
    return WideAffine{center, gain, rest == 0 ? shift : shift - rest * gain};
  }
}

template <typename Real>
using AffineIn = std::conditional_t<std::is_same_v<Real, float>, Affine, WideAffine>;

inline Grid grid_of(const BoxLaunch &boxes) {
  return {boxes.table.blocks, kBoxThreads, boxes.shared_bytes};
}

}  // namespace dali_norm::gpu
