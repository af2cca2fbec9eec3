// The last step of LRN, in float32.
#pragma once

#include "gpu/common/inverse_root.cuh"
#include "gpu/lrn/plan.h"

namespace dali_norm::gpu {

// The exponent is split off so that the approximate logarithm only sees [1, 2), and its product
// with beta is kept in two parts. For bases within 2^60 of 1.
__device__ inline float inverse_power(float base, float beta) {
  int bits = __float_as_int(base);
  float exponent = float((bits >> 23) - 127),
        mantissa = __int_as_float(bits & 0x7fffff | 0x3f800000);
  float whole = rintf(-beta * exponent), rest = fmaf(-beta, exponent, -whole);
  return exp2f(fmaf(-beta, __log2f(mantissa), rest)) * __int_as_float((int(whole) + 127) << 23);
}

// Turns `x` into the results. Returns whether any is out of float32's safe range.
__device__ inline bool divide(float (&x)[kStripRows], float (&sums)[kStripRows], float k, float c,
                              float beta) {
  constexpr float kLeast = 0x1p-60f, kMost = 0x1p60f;
  float total = 0;
#pragma unroll
  for (float &sum : sums) total += sum = k + c * sum;
  bool unsafe = false;
  if (!(k > kLeast && total < kMost)) {
#pragma unroll
    for (int row = 0; row < kStripRows; ++row) {
      if (sums[row] > kLeast && sums[row] < kMost) continue;
      unsafe |= x[row] != 0 || !(sums[row] < 1);
      sums[row] = 1;
    }
  }
  auto each = [&](auto factor) {
#pragma unroll
    for (int row = 0; row < kStripRows; ++row) x[row] *= factor(sums[row]);
  };
  if (beta == 0.75f) {
    each([](float base) {
      float root = inverse_root(base);
      return root * root * inverse_root(root);
    });
  } else if (beta == 0.5f) {
    each([](float base) { return inverse_root(base); });
  } else {
    each([=](float base) { return inverse_power(base, beta); });
  }
  return unsafe;
}

}  // namespace dali_norm::gpu
