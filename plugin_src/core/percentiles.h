// Which order statistics a percentile needs, and how it follows from them.
#pragma once

#include "core/types.h"

namespace dali_norm {

struct Percentiles {
  static constexpr int kMost = 8;

  int count = 0;             // two, where they stand in for the extrema
  bool interpolates = true;  // NumPy's "linear"; otherwise its "inverted_cdf"
  double fraction[kMost] = {};
  // Where they are the result: the bytes from a sample's first output to each of its outputs.
  int64_t output_offset[kMost] = {};
};

// A percentile lies `step` of the way from one value of the sorted selection to another.
struct Ranks {
  int64_t lower, upper;
  double step;
};

// Never fused with an addition, which would move a position that is a whole number.
DN_SHARED double rounded_product(double a, double b) {
#ifdef __CUDA_ARCH__
  return __dmul_rn(a, b);
#else
  volatile double product = a * b;
  return product;
#endif
}

// For a selection of `size` values, at least one.
DN_SHARED Ranks ranks_of(const Percentiles &percentiles, int which, int64_t size) {
  double fraction = percentiles.fraction[which];
  if (!percentiles.interpolates) {
    int64_t rank = greater<int64_t>(int64_t(ceil(rounded_product(size, fraction))) - 1, 0);
    return {rank, rank, 0};
  }
  double position = rounded_product(size - 1, fraction);
  auto lower = int64_t(position);
  return {lower, lesser(lower + 1, size - 1), position - lower};
}

DN_SHARED double percentile_from(const Percentiles &percentiles, const Ranks &ranks, double lower,
                                 double upper) {
  if (!percentiles.interpolates) return lower;
  return ranks.step < 0.5 ? lower + rounded_product(upper - lower, ranks.step)
                          : upper - rounded_product(upper - lower, 1 - ranks.step);
}

template <typename T>
using BitsOf = std::conditional_t<sizeof(T) == 1, uint8_t,
                                  std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>>;

// An unsigned number of T's width that sorts as the values do. NaNs lie beyond the infinities.
template <typename T>
DN_SHARED uint32_t key_of(T value) {
  constexpr uint32_t kSign = 1u << (8 * sizeof(T) - 1);
  uint32_t bits = bits_as<BitsOf<T>>(value);
  if constexpr (std::is_integral_v<T>) {
    return std::is_signed_v<T> ? bits ^ kSign : bits;
  } else {
    return bits ^ (bits & kSign ? 2 * kSign - 1 : kSign);
  }
}

template <typename T>
DN_SHARED T value_of(uint32_t key) {
  constexpr uint32_t kSign = 1u << (8 * sizeof(T) - 1);
  if constexpr (std::is_integral_v<T>) {
    return T(std::is_signed_v<T> ? key ^ kSign : key);
  } else {
    return bits_as<T>(BitsOf<T>(key ^ (key & kSign ? kSign : 2 * kSign - 1)));
  }
}

}  // namespace dali_norm
