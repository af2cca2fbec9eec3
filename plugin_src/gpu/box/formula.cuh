// The parameters of a box's elements, and the formula that takes them.
#pragma once

#include "gpu/box/walk.cuh"

namespace dali_norm::gpu {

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

struct Floats {
  float of[kChunk];
};

__device__ __noinline__ inline Floats load_floats(Address at, int64_t step, int count, Type type) {
  Floats loaded;
  visit_any_type(type, [&]<typename T>(T) {
#pragma unroll
    for (int i = 0; i < kChunk; ++i)
      loaded.of[i] = widen<float>(*reinterpret_cast<const T *>(at + min(i, count - 1) * step));
  });
  return loaded;
}

__device__ __noinline__ inline float first_value(const Settings &settings, Operand operand,
                                                 Address at) {
  return settings.parameter(operand, at);
}

// Reads a parameter from global memory, or once where it is the same all over the box.
template <Operand kOperand>
class ParameterReader {
 public:
  __device__ explicit ParameterReader(const Walk &walk)
      : walk_(walk), track_(walk, walk.box.at[kOperand], StrideOf{}) {
    if (!walk.settings.has_parameter(kOperand)) return;
    varies_ = walk.box.varies[kOperand];
    if (!varies_) constant_ = first_value(walk.settings, kOperand, walk.box.at[kOperand]);
  }

  template <int kCount>
  __device__ void read(const Chunk &chunk, float (&values)[kCount]) const {
#pragma unroll
    for (float &value : values) value = constant_;
    if (!varies_) return;
    int64_t step;
    Address at = track_.seek(walk_.view, chunk, StrideOf{}, step);
    Type type = walk_.settings.type[kOperand];
    if (type == Type::kF32) {
#pragma unroll
      for (int i = 0; i < kCount; ++i, at += step) {
        if (i < chunk.count) values[i] = __ldg(reinterpret_cast<const float *>(at));
      }
    } else {
      Floats loaded = load_floats(at, step, chunk.count, type);
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] = loaded.of[i];
    }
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

}  // namespace dali_norm::gpu
