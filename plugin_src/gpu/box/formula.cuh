// The parameters of a box's elements, and the formula that takes them.
#pragma once

#include "gpu/box/walk.cuh"
#include "gpu/common/affine.cuh"

namespace dali_norm::gpu {

__device__ __noinline__ inline float first_value(const Settings &settings, Operand operand) {
  return settings.parameter(operand, Walk::view().start[operand]);
}

// Reads a parameter from global memory, or once where it is the same all over the sample.
template <Operand kOperand>
class ParameterReader {
 public:
  __device__ explicit ParameterReader(const Walk &walk) : walk_(walk) {
    if (walk.settings.has_parameter(kOperand) && !varies())
      constant_ = first_value(walk.settings, kOperand);
  }

  __device__ static bool varies() { return Walk::view().varying >> kOperand & 1; }
  __device__ float constant() const { return constant_; }

  // Of the values in `wanted`.
  __device__ void read(int box, Chunk<float> &values, unsigned wanted = kWholeChunk) const {
    if (!varies())
      return for_each_value([&](int slot, int turn) { values[slot][turn] = constant_; });
    Spot spot = walk_.spot(kOperand, box, walk_.present(box) & wanted);
    if (Type type = walk_.settings.type[kOperand]; type == Type::kF32) {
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
  const Walk &walk_;
  float constant_ = 0;
};

// The last steps of the formula, where the scale or the shift may change from value to value.
class Scaler {
 public:
  __device__ explicit Scaler(const Walk &walk) : scale_(walk), shift_(walk) {}

  template <typename Real>
  __device__ void apply(int box, Chunk<Real> &z, unsigned selected) const {
    if (selected != kWholeChunk) {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot)
        fill_gaps<Real>(z[slot], slot_bits(selected, slot), 0);
    }
    if (!scale_.varies() && !shift_.varies() && fabsf(scale_.constant()) < HUGE_VALF) {
      return for_each_value([&](int slot, int turn) {
        z[slot][turn] = z[slot][turn] * scale_.constant() + shift_.constant();
      });
    }
    Chunk<float> parameter;
    scale_.read(box, parameter);
    for_each_value([&](int slot, int turn) {
      if (has(selected, slot, turn)) z[slot][turn] *= parameter[slot][turn];
    });
    shift_.read(box, parameter);
    for_each_value([&](int slot, int turn) { z[slot][turn] += parameter[slot][turn]; });
  }

 private:
  ParameterReader<kScale> scale_;
  ParameterReader<kShift> shift_;
};

}  // namespace dali_norm::gpu
