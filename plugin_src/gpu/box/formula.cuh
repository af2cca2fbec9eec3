// The parameters of a chunk's elements, and the formula that takes them. A `Walker` is what knows
// where a thread's chunks lie: a `Walk` or a `Seat`.
#pragma once

#include "gpu/box/access.cuh"
#include "gpu/common/affine.cuh"

namespace dali_norm::gpu {

__device__ __noinline__ inline float one_value(const Settings &settings, Operand operand,
                                               Address at) {
  return settings.parameter(operand, at);
}

// Reads a parameter from global memory, or once where it is the same all over the sample.
template <typename Walker>
class ParameterReader {
 public:
  __device__ ParameterReader(const Walker &walk, Operand operand) : walk_(walk), operand_(operand) {
    if (walk.settings.has_parameter(operand) && !varies())
      constant_ = one_value(walk.settings, operand, Walker::view().start[operand]);
  }

  __device__ bool varies() const { return Walker::view().varying >> operand_ & 1; }
  __device__ float constant() const { return constant_; }

  // Of the values in `wanted`.
  __device__ void read(int box, Chunk<float> &values, unsigned wanted = kWholeChunk) const {
    if (!varies())
      return for_each_value([&](int slot, int turn) { values[slot][turn] = constant_; });
    Spot spot = walk_.spot(operand_, box, walk_.present(box) & wanted);
    Type type = walk_.settings.type[operand_];
    if (type == Type::kF32 && spot.slot_step == 0 && spot.turn_step == 0) {
      float value = spot.present ? __ldg(pointer_to<const float>(spot.first)) : 0;
      for_each_value([&](int slot, int turn) { values[slot][turn] = value; });
    } else if (type == Type::kF32) {
      Words words;
      words.fetch(spot, sizeof(float));
      words.decode(Type::kF32, values);
    } else {
      Doubles loaded = load_any(spot, type);
      for_each_value(
          [&](int slot, int turn) { values[slot][turn] = float(loaded.of[slot][turn]); });
    }
  }

 private:
  const Walker &walk_;
  Operand operand_;
  float constant_ = 0;
};

// The last steps of the formula, where the scale or the shift may change from value to value.
template <typename Walker>
class Scaler {
 public:
  __device__ explicit Scaler(const Walker &walk) : scale_(walk, kScale), shift_(walk, kShift) {}

  template <typename Real>
  __device__ void apply(int box, Chunk<Real> &z, unsigned selected) const {
    fill_gaps<Real>(flat(z), selected, 0);
    if (!scale_.varies() && !shift_.varies() && fabsf(scale_.constant()) < HUGE_VALF) {
      return for_each_value([&](int slot, int turn) {
        z[slot][turn] = z[slot][turn] * scale_.constant() + shift_.constant();
      });
    }
    Chunk<float> parameter;
    scale_.read(box, parameter);
    // An infinite scale must leave the gaps at zero.
    fill_gaps(flat(parameter), selected, 0.f);
    for_each_value([&](int slot, int turn) { z[slot][turn] *= parameter[slot][turn]; });
    shift_.read(box, parameter);
    for_each_value([&](int slot, int turn) { z[slot][turn] += parameter[slot][turn]; });
  }

 private:
  ParameterReader<Walker> scale_, shift_;
};

}  // namespace dali_norm::gpu
