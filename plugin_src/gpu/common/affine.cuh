// A group's formula: `Affine` in float32, and its like in double.
#pragma once

#include "core/coefficients.h"

namespace dali_norm::gpu {

// The narrowest that has every value of `T`.
template <typename T>
using RealFor = std::conditional_t<kHolds<float, T>, float, double>;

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
